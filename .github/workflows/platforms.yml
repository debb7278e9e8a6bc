# The tests and `selfcheck` on each desktop system's own graphics API. None of these machines has a real card: Windows
# has WARP, macOS a virtual device, and Linux gets lavapipe. A second job builds the C libraries for each system.
name: platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.os }}, ${{ matrix.api }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: windows-latest, api: Dx12 }
          - { os: macos-latest, api: Metal }
          - { os: ubuntu-latest, api: Vulkan }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - if: runner.os == 'Linux'
        run: source .ci/install && need mesa-vulkan-drivers libvulkan1
      - run: cargo build --locked --workspace --bin superslm
      - name: selfcheck
        env:
          API: ${{ matrix.api }}
        run: |
          target/debug/superslm selfcheck --json | tee selfcheck.json
          jq --exit-status --arg api "$API" 'any(.gpus[]; .api == $api)' selfcheck.json
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v5
        with:
          name: selfcheck-${{ matrix.os }}
          path: selfcheck.json
      - if: ${{ !cancelled() }}
        run: cargo test --locked --workspace --no-fail-fast

  c-libraries:
    name: C libraries, ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest, ubuntu-22.04]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - name: Build and install
        run: |
          cmake -S crates/superslm-c -B build -DSUPERSLM_GPU=ON
          cmake --build build --config Release
          cmake --install build --config Release --prefix "$PWD/installed"
      - name: Link and run the example both ways
        run: |
          cmake -S crates/superslm-c/examples -B talk -DCMAKE_PREFIX_PATH="$PWD/installed" \
            -DCMAKE_RUNTIME_OUTPUT_DIRECTORY_RELEASE="$PWD/talk" -DCMAKE_BUILD_TYPE=Release
          cmake --build talk --config Release
          PATH=$PWD/installed/bin:$PATH talk/talk tests/goldens/v2/model.sslm Hello > shared.txt
          talk/talk_static tests/goldens/v2/model.sslm Hello > static.txt
          cmp shared.txt static.txt
      - uses: actions/upload-artifact@v5
        with:
          name: superslm-c-${{ matrix.os }}
          path: installed

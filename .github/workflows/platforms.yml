# The tests and `selfcheck` on each desktop system's own graphics API. None of these machines has a real card: Windows
# has WARP, macOS a virtual device, and Linux gets lavapipe.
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

"""Times superslm and llama.cpp in turn on the same model, and prints a Markdown table. Run nothing beside it.

Each side's best round counts, since noise only slows a run. llama.cpp is tried with flash attention on and off.
"""

import argparse
import json
import subprocess

# Prompt tokens, decoded tokens, and tokens already in the context.
WORKLOADS = {
    "prefill, 512 tokens": (512, 0, 0),
    "decode, 128 tokens": (0, 128, 0),
    "decode at depth 2,048": (0, 32, 2048),
}


def stdout_of(*words: object) -> str:
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a .sslm file")
    parser.add_argument("gguf", help="the same model for llama.cpp")
    parser.add_argument("--llama-bench", default="llama-bench", help="built with GGML_NATIVE=ON")
    parser.add_argument("--superslm", default="target/release/superslm")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    print("| Tokens a second | SuperSLM | llama.cpp | Ratio |\n|---|---|---|---|")
    for name, (prompt, decoded, depth) in WORKLOADS.items():
        ours = [options.superslm, "bench", options.model, "--threads", options.threads, "--json"]
        ours += ["--prefill", prompt, "--decode", decoded, "--depth", depth]
        theirs = [options.llama_bench, "-m", options.gguf, "-t", options.threads, "-r", 2, "-o", "json"]
        theirs += ["-p", prompt, "-n", decoded, "-d", depth]
        our_rates, their_rates = [], []
        for flash in ["on", "off"] * options.rounds:
            our_rates.append(json.loads(stdout_of(*ours))["prefill_tps" if prompt else "decode_tps"])
            their_rates += json.loads(stdout_of(*theirs, "-fa", flash))[0]["samples_ts"]
        best, peer = max(our_rates), max(their_rates)
        print(f"| {name} | {best:.0f} | {peer:.0f} | {best / peer:.2f} |", flush=True)


if __name__ == "__main__":
    main()

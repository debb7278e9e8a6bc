"""Times superslm and llama.cpp in turn on the same model, and prints a Markdown table. Run nothing beside it.

Each side's best round counts, since noise only slows a run. llama.cpp is tried with flash attention on and off.
"""

import argparse
import json
import subprocess
from pathlib import Path

# Prompt tokens, decoded tokens, tokens already in each sequence, and sequences.
WORKLOADS = {
    "prefill, 512 tokens": (512, 0, 0, 1),
    "decode, 128 tokens": (0, 128, 0, 1),
    "decode at depth 2,048": (0, 32, 2048, 1),
    "16 sequences at depth 256": (0, 32, 256, 16),
}


def stdout_of(*words: object) -> str:
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True).stdout


def peer_rate(bench: Path, settings: list[object], workload: tuple[int, int, int, int]) -> float:
    prompt, decoded, depth, sequences = workload
    if sequences == 1:
        report = stdout_of(bench, *settings, "-p", prompt, "-n", decoded, "-d", depth, "-r", 2, "-o", "json")
        return float(max(json.loads(report)[0]["samples_ts"]))
    batched = bench.with_name(bench.name.replace("bench", "batched-bench"))
    sizes = ["-c", 8192, "-npp", depth, "-ntg", decoded, "-npl", sequences]
    report = stdout_of(batched, *settings, *sizes, "--output-format", "jsonl")
    return max(float(json.loads(line)["speed_tg"]) for line in report.splitlines() if line.startswith("{"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a .sslm file")
    parser.add_argument("gguf", help="the same model for llama.cpp")
    parser.add_argument("--llama-bench", type=Path, default="llama-bench", help="native, beside llama-batched-bench")
    parser.add_argument("--superslm", default="target/release/superslm")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    print("| Tokens a second | SuperSLM | llama.cpp | Ratio |\n|---|---|---|---|")
    for name, workload in WORKLOADS.items():
        prompt, decoded, depth, sequences = workload
        ours = [options.superslm, "bench", options.model, "--threads", options.threads, "--json"]
        ours += ["--prefill", prompt, "--decode", decoded, "--depth", depth, "--sequences", sequences]
        our_rates, their_rates = [], []
        for flash in ["on", "off"] * options.rounds:
            our_rates.append(json.loads(stdout_of(*ours))["prefill_tps" if prompt else "decode_tps"])
            settings = ["-m", options.gguf, "-t", options.threads, "-fa", flash]
            their_rates.append(peer_rate(options.llama_bench, settings, workload))
        best, peer = max(our_rates), max(their_rates)
        print(f"| {name} | {best:.0f} | {peer:.0f} | {best / peer:.2f} |", flush=True)


if __name__ == "__main__":
    main()

"""Times superslm, its peers and the machine's ceilings in turn, and writes the tables and the chart of speed in docs/.

Run nothing beside it. Each figure is the median of its rounds. The models are SmolLM2-360M-Instruct.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from chart import Bar, draw
from peers import Peer, Work, batched_bench, llama_bench, onnx_runtime, openvino, run

DOCS = Path(__file__).parent.parent / "docs" / "manual"
START, END = "<!-- written by scripts/speed.py -->\n", "<!-- end -->\n"
LAYER_WEIGHTS = 314_572_800
SHAPES = {"qwen2.5-0.5b": "Qwen2.5-0.5B", "qwen2.5-1.5b": "Qwen2.5-1.5B"}
GGUF = {"int8": "Q8_0", "int4": "Q4_0"}
OURS, CEILING = "SuperSLM", "ceiling"

PREFILL = [Work(f"{weights} prefill", weights, prompt=512) for weights in GGUF]
DECODE = [Work(f"{weights} decode", weights, decoded=128) for weights in GGUF]
HEADLINES = [*PREFILL, *DECODE]
OTHERS = [
    Work("int8 decode at depth 2,048", "int8", decoded=32, depth=2048),
    Work("int8 decode, 16 sequences at depth 256", "int8", decoded=32, depth=256, sequences=16),
    replace(PREFILL[0], name="int8 prefill, one thread", threads=1),
    replace(DECODE[0], name="int8 decode, one thread", decoded=32, threads=1),
]
CASTS = (1, 2, 4, 8)
# For the other work and the shapes, which take long.
FEW_ROUNDS = 3


Sides = dict[str, Callable[[], float | None]]


def medians(rounds: int, sides: Sides) -> dict[str, float]:
    """The sides take turns, so that the machine's moods fall on all alike."""
    rates = defaultdict(list)
    for name, side in list(sides.items()) * rounds:
        if rate := side():
            rates[name].append(rate)
    print(json.dumps(rates), file=sys.stderr)
    return {name: median(all_rounds) for name, all_rounds in rates.items()}


def our_rate(options: argparse.Namespace, tier: str, work: Work, shape: str | None = None) -> float:
    model = ["--shape", shape, "--weights", work.weights] if shape else [getattr(options, work.weights)[0]]
    sizes = ["--prefill", work.prompt, "--decode", work.decoded, "--depth", work.depth, "--sequences", work.sequences]
    report = run(options.superslm, "bench", *model, *sizes, "--kernel", tier, "--threads", work.threads, "--json")
    return float(json.loads(report.stdout)["prefill_tps" if work.prompt else "decode_tps"])


def ceiling(options: argparse.Namespace, tier: str, work: Work) -> float | None:
    """In tokens a second, for work that has a simple one."""
    if work.depth:
        return None
    kind = tier if work.prompt else "bytes"
    bench = ["cargo", "bench", "--quiet", "-p", "superslm-benches", "--bench", "ceilings", "--", kind]
    rate = float(json.loads(run(*bench, THREADS=str(work.threads)).stdout)[kind])
    return rate / (LAYER_WEIGHTS if work.prompt else int(getattr(options, work.weights)[0].stat().st_size))


def compare(options: argparse.Namespace, tier: str, peers: list[Peer], work: Work) -> dict[str, float]:
    """A peer that is given with several settings has the rate of its best."""
    sides: Sides = {OURS: partial(our_rate, options, tier, work), CEILING: partial(ceiling, options, tier, work)}
    tried = {f"{peer.name}\t{index}": partial(peer.rate, work) for index, peer in enumerate(peers)}
    rates = medians(options.rounds if work in HEADLINES else FEW_ROUNDS, {**sides, **tried})
    return {name.split("\t")[0]: rate for name, rate in sorted(rates.items(), key=lambda pair: pair[1])}


def fastest_peer(rates: dict[str, float]) -> str | None:
    return max(rates.keys() - {OURS, CEILING}, key=rates.__getitem__, default=None)


def table(heads: list[str], rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|", *(f"| {' | '.join(row)} |" for row in rows), ""]


def peer_table(tier: str, peers: list[Peer], results: dict[Work, dict[str, float]]) -> list[str]:
    names, rows = [OURS, *dict.fromkeys(peer.name for peer in peers)], []
    for work, rates in results.items():
        peer, cells = fastest_peer(rates), [f"{rates[name]:,.0f}" if name in rates else "" for name in names]
        ratio = f"{rates[OURS] / rates[peer]:.2f}" if peer else ""
        rows.append([work.name, *cells, ratio, f"{rates[OURS] / rates[CEILING]:.0%}" if CEILING in rates else ""])
    return table([f"Tokens a second, `{tier}`", *names, "Times the fastest peer", "Of the ceiling"], rows)


def cast_table(options: argparse.Namespace, tier: str) -> list[str]:
    rows = []
    for work in DECODE:
        casts = {str(count): replace(work, decoded=32, sequences=count) for count in CASTS}
        rates = medians(options.rounds, {name: partial(our_rate, options, tier, it) for name, it in casts.items()})
        rows.append([work.weights, *(f"{rates[str(count)] / rates['1']:.2f}" for count in CASTS[1:])])
    return table([f"Times the rate of one sequence, `{tier}`", *(f"{count} sequences" for count in CASTS[1:])], rows)


def shape_table(options: argparse.Namespace, tier: str) -> list[str]:
    rows = []
    for shape, name in SHAPES.items():
        for prefill, decode in zip(PREFILL, DECODE, strict=True):
            works = (prefill, replace(decode, decoded=16))
            rates = medians(FEW_ROUNDS, {it.name: partial(our_rate, options, tier, it, shape) for it in works})
            rows.append([f"{name} shape, {prefill.weights}", *(f"{rate:,.0f}" for rate in rates.values())])
    return table([f"Random weights, `{tier}`", "Prefill", "Decode"], rows)


def chart(results: dict[Work, dict[str, float]]) -> str:
    panels: dict[str, list[Bar]] = {"Prefill, tokens a second": [], "Decode, tokens a second": []}
    for bars, works in zip(panels.values(), (PREFILL, DECODE), strict=True):
        for work, rates in ((work, results[work]) for work in works):
            bars.append(Bar(f"{OURS}, {work.weights}", rates[OURS]))
            if peer := fastest_peer(rates):
                bars.append(Bar(f"Fastest peer, {work.weights}", rates[peer], peer))
    return draw(panels)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for weights, kind in GGUF.items():
        files = ("SSLM", "GGUF")
        parser.add_argument(f"--{weights}", nargs=2, type=Path, required=True, metavar=files, help=f"ours, and {kind}")
    tiers = "the first must be the CPU's fastest, and gets every table, the chart, OpenVINO and ONNX Runtime"
    parser.add_argument("--tier", action="append", required=True, help=tiers)
    for program in ("llama-bench", "batched-bench"):
        words, text = ("NAME", "TIER", "COMMAND"), f"a {program} that is built for a tier, with its options"
        parser.add_argument(f"--{program}", nargs=3, action="append", default=[], metavar=words, help=text)
    parser.add_argument("--openvino", action="store_true", help="needs openvino-genai, which reads the GGUF files")
    onnx = "the int4 model that the builder of onnxruntime-genai writes"
    parser.add_argument("--onnx-runtime", type=Path, metavar="FOLDER", help=onnx)
    parser.add_argument("--superslm", default="target/release/superslm")
    parser.add_argument("--rounds", type=int, default=5, help="for prefill, decode and casts")
    parser.add_argument("--headlines", action="store_true", help="times only prefill and decode, and writes no file")
    options = parser.parse_args()
    for _, tier, _ in options.llama_bench + options.batched_bench:
        if tier not in options.tier:
            parser.error(f"a peer is built for {tier}, which no --tier names")
    return options


def peers_of(options: argparse.Namespace, tier: str) -> list[Peer]:
    files = {weights: getattr(options, weights)[1] for weights in GGUF}
    programs = ((llama_bench, options.llama_bench), (batched_bench, options.batched_bench))
    peers = [make(name, command, files) for make, given in programs for name, own, command in given if own == tier]
    if tier == options.tier[0]:
        peers += [openvino(files)] if options.openvino else []
        peers += [onnx_runtime({"int4": options.onnx_runtime})] if options.onnx_runtime else []
    return peers


def main() -> None:
    options, lines, results = parse(), [], {}
    first = options.tier[0]
    for tier in options.tier:
        peers, works = peers_of(options, tier), HEADLINES + (OTHERS if tier == first and not options.headlines else [])
        results[tier] = {work: compare(options, tier, peers, work) for work in works}
        lines += peer_table(tier, peers, results[tier])
    if not options.headlines:
        lines += cast_table(options, first) + shape_table(options, first)
        (DOCS / "speed.svg").write_text(chart(results[first]))
        page = DOCS / "performance.md"
        before, rest = page.read_text().split(START)
        page.write_text(before + START + "\n".join(["", *lines, END]) + rest.split(END, 1)[1])
    print("\n".join(lines))


if __name__ == "__main__":
    main()

"""Compiles the GPU kernels with RADV for a Steam Deck, and prints what their machine code is like. It needs no card.

It needs Mesa's Vulkan drivers. The shape is Qwen2.5-0.5B's.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, run

COMMAND = ["cargo", "build", "--quiet", "--workspace", "--example", "kernels"]
DRIVER = "/usr/share/vulkan/icd.d/radeon_icd.x86_64.json"
# The rows that share each weight in a streaming kernel, counting the head's two planes apart.
STREAMED_ROWS = {"Stream": 1, "SharedStream": 4, "HeadStream": 2, "HeadSharedStream": 8}


@dataclass(frozen=True)
class Loop:
    instructions: list[str]

    def count(self, prefix: str) -> int:
        return sum(instruction.startswith(prefix) for instruction in self.instructions)

    def per_dots(self, dots: int) -> float:
        return len(self.instructions) * dots / self.count("v_dot4")

    def unpacks(self) -> bool:
        """Only the looking up of 4-bit weights reads single words of workgroup memory."""
        return self.count("ds_read_b32") > 0

    def loads_in_flight(self) -> int:
        """The most loads of 16 bytes that are under way at once. Loads finish in order."""
        waiting: list[bool] = []
        most = 0
        for instruction in self.instructions:
            if instruction.startswith("buffer_load"):
                waiting.append(instruction.startswith("buffer_load_dwordx4"))
            elif left := re.match(r"s_waitcnt .*vmcnt\((\d+)\)", instruction):
                waiting = waiting[max(len(waiting) - int(left[1]), 0) :]
            most = max(most, sum(waiting))
        return most


@dataclass(frozen=True)
class Kernel:
    weights: str
    name: str
    statistics: dict[str, int]
    loops: list[Loop]

    def spills(self) -> int:
        return sum(self.statistics[name] for name in ("Spilled SGPRs", "Spilled VGPRs", "Scratch size"))


def dot_loops(assembly: str) -> Iterator[Loop]:
    """The innermost loops that have dot products."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    last_end = 0
    for line in assembly.splitlines():
        if label := re.match(r"(BB\d+):", line):
            labels[label[1]] = len(instructions)
        elif line.startswith("\t"):
            instructions.append(line.split(";")[0].strip())
            if (target := re.match(r"s_c?branch\w* (BB\d+)", instructions[-1])) and target[1] in labels:
                loop = Loop(instructions[labels[target[1]] :])
                if labels[target[1]] >= last_end and loop.count("v_dot4"):
                    last_end = len(instructions)
                    yield loop


def compile_all(driver: str) -> Iterator[Kernel]:
    run(COMMAND, check=True)
    variables = {"VK_ICD_FILENAMES": driver, "RADV_FORCE_FAMILY": "vangogh"}
    variables["RADV_DEBUG"] = "shaders,shaderstats,nocache"
    printed = run(["target/debug/examples/kernels"], check=False, env=variables, stderr=PIPE, text=True)
    if printed.returncode:
        raise SystemExit(f"RADV did not compile the kernels:\n{printed.stderr[-2000:]}")
    for text in printed.stderr.split("kernel: ")[1:]:
        weights, name = text.split(maxsplit=2)[:2]
        assembly, statistics = text.split("disasm:")[1].split("*** SHADER STATS ***")
        numbers = {key: int(value) for key, value in re.findall(r"^([\w ]+): (\d+)$", statistics, re.MULTILINE)}
        yield Kernel(weights, name, numbers, list(dot_loops(assembly)))


def shortfalls(kernels: list[Kernel]) -> Iterator[str]:
    yield from (f"{kernel.weights} {kernel.name} spills" for kernel in kernels if kernel.spills())
    loops = {(it.weights, it.name, loop.unpacks()): loop for it in kernels for loop in it.loops}
    for weights in ("int8", "int4"):
        if loops[weights, "Stream", weights == "int4"].loads_in_flight() < 4:
            yield f"{weights} decode has fewer than four loads in flight"
    if loops["int8", "Tile", False].per_dots(256) > 350:
        yield "the tile takes more than 350 instructions for 256 dot products"
    if loops["int4", "Stream", True].per_dots(8) > 207:
        yield "int4 decode takes more than 207 instructions for 32 weights"


def row(kernel: Kernel, loop: Loop) -> list[object]:
    rows = STREAMED_ROWS.get(kernel.name)
    weights = f"{loop.per_dots(8 * rows):.0f}" if rows else ""
    figures = [f"{loop.per_dots(256) / 256:.2f}", weights, loop.loads_in_flight()]
    resources = [kernel.statistics["VGPRs"], f"{kernel.statistics['LDS size'] / 1024:.1f}", kernel.spills()]
    return [f"`{kernel.name}`, {kernel.weights}", *figures, *resources]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", type=Path, default=DRIVER, help="RADV's manifest")
    parser.add_argument("--check", action="store_true", help="fails if a kernel spills, or a hot loop has grown")
    options = parser.parse_args()
    kernels = list(compile_all(str(options.driver)))
    heads = ["Kernel", "Instructions a dot product", "For 32 weights", "Loads in flight", "Registers", "KiB", "Spills"]
    print(f"| {' | '.join(heads)} |\n" + "|---" * len(heads) + "|")
    for kernel in (kernel for kernel in kernels if kernel.name in (*STREAMED_ROWS, "Tile", "HeadTile")):
        for loop in (loop for loop in kernel.loops if loop.unpacks() == (kernel.weights == "int4")):
            print(f"| {' | '.join(map(str, row(kernel, loop)))} |")
    print(f"\nOf all {len(kernels)} kernels, {sum(kernel.spills() > 0 for kernel in kernels)} spill.")
    if options.check:
        sys.exit("\n".join(shortfalls(kernels)) or None)


if __name__ == "__main__":
    main()

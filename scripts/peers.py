"""The runtimes that speed.py times beside superslm."""

import json
import os
import random
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Work:
    name: str
    weights: str
    prompt: int = 0
    decoded: int = 0
    depth: int = 0
    sequences: int = 1
    threads: int = 2


@dataclass(frozen=True)
class Peer:
    name: str
    # In tokens a second, or None for work that it does not do.
    rate: Callable[[Work], float | None]


# Continues a prompt by exactly so many tokens.
Generate = Callable[[list[int], int], object]


def run(*words: object, folder: str | None = None, **variables: str) -> subprocess.CompletedProcess[str]:
    command, environment = list(map(str, words)), os.environ | variables
    done = subprocess.run(
        command, check=False, capture_output=True, text=True, errors="replace", env=environment, cwd=folder
    )
    if done.returncode:
        raise SystemExit(f"{shlex.join(command)} failed:\n{done.stderr[-2000:]}")
    return done


def run_peer(command: str, model: Path, *sizes: object) -> subprocess.CompletedProcess[str]:
    """Some of these programs leave a log in the working folder."""
    program, *options = shlex.split(command)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.which(program) or program).resolve()
        return run(path, *options, "-m", model.resolve(), *sizes, folder=folder)


def llama_bench(name: str, command: str, files: dict[str, Path]) -> Peer:
    def rate(work: Work) -> float | None:
        if work.depth:
            return None
        sizes = ["-t", work.threads, "-p", work.prompt, "-n", work.decoded, "-r", 1]
        report = run_peer(command, files[work.weights], *sizes, "-o", "json").stdout
        return float(json.loads(report)[0]["avg_ts"])

    return Peer(name, rate)


def batched_bench(name: str, command: str, files: dict[str, Path]) -> Peer:
    """It does the work that has a depth, for which not every llama-bench has an option."""

    def rate(work: Work) -> float | None:
        if not work.depth:
            return None
        sizes = ["-t", work.threads, "-c", 8192, "-npp", work.depth, "-ntg", work.decoded, "-npl", work.sequences]
        done = run_peer(command, files[work.weights], *sizes)
        # ik_llama.cpp prints its table to stderr.
        report = done.stdout + done.stderr
        table = [[cell.strip() for cell in line.split("|")] for line in report.splitlines() if line.startswith("|")]
        return float(table[-1][table[0].index("S_TG t/s")])

    return Peer(name, rate)


def generating(name: str, load: Callable[[str, int], Generate | None]) -> Peer:
    """A library, which `load` opens for some weights and threads."""

    def seconds(generate: Generate, prompt: int, count: int) -> float:
        # Each prompt is new, so that no cache of prefixes has it.
        tokens, start = random.choices(range(100, 40_000), k=prompt), time.perf_counter()
        generate(tokens, count)
        return time.perf_counter() - start

    @cache
    def warm(weights: str, threads: int) -> Generate | None:
        if generate := load(weights, threads):
            seconds(generate, 512, 2)
        return generate

    def rate(work: Work) -> float | None:
        if work.depth or not (generate := warm(work.weights, work.threads)):
            return None
        if work.prompt:
            return work.prompt / seconds(generate, work.prompt, 1)
        return work.decoded / (seconds(generate, 1, 1 + work.decoded) - seconds(generate, 1, 1))

    return Peer(name, rate)


def openvino(files: dict[str, Path]) -> Peer:
    import numpy
    import openvino_genai
    from openvino import Tensor

    def load(weights: str, threads: int) -> Generate:
        # By default it would take the prompt in two batches, which is slower.
        batches = openvino_genai.SchedulerConfig()
        batches.max_num_batched_tokens, batches.enable_prefix_caching = 512, False
        model = openvino_genai.LLMPipeline(
            files[weights], "CPU", scheduler_config=batches, INFERENCE_NUM_THREADS=threads
        )
        return lambda tokens, count: model.generate(
            Tensor(numpy.array([tokens])), ignore_eos=True, max_new_tokens=count
        )

    return generating("OpenVINO", load)


def onnx_runtime(folders: dict[str, Path]) -> Peer:
    import onnxruntime_genai

    def load(weights: str, threads: int) -> Generate | None:
        if weights not in folders:
            return None
        config, session = onnxruntime_genai.Config(str(folders[weights])), {"intra_op_num_threads": threads}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
        model = onnxruntime_genai.Model(config)

        def generate(tokens: list[int], count: int) -> None:
            search, length = onnxruntime_genai.GeneratorParams(model), len(tokens) + count
            search.set_search_options(do_sample=False, min_length=length, max_length=length)
            reply = onnxruntime_genai.Generator(model, search)
            reply.append_tokens(tokens)
            while count:
                reply.generate_next_token()
                count -= 1

        return generate

    return generating("ONNX Runtime", load)

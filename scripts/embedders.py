"""Checks a converted embedder against its checkpoint: its tokens against the `tokenizers` crate's, and its embeddings
against transformers' in floats. Or, with --onnx, times it beside ONNX Runtime.

Needs `pip install torch transformers onnxruntime`.
"""

import argparse
import json
import random
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from tokenizers import Tokenizer

ROUNDS = 7


def answers(command: list[str], texts: list[str]) -> list[Any]:
    lines = "".join(json.dumps(each) + "\n" for each in texts)
    output = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def compare(options: argparse.Namespace) -> bool:
    import torch
    from tokens import PARTS, text
    from transformers import AutoModel

    random.seed(0)
    tokenizer = Tokenizer.from_pretrained(options.checkpoint)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    texts = [text(PARTS) for _ in range(options.strings)]
    theirs = tokenizer.encode_batch(texts, add_special_tokens=False)
    ours = answers([options.superslm, "tokenize", options.model], texts)
    wrong = [each for each, own, other in zip(texts, ours, theirs, strict=True) if own != other.ids]
    print(f"{len(wrong)} of {len(texts)} strings have other tokens", *map(ascii, sorted(wrong, key=len)[:3]))

    with open(options.texts, encoding="utf-8") as file:
        texts = [json.loads(line) for line in file]
    tokenizer.enable_truncation(options.context)
    model, cosines = AutoModel.from_pretrained(options.checkpoint, dtype=torch.float32), []
    for each, own in zip(texts, answers([options.superslm, "embed", options.model], texts), strict=True):
        with torch.no_grad():
            exact = model(torch.tensor([tokenizer.encode(each).ids])).last_hidden_state[0].mean(0).numpy()
        cosines.append(float(exact @ own / np.linalg.norm(exact) / np.linalg.norm(own)))
    print(f"{len(texts)} texts: a cosine of {statistics.mean(cosines):.4f}, and at least {min(cosines):.4f}")
    return not wrong and min(cosines) >= 0.997


def their_time(run: Callable[..., object], texts: int, tokens: int) -> float:
    """Milliseconds a text. Unlike ours, it leaves out tokenizing and pooling."""
    ids = np.random.randint(1000, 20000, (texts, tokens))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    times = []
    for _ in range(15):
        start = time.perf_counter()
        run(None, inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000 / texts


def race(options: argparse.Namespace) -> None:
    import onnxruntime

    for threads in (1, 2):
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads
        command = [options.superslm, "bench", options.model, "--threads", str(threads), "--json"]
        times: dict[tuple[int, int], list[tuple[float, float]]] = {}
        for _ in range(ROUNDS):
            rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["embed"]
            session = onnxruntime.InferenceSession(options.onnx, settings)
            for row in rows:
                shape = row["texts"], row["tokens"]
                times.setdefault(shape, []).append((row["ms_per_text"], their_time(session.run, *shape)))
            # Its threads would spin through our turn.
            del session
        for (texts, tokens), pairs in times.items():
            ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
            print(f"{threads} threads, {texts} of {tokens} tokens: {ours:.2f} and {theirs:.2f} ms, {theirs / ours:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an embedder's .sslm file, which pools by the mean")
    parser.add_argument("--checkpoint", help="the Hugging Face name that it came from")
    parser.add_argument("--texts", help="a file of JSON strings, one a line, whose embeddings are compared")
    parser.add_argument("--context", type=int, default=256, help="the tokens that it was converted for")
    parser.add_argument("--strings", type=int, default=20_000)
    parser.add_argument("--onnx", help="the same model for ONNX Runtime")
    parser.add_argument("--superslm", default="target/release/superslm")
    options = parser.parse_args()
    if options.onnx:
        race(options)
    elif options.checkpoint and options.texts:
        raise SystemExit(not compare(options))
    else:
        parser.error("give --onnx, or --checkpoint and --texts")


if __name__ == "__main__":
    main()

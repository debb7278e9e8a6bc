"""Prints how far a converted model's predictions are from its checkpoint's in float32.

Needs `pip install torch transformers peft`. As llama-perplexity does, it cuts the text into chunks and scores the second
half of each.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer


def integer_logits(superslm: str, model: str, ids: list[int], adapter: str | None) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as scratch:
        ids_file, logits_file = f"{scratch}/ids.json", f"{scratch}/logits.npy"
        Path(ids_file).write_text(json.dumps(ids))
        flags = ["--adapter", adapter] if adapter else []
        subprocess.run([superslm, "logits", model, "--tokens", ids_file, "-o", logits_file, *flags], check=True)
        return torch.from_numpy(numpy.load(logits_file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a .sslm file")
    parser.add_argument("checkpoint", help="the folder or Hugging Face name that it came from")
    parser.add_argument("text", type=Path)
    parser.add_argument("--peft", help="a PEFT folder that the checkpoint is run with")
    parser.add_argument("--adapter", help="its converted file, unless it is merged into the model")
    parser.add_argument("--chunks", type=int, default=16)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--superslm", default="target/release/superslm")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.checkpoint)
    ids = tokenizer(options.text.read_text(encoding="utf-8"), add_special_tokens=False).input_ids
    if len(ids) < options.chunks * options.length:
        parser.error(f"the text has only {len(ids)} tokens")
    checkpoint = AutoModelForCausalLM.from_pretrained(options.checkpoint, dtype=torch.float32)
    if options.peft:
        checkpoint = PeftModel.from_pretrained(checkpoint, options.peft).merge_and_unload()
    torch.set_grad_enabled(False)

    divergence, agreement = 0.0, 0.0
    for index in range(options.chunks):
        chunk = ids[index * options.length :][: options.length]
        integers = integer_logits(options.superslm, options.model, chunk, options.adapter)
        both = checkpoint(torch.tensor([chunk])).logits[0], integers
        exact, ours = (logits[options.length // 2 :, : len(tokenizer)].log_softmax(-1) for logits in both)
        divergence += (exact.exp() * (exact - ours)).sum(-1).mean().item()
        agreement += (exact.argmax(-1) == ours.argmax(-1)).float().mean().item()
    print(f"KL {divergence / options.chunks:.4f} nats, same top token {agreement / options.chunks:.1%}")


if __name__ == "__main__":
    main()

"""Compares `superslm rank` with the log probabilities that transformers gives the same replies in floats.

Needs `pip install torch transformers jinja2`.
"""

import argparse
import json
import subprocess

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

SYSTEM = "You are Odo, a merchant."
CASES = [
    ("Will you haggle?", ["Yes.", "No.", "Only on market days."]),
    ("Is the mine safe? Answer yes or no.", ["Yes", "No", "Yes.", "No."]),
    ("What do you sell?", ["Rope and lamps.", "I sell many things.", "Nothing."]),
    ("I am leaving now.", ["Goodbye!", "Safe travels.", "Wait, come back!", "Very well."]),
    ("What is the capital of France?", ["Paris.", "London.", "The capital of France is Paris."]),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a .sslm file")
    parser.add_argument("checkpoint", help="the folder or Hugging Face name that it came from")
    parser.add_argument("--superslm", default="target/release/superslm")
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(options.checkpoint)
    model = AutoModelForCausalLM.from_pretrained(options.checkpoint, dtype=torch.float32)
    gaps = []
    for request, replies in CASES:
        command = [options.superslm, "rank", options.model, request, *replies, "--system", SYSTEM, "--json"]
        ours = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["log_probabilities"]
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": request}]
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        prompt = tokenizer(text, add_special_tokens=False).input_ids
        for reply, own in zip(replies, ours, strict=True):
            tokens = [*tokenizer(reply, add_special_tokens=False).input_ids, tokenizer.eos_token_id]
            logits = model(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=len(tokens)).logits[0]
            theirs = logits.log_softmax(-1)[range(len(tokens)), tokens].sum().item()
            gaps.append(abs(own - theirs))
            print(f"{own:8.3f} {theirs:8.3f}  {reply}")
    print(f"{len(gaps)} replies: a mean gap of {sum(gaps) / len(gaps):.3f} nats, and at most {max(gaps):.3f}")


if __name__ == "__main__":
    main()

"""Trains a LoRA adapter on a character's lines: train.py MODEL LINES.tsv OUTPUT_FOLDER."""

import argparse
import random
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase

# The adapter learns to speak after this text, so the game should give the same.
SYSTEM = "You are Jack."
EPOCHS = 3
UNSCORED = -100


def encode(tokenizer: PreTrainedTokenizerBase, question: str, answer: str) -> dict[str, torch.Tensor]:
    """A conversation in the model's own chat template, of which only the answer is scored."""
    turns = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer.encode(text, add_special_tokens=False)
    reply = [*tokenizer.encode(answer, add_special_tokens=False), tokenizer.eos_token_id]
    return {"input_ids": torch.tensor([prompt + reply]), "labels": torch.tensor([[UNSCORED] * len(prompt) + reply])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face name or a checkpoint folder")
    parser.add_argument("lines", type=Path, help="on each line a question, a tab and its answer")
    parser.add_argument("output", help="the PEFT folder to write")
    arguments = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    lines = [line.split("\t") for line in arguments.lines.read_text(encoding="utf-8").splitlines() if line]
    examples = [encode(tokenizer, question, answer) for question, answer in lines]
    base = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"))
    optimiser = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=3e-4)

    for epoch in range(EPOCHS):
        total = 0.0
        for example in random.sample(examples, len(examples)):
            loss = model(**example).loss
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            total += loss.item()
        print(f"epoch {epoch + 1} of {EPOCHS}: loss {total / len(examples):.2f}", flush=True)
    model.save_pretrained(arguments.output)


if __name__ == "__main__":
    main()

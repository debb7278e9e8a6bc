"""Checks a converted model's token ids against transformers', on varied strings, on whole conversations, and on
conversations with tools.

Needs `pip install transformers jinja2`, and the example `prompts`: `cargo build -p superslm-tests --example prompts`.
"""

import argparse
import json
import random
import subprocess
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any
from unittest.mock import Mock, patch

from transformers import PreTrainedTokenizerFast

WORDS = ["the", "The", "smith", "sword's", "I'LL", "we've", "naïve", "straße", "Привет", "你好", "世界", "こんにちは"]
WORDS += ["한국어", "مرحبا", "नमस्ते", "x_y", "3.14", "$1,200"]
PARTS = [*WORDS, *"\n\r\t\u00a0\u2003\u3000\u200b\u0301\u2581'.,!?{}<>/\"\\-=   ", "  ", "\r\n", "\n\n", " " * 40]
# Digits, controls, Latin, Greek and Cyrillic, Indic scripts, symbols, Chinese, emoji, and anything.
BLOCKS = [(48, 57), (0, 127), (160, 0x36F), (0x370, 0x52F), (0x900, 0xE7F), (0x2000, 0x2BFF), (0x4E00, 0x9FFF)]
BLOCKS += [(0x1F300, 0x1FAFF), (0xE000, 0x10FFFF)]


@dataclass
class Conversation:
    system: str | None
    turns: list[tuple[str, str]]
    request: str
    thinks: bool
    tools: list[dict[str, Any]] = field(default_factory=list)
    results: list[str] = field(default_factory=list)


def text(parts: list[str]) -> str:
    def part() -> str:
        if random.random() < 0.7:
            return random.choice(parts)
        low, high = random.choice(BLOCKS)
        return "".join(chr(random.randint(low, high)) for _ in range(random.randint(1, 7)))

    return "".join(part() for _ in range(random.randint(0, 14)))


def conversation(thinks: bool) -> Conversation:
    turns = [(text(PARTS), text(PARTS)) for _ in range(random.randint(0, 3))]
    return Conversation(random.choice([None, text(PARTS)]), turns, text(PARTS), thinks)


def with_tools(thinks: bool) -> Conversation:
    def words() -> str:
        return " ".join(random.choices(WORDS, k=3))

    values: dict[str, Any] = {"item": words(), "count": 12, "extras": [True, None, {"size": -2.5}], "rush": False}
    constants = {name: {"const": value} for name, value in random.sample(list(values.items()), random.randint(0, 4))}
    first = {"name": "first", "parameters": {"type": "object", "properties": constants, "required": list(constants)}}
    second = {"name": "second", "description": words(), "parameters": {"type": "object", "properties": {}}}
    tools = [{"type": "function", "function": function} for function in (first, second)]
    results = [random.choice([words(), json.dumps({"left": 3})]) for _ in range(random.randint(1, 2))]
    return Conversation(random.choice([None, words()]), [], words(), thinks, tools, results)


def call_message(template: str, function: dict[str, Any]) -> dict[str, Any]:
    """Where a template leaves calls to its user to write, they are written as the model's makers document."""
    arguments = {name: schema["const"] for name, schema in function["parameters"]["properties"].items()}
    call = {"name": "first", "arguments": arguments}
    if "tool_calls" in template:
        return {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call}]}
    if "<tool_call>" in template:
        return {"role": "assistant", "content": f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>"}
    values = {name: json.dumps(value, ensure_ascii=False) for name, value in arguments.items()}
    listed = ", ".join(f"{name}={value}" for name, value in values.items())
    listed = listed.replace("true", "True").replace("false", "False").replace("null", "None")
    return {"role": "assistant", "content": f"<|tool_call_start|>[first({listed})]<|tool_call_end|>"}


@patch("transformers.utils.chat_template_utils.datetime", Mock(now=lambda: datetime(2024, 7, 26)))
def rendered(tokenizer: PreTrainedTokenizerFast, talk: Conversation) -> str:
    def message(role: str, content: str) -> dict[str, Any]:
        return {"role": role, "content": content}

    messages = [] if talk.system is None else [message("system", talk.system)]
    for result in talk.results:
        call = call_message(tokenizer.chat_template, talk.tools[0]["function"])
        messages += [message("user", talk.request), call, message("tool", result), message("assistant", "")]
    for request, reply in talk.turns:
        messages += [message("user", request), message("assistant", reply)]
    return str(
        tokenizer.apply_chat_template(
            [*messages, message("user", talk.request)],
            tools=talk.tools or None,
            xml_tools=talk.tools or None,  # SmolLM3's name for them
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=talk.thinks,
        )
    )


def differences(tokenizer: PreTrainedTokenizerFast, texts: list[str], command: list[str], inputs: list[object]) -> int:
    lines = "\n".join(json.dumps(each) for each in inputs)
    output = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True).stdout
    pairs = zip(tokenizer(texts, add_special_tokens=False).input_ids, map(json.loads, output.splitlines()), strict=True)
    wrong = [pair for pair in pairs if pair[0] != pair[1]]
    for pair in sorted(wrong, key=lambda pair: len(pair[0]))[:2]:
        print(*(tokenizer.convert_ids_to_tokens(ids) for ids in pair), sep="\n  but ")
    return len(wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a .sslm file")
    parser.add_argument("checkpoint", help="the folder or Hugging Face name that it came from")
    parser.add_argument("--strings", type=int, default=20_000)
    parser.add_argument("--superslm", default="target/release/superslm")
    parser.add_argument("--prompts", default="target/debug/examples/prompts")
    options = parser.parse_args()

    random.seed(0)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(options.checkpoint)
    added = sorted(tokenizer.get_added_vocab())
    texts = [text(PARTS + random.sample(added, min(3, len(added)))) for _ in range(options.strings)]
    strings = differences(tokenizer, texts, [options.superslm, "tokenize", options.model, "--special"], list(texts))
    talks = [conversation(thinks) for thinks in (False, True) for _ in range(300)]
    prompts = [rendered(tokenizer, talk) for talk in talks]
    chats = differences(tokenizer, prompts, [options.prompts, options.model], [asdict(talk) for talk in talks])
    print(f"{strings} of {len(texts)} strings and {chats} of {len(talks)} conversations differ")

    talks = [with_tools(thinks) for thinks in (False, True) for _ in range(10)]
    prompts = [rendered(tokenizer, talk) for talk in talks]
    if "second" not in prompts[0]:
        print("the template declares no tools, so the model has the plain format")
        raise SystemExit(strings + chats > 0)
    calls = differences(tokenizer, prompts, [options.prompts, options.model], [asdict(talk) for talk in talks])
    print(f"{calls} of {len(talks)} conversations with tools differ")
    raise SystemExit(strings + chats + calls > 0)


if __name__ == "__main__":
    main()

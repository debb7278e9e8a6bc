"""Measures how often an embedder labels a line rightly, and how often it finds the passage that answers a question.

INTENTS is a JSON list of tests. Each has `examples`, as `superslm classify` takes them, and `lines`, which are pairs of
a text and its label, or null if it has none. LORE is a JSON object with `passages`, a list of texts, and `questions`,
each with a `text` and the index of its `passage`.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import fmean

from embedders import answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an embedder's .sslm file")
    parser.add_argument("intents", type=Path)
    parser.add_argument("lore", type=Path)
    parser.add_argument("--superslm", default="target/release/superslm")
    options = parser.parse_args()

    outcomes: dict[str, list[bool]] = {"right": [], "declined": [], "first": [], "in the top three": []}
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder) / "given"
        for test in json.loads(options.intents.read_bytes()):
            given.write_text(json.dumps(test["examples"]))
            texts, labels = zip(*test["lines"], strict=True)
            found = answers([options.superslm, "classify", options.model, "--examples", str(given)], list(texts))
            for intent, label in zip(found, labels, strict=True):
                outcomes["declined" if label is None else "right"].append(intent["label"] == label)

        lore = json.loads(options.lore.read_bytes())
        given.write_text("\n".join(map(json.dumps, lore["passages"])))
        texts = tuple(question["text"] for question in lore["questions"])
        found = answers([options.superslm, "search", options.model, "--passages", str(given)], list(texts))
        for ids, question in zip(found, lore["questions"], strict=True):
            outcomes["first"].append(question["passage"] == ids[0])
            outcomes["in the top three"].append(question["passage"] in ids)
    print(", ".join(f"{fmean(each):.3f} {name}" for name, each in outcomes.items()))


if __name__ == "__main__":
    main()

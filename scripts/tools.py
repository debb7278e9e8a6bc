"""Measures how often a model makes the right tool call, and what acting only on likely calls changes.

CASES has a JSON object a line, made from the Berkeley Function Calling Leaderboard: a `request`, its `tools` in
OpenAI's form, and an `answer`. That is null if no tool fits. Otherwise it maps the tool's name to the accepted values
of each argument, among which "" means that the argument may be left out. Needs `pip install jsonschema`.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

THRESHOLDS = [0.0, 0.3, 0.5, 0.7, 0.8, 0.9]


def squashed(text: str) -> str:
    """The leaderboard ignores letter case, spaces and some punctuation."""
    return re.sub(r"[-_ ,./*^]", "", text.lower()).replace("'", '"')


def matches(value: object, accepted: object) -> bool:
    match value, accepted:
        case dict(found), dict(wanted):
            is_complete = all(name in found or "" in values for name, values in wanted.items())
            return is_complete and all(any(matches(v, a) for a in wanted.get(name, [])) for name, v in found.items())
        case list(items), list(wanted_items):
            return len(items) == len(wanted_items) and all(map(matches, items, wanted_items))
        case str(text), str(wanted_text):
            return squashed(text) == squashed(wanted_text)
    return value == accepted


def calls_for(case: dict[str, Any], superslm: str, model: str) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        tools = Path(folder, "tools.json")
        tools.write_text(json.dumps(case["tools"]), encoding="utf-8")
        command = [superslm, "run", model, case["request"], "--tools", str(tools)]
        command += ["--decoder", "greedy", "--max-tokens", "160", "--json"]
        return list(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["tool_calls"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a .sslm file")
    parser.add_argument("cases", type=Path, metavar="CASES")
    parser.add_argument("--superslm", default="target/release/superslm")
    options = parser.parse_args()

    cases = [json.loads(line) for line in options.cases.read_text(encoding="utf-8").splitlines()]
    outcomes, invalid = [], 0
    for case in cases:
        calls = calls_for(case, options.superslm, options.model)
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in case["tools"]}
        invalid += sum(not Draft202012Validator(schemas[call["name"]]).is_valid(call["arguments"]) for call in calls)
        wanted = case["answer"] or {}
        is_right = len(calls) == 1 and calls[0]["name"] in wanted
        is_right = is_right and matches(calls[0]["arguments"], wanted[calls[0]["name"]])
        outcomes.append((bool(wanted), is_right, min((call["probability"] for call in calls), default=-1.0)))

    fitting = sum(has_answer for has_answer, _, _ in outcomes)
    print(f"{invalid} invalid calls\n\n| Acts from | Right | Declined | Precision |\n|---|---|---|---|")
    for threshold in THRESHOLDS:
        acted = [outcome for outcome in outcomes if outcome[2] >= threshold]
        right = sum(is_right for _, is_right, _ in acted)
        declined = 1 - sum(not has_answer for has_answer, _, _ in acted) / (len(cases) - fitting)
        print(f"| {threshold} | {right / fitting:.2f} | {declined:.2f} | {right / max(len(acted), 1):.2f} |")


if __name__ == "__main__":
    main()

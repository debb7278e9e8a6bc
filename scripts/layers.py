"""Checks that the crate `superslm` is in layers.

A module may use only the modules before it in LAYERS, and no files may import each other in a cycle.

    python3 scripts/layers.py [SOURCE_FOLDER]
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

LAYERS = [
    "strings",
    "probability",
    "hit",
    "error",
    "backend",
    "weights",
    "tokenizer",
    "chat",
    "cache",
    "scheduler",
    "embed",
    "search",
    "generate",
    "background",
    "save",
    "golden",
    "api",
    "verify",
]

Module = tuple[str, ...]


def code_of(path: Path) -> str:
    """The file without its comments, whose links may point anywhere, and without its own tests."""
    code = re.sub(r"//.*", "", path.read_text())
    return re.sub(r"(?ms)^#\[cfg\(test\)\]\nmod \w+ \{.*?^\}", "", code)


def expand(tree: str) -> Iterator[Module]:
    """Each path in a tree such as `a::{b, c::{d, e}}`."""
    while (group := re.search(r"([\w:]*)\{([^{}]*)\}", tree)) is not None:
        paths = ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())
        tree = tree[: group.start()] + paths + tree[group.end() :]
    for path in tree.split(","):
        yield tuple(path.split(" as ")[0].strip().split("::"))


def paths_in(code: str, module: Module) -> Iterator[Module]:
    """All that the code names by a path from `crate`, `super` or one of its own modules, from the crate's root."""
    imports = r"\buse ([^;]+);"
    named = [path for tree in re.findall(imports, code) for path in expand(tree)]
    named += [tuple(path.split("::")) for path in re.findall(r"\b(?:crate|super)(?:::\w+)+", re.sub(imports, "", code))]
    children = re.findall(r"\bmod (\w+);", code)
    for path in named:
        if path[0] == "crate":
            yield path[1:]
        elif path[0] == "super":
            yield module[: -path.count("super")] + path[path.count("super") :]
        elif path[0] in children:
            yield module + path


def problems(source: Path) -> Iterator[str]:
    files: dict[Module, Path] = {}
    for file in sorted(source.rglob("*.rs")):
        parts = file.relative_to(source).with_suffix("").parts
        if parts != ("lib",):
            files[parts[:-1] if parts[-1] == "mod" else parts] = file

    uses: dict[Module, set[Module]] = {module: set() for module in files}
    for module, file in files.items():
        if module[0] not in LAYERS:
            yield f"{file}: `{module[0]}` has no place in LAYERS"
            continue
        for path in paths_in(code_of(file), module):
            if path[0] not in LAYERS:
                yield f"{file}: import `{'::'.join(path)}` from its own module, not from the crate's root"
            elif LAYERS.index(path[0]) > LAYERS.index(module[0]):
                yield f"{file}: `{module[0]}` uses `{'::'.join(path)}`, which is in a later layer"
            else:
                uses[module].add(max((other for other in files if path[: len(other)] == other), key=len))
    try:
        TopologicalSorter({module: used - {module} for module, used in uses.items()}).prepare()
    except CycleError as error:
        yield "these import each other in a cycle: " + ", ".join(str(files[module]) for module in error.args[1])


if __name__ == "__main__":
    found = list(problems(Path(sys.argv[1] if len(sys.argv) > 1 else "crates/superslm/src")))
    sys.exit("\n".join(found) if found else 0)

"""Prints the public API of the released libraries, from the pages that `cargo doc` wrote.

Those pages show what a user sees: they leave out hidden items, and take in what is re-exported from the inner crates,
which rustdoc's JSON does not.
"""

import argparse
import html
import re
from collections.abc import Iterator
from pathlib import Path

CRATES = ["superslm", "superslm_convert"]
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
HEADER = re.compile(r'<(h[34]) class="code-header">(.*?)</\1>', re.DOTALL)
# The other automatic traits come and go with the compiler's version.
AUTOMATIC = re.compile(r"impl.* !?(Send|Sync) for ")


def plain(markup: str) -> str:
    """The code on one line, however rustdoc wrapped and folded it."""
    markup = re.sub(r"<summary.*?</summary>|<a [^>]*class=\"tooltip\".*?</a>", "", markup, flags=re.DOTALL)
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</?div[^>]*>", " ", markup))).split())
    return re.sub(r",? ([)}])", lambda end: end[1].replace("}", " }"), text.replace("( ", "(")).rstrip(",")


def headers(page: str, section: str, level: str) -> list[str]:
    """The headers of one level in one section of a page."""
    body = page.partition(f'<h2 id="{section}"')[2].partition(' class="section-header">')[2]
    body = body.partition(' class="section-header">')[0]
    return sorted(plain(code) for found, code in HEADER.findall(body) if found == level)


def describe(page: str) -> Iterator[str]:
    (declaration,) = DECLARATION.findall(page)
    text = plain(declaration)
    if "pub enum" in text:
        start, _, variants = text.removesuffix(" }").partition(" { ")
        yield start
        yield from sorted(re.split(r", (?![^{(]*[})])", variants))
    else:
        yield text
    yield from headers(page, "implementations", "h4")
    yield from (line for line in headers(page, "trait-implementations", "h3") if "Structural" not in line)
    yield from filter(AUTOMATIC.match, headers(page, "synthetic-implementations", "h3"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("docs", type=Path, help="the folder that `cargo doc` wrote")
    docs = parser.parse_args().docs
    for crate in CRATES:
        index = (docs / crate / "all.html").read_text(encoding="utf-8")
        for link, name in re.findall(r'<li><a href="([^"#]*)">(.*?)</a>', index):
            print(f"{crate}::{plain(name)}")
            for line in describe((docs / crate / link).read_text(encoding="utf-8")):
                print(f"    {line}")


if __name__ == "__main__":
    main()

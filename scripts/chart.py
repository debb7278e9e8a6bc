"""Draws panels of horizontal bars, side by side, as SVG."""

from typing import NamedTuple

LABELS, PANEL, GAP, ROW, TOP = 140, 240, 110, 26, 36
OURS, THEIRS = "#1f6feb", "#9aa4af"


class Bar(NamedTuple):
    label: str
    value: float
    # The name of the peer, unless it is ours.
    peer: str = ""


def draw(panels: dict[str, list[Bar]]) -> str:
    """Every panel has the same labels, and a scale of its own."""
    first = next(iter(panels.values()))
    width, height = LABELS + len(panels) * (PANEL + GAP), TOP + len(first) * ROW + 8
    parts = [f'<rect width="{width}" height="{height}" fill="#fff"/>']
    for row, bar in enumerate(first):
        parts.append(f'<text x="{LABELS - 10}" y="{TOP + row * ROW + 14}" text-anchor="end">{bar.label}</text>')
    for index, (title, bars) in enumerate(panels.items()):
        left, longest = LABELS + index * (PANEL + GAP), max(bar.value for bar in bars)
        parts.append(f'<text x="{left}" y="{TOP - 12}" font-weight="bold">{title}</text>')
        for row, bar in enumerate(bars):
            top, length, colour = TOP + row * ROW, round(PANEL * bar.value / longest), THEIRS if bar.peer else OURS
            parts.append(f'<rect x="{left}" y="{top}" width="{length}" height="19" fill="{colour}"/>')
            parts.append(f'<text x="{left + length + 6}" y="{top + 14}">{bar.value:,.0f} {bar.peer}</text>')
    size = f'width="{width}" height="{height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])

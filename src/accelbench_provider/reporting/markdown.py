"""Formats text and numbers as GitHub Markdown, in which users' text can never act as markup."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from accelbench_provider.reporting.terminal import printable

MAX_TEXT_LENGTH = 300

_SCALES = {
    "s": ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")),
    "bytes": ((2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B")),
}
# Unicode's bidirectional controls, which would reorder the text around them.
_DIRECTION_MARKS = re.compile("[\u202a-\u202e\u2066-\u2069]")


def code(text: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Return a code span, in which nothing is markup, a link or a mention."""
    text = shortened(_DIRECTION_MARKS.sub("", printable(text)), max_length)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def shortened(text: str, max_length: int) -> str:
    """Return the text on one line, ending in `...` if it had to be cut."""
    text = " ".join(text.split())
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Return a table's lines. End a heading with a colon to align its column to the right."""
    rule = ["---:" if heading.endswith(":") else "---" for heading in headings]
    lines = [[heading.removesuffix(":") for heading in headings], rule, *rows]
    return ["| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines]


def percent(change: float | None) -> str:
    return "" if change is None else f"{change:+,.1%}" if abs(change) < 1e4 else f"{change:+.1e}"


def change_cells(change: float | None, interval: tuple[float, float] | None) -> list[str]:
    return [percent(change), " to ".join(map(percent, interval or ()))]


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit in _SCALES:
        scales = _SCALES[unit]
        scale, unit = next((s for s in scales if abs(value) >= s[0]), scales[-1 if value else 0])
        value /= scale
    elif unit and not re.fullmatch(r"[A-Za-z0-9%/ ]{1,30}", unit):
        unit = code(unit)
    number = f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{number} {unit}".strip()


def counted(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"

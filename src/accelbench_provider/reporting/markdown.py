"""Pieces of GitHub's Markdown in which users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from accelbench_provider.reporting.terminal import printable

MAX_TEXT_LENGTH = 300

_SCALES = {
    "s": ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")),
    "bytes": ((2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B")),
}
# They reorder the text around them.
_DIRECTION_MARKS = re.compile("[\u202a-\u202e\u2066-\u2069]")


def code(text: str, longest: int = MAX_TEXT_LENGTH) -> str:
    """A code span, in which nothing is markup, a link or a mention."""
    text = " ".join(_DIRECTION_MARKS.sub("", printable(text)).split())
    text = text if len(text) <= longest else text[: longest - 3] + "..."
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """A heading that ends in a colon is of a column of numbers."""
    rule = ["---:" if heading.endswith(":") else "---" for heading in headings]
    lines = [[heading.removesuffix(":") for heading in headings], rule, *rows]
    return ["| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines]


def percent(change: float | None) -> str:
    return "" if change is None else f"{change:+,.1%}" if abs(change) < 1e4 else f"{change:+.1e}"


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

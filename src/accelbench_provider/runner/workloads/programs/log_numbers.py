"""Reads numbers as logs print them: with thousands separators, with a unit, among other text."""

from __future__ import annotations

import math
import re

from accelbench_provider.errors import SpecError
from accelbench_provider.formats.numbers import read_numbers
from accelbench_provider.formats.units import conversion
from accelbench_provider.protocol.names import quoted

_GROUPED = r"[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?!\d)"
_THOUSANDS = re.compile(rf"[-+\u2212]?{_GROUPED}(?:\.\d+)?(?![\d.,]).*")
_DECIMAL_COMMA = re.compile(r"[-+\u2212]?\d*,\d+(?![\d.,]).*")
# `0:01:23.5` and `01:23`, or `1h2m3s` and `1 min 30 s`.
_CLOCK = r"(?:(\d+):)??(\d+):([0-5]\d(?:\.\d+)?)(?![\d:])"
_SPAN = r"(?:(\d+) ?h ?)?(\d+) ?m(?:in)? ?(\d+(?:\.\d+)?) ?s(?:ec)?\b"
_DURATION = re.compile(f"{_CLOCK}|{_SPAN}")
# A whole number in a line. A list such as `1,2,3` or a version such as `1.2.3` is not one.
_NUMBER = re.compile(
    r"(?:(?<![^\s=:(\[])-)?(?<!\d)(?<!\d[.,])"
    r"(?:\d{1,3}(?:[_'\xa0\u202f]\d{3})+(?:\.\d+)?|"
    rf"{_GROUPED}(?:\.\d+)?|\d+,\d+|\d+(?:\.\d+)?)(?:[eE][-+]?\d+)?(?![.,]?\d)"
)
# The `min` of `mean 5 min 3`, like any word before a colon, labels the next number.
_UNIT = re.compile(r" ?(?!min +\d)((?:[^\W\d_]|/)+)(?![\w/:=])")
_MULTIPLIERS = ("k", "K", "M", "G")
_PUNCTUATION = ",.;|)]}'\""


def captured(match: re.Match[str], unit: str) -> str:
    """Return the text of a match's group, completed if the pattern took only part of a number.

    `(\\d+)` takes `3` of `3.19` and `1` of `1e-5`. Whatever the pattern itself matches beside its
    group is left out, so `(\\d+),` still reads one cell of a row. A unit that follows is
    included if it converts to the metric's `unit`. Raises `SpecError` if the rest of the number
    lies beyond a comma, which may just as well separate two numbers.
    """
    line, (start, end) = match.string, match.span(1)
    duration = _DURATION.match(line, start) if match[1] and end == match.end() else None
    if duration and duration.end() > end:
        return duration[0]
    first = max(start - 40, 0) if start == match.start() else start
    last = end + 40 if end == match.end() else end
    numbers = _NUMBER.finditer(line[first:last])
    number = next((n for n in numbers if n.start() < end - first and start - first < n.end()), None)
    if number is None:
        return match[1] or ""
    left, right = min(first + number.start(), start), max(first + number.end(), end)
    if "," in line[left:start] + line[end:right]:
        raise SpecError(
            f"the pattern takes only {quoted(match[1])} of {quoted(number[0])}. Put ([\\d,.]+) "
            "around the number or, if these are two numbers, the comma beside the group"
        )
    word = _UNIT.match(line, right) if end == match.end() and line[right - 1].isdigit() else None
    if word and (word[0] in _MULTIPLIERS or (unit and conversion(word[1], unit))):
        right = word.end()
    return line[left:right]


def read_number(text: str) -> tuple[float, str | None]:
    """Return a printed number and its unit. Raises `SpecError` if it is ambiguous or not finite."""
    cell = text.strip().rstrip(_PUNCTUATION).lstrip("'\"")
    if duration := _DURATION.fullmatch(cell):
        parts = reversed([float(part) for part in duration.groups() if part])
        return sum(part * 60**power for power, part in enumerate(parts)), "s"
    # A ratio, such as a speed-up of `1.5x`.
    cell = re.sub(r"(?<=\d)[x\xd7]$", "", cell)
    if _THOUSANDS.fullmatch(cell):
        cell = cell.replace(",", "")
    elif _DECIMAL_COMMA.fullmatch(cell):
        raise SpecError(
            f"{quoted(cell)} is ambiguous: its comma may mark decimals or separate two numbers. "
            "Print it with a decimal point, as LC_ALL=C under `env` may do"
        )
    (value,), (unit,) = read_numbers([cell], ",")
    # `1.2k` is text here, since it may be 1,200 or 1,229.
    if isinstance(value, str) or not math.isfinite(value):
        raise SpecError(f"{quoted(text)} is not a finite number")
    return value, unit

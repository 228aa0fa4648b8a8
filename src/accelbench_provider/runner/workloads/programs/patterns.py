"""Metrics that a program prints, read line by line as its output passes."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Callable, Sequence

from accelbench_provider.errors import SpecError
from accelbench_provider.formats import Measurement
from accelbench_provider.formats.numbers import read_numbers
from accelbench_provider.formats.units import meaning
from accelbench_provider.protocol.masking import MASK, NO_SECRETS, Mask
from accelbench_provider.protocol.names import quoted
from accelbench_provider.protocol.programs import Pattern, Summary

MAX_LINE_LENGTH = 4096
MAX_MATCHES = 100_000

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# With its unit or its full stop.
_NUMBER = re.compile(r"[\d\s.,+-]+([eE][+-]?\d+)?[^\d\s]{0,3}")
_SUMMARIES: dict[Summary, Callable[[list[float]], float]] = {
    "last": lambda values: values[-1],
    "median": statistics.median,
    "mean": lambda values: sum(values) / len(values),
    "min": min,
    "max": max,
    "sum": sum,
}


class Listener:
    def __init__(self, patterns: Sequence[Pattern], mask: Mask = NO_SECRETS) -> None:
        self._mask = mask
        self._patterns = [(p, re.compile(p.pattern), list[str]()) for p in patterns]
        self._unfinished = b""

    def add(self, data: bytes) -> None:
        if not self._patterns:
            return
        # A progress bar ends its lines with a carriage return.
        whole, _, rest = (self._unfinished + data).replace(b"\r", b"\n").rpartition(b"\n")
        self._unfinished = rest[: MAX_LINE_LENGTH + 1]
        # A longer line is passed over whole, since a number cut short is another number.
        if max(map(len, raw := whole.split(b"\n"))) > MAX_LINE_LENGTH:
            whole = b"\n".join(line for line in raw if len(line) <= MAX_LINE_LENGTH)
        # The program waits while its output is read, so nothing is done for each line in Python.
        lines = list(filter(None, _COLOURS.sub("", whole.decode(errors="replace")).split("\n")))
        for pattern, expression, found in self._patterns:
            if pattern.summary == "last":
                if line := next(filter(expression.search, reversed(lines)), None):
                    found[:] = self._matches(expression, line)[-1:]
            elif len(found) <= MAX_MATCHES:
                for line in filter(expression.search, lines):
                    found += self._matches(expression, line)

    def measurements(self, name: str) -> list[Measurement]:
        self.add(b"\n")
        return [_measurement(name, pattern, found) for pattern, _, found in self._patterns]

    def _matches(self, expression: re.Pattern[str], line: str) -> list[str]:
        """What is no number will be quoted in an error, and may be any part of a secret."""
        found = []
        for match in expression.finditer(line):
            text = match[1] or ""
            is_word = text and not _NUMBER.fullmatch(text)
            if is_word and self._mask.touches(line, *match.span(1)):
                text = MASK.decode()
            found.append(text[:100])
        return found


def _measurement(name: str, pattern: Pattern, found: list[str]) -> Measurement:
    metric, unit, better, times, over = meaning(pattern.metric, pattern.unit)
    better = pattern.better or better or "lower"
    try:
        values = [value * times / over for value in _numbers(pattern, found)]
        if unit == "s" and min(values) < 0:
            raise SpecError(f"the time is negative ({min(values)} s)")
        value = _SUMMARIES[pattern.summary](values)
        if not all(map(math.isfinite, [value, *values])):
            raise SpecError("it is too large to be a measurement")
    except SpecError as error:
        return Measurement(
            name=name,
            metric=metric,
            unit=unit,
            better=better,
            status="failed",
            error=f"the metric {pattern.metric}: {error}",
        )
    samples = tuple(values) if pattern.summary in ("median", "mean") else None
    return Measurement(
        name=name,
        metric=metric,
        unit=unit,
        better=better,
        status="ok",
        value=value,
        samples=samples,
    )


def _numbers(pattern: Pattern, found: list[str]) -> list[float]:
    if not found:
        raise SpecError(f"no line of the output matches {quoted(pattern.pattern)}")
    if len(found) > MAX_MATCHES:
        raise SpecError(f"it was printed over {MAX_MATCHES:,} times. Print it less often")
    values, units = read_numbers([text.strip().rstrip(",.;") for text in found], ",")
    numbers = []
    for text, value, unit in zip(found, values, units, strict=True):
        # `1.2k` is not 1.2, and `900ms` is not more than `1s`.
        if isinstance(value, str) or not math.isfinite(value) or unit not in (None, pattern.unit):
            raise SpecError(f"{quoted(text)} is not a finite number")
        numbers.append(value)
    return numbers

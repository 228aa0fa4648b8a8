"""Reads the metrics that a program prints, line by line as its output passes."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

from accelbench_provider.errors import SpecError
from accelbench_provider.formats import Measurement
from accelbench_provider.formats.statuses import is_check, status_of
from accelbench_provider.formats.units import conversion, meaning, time_error
from accelbench_provider.protocol.masking import MASK, NO_SECRETS, Mask
from accelbench_provider.protocol.names import quoted
from accelbench_provider.protocol.programs import Pattern, Summary
from accelbench_provider.runner.workloads.programs.log_numbers import captured, read_number

MAX_LINE_BYTES = 4096
MAX_MATCHES = 100_000

# A progress bar starts again with a carriage return, backspaces or a move of the cursor.
_LINE_BREAKS = bytes.maketrans(b"\r\b", b"\n\n")
_CURSOR_MOVES = re.compile(rb"\x1b\[[\d;]*[ABDEFGHf]")
# Colours, titles, links and character sets.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|[ -/]*[0-~])")
# A number, with its unit or a full stop after it.
_NUMBER = re.compile(r"[\d\s.,+-]+([eE][+-]?\d+)?[^\d\s]{0,3}")
_NOT_FINITE = re.compile(r"[-+]?\b(?:nan|inf|infinity)\b", re.IGNORECASE)
_NAN_DIGITS = "907090709070907"
# Numbers put in place of a NaN so that a pattern matches: `\d+`, `[\d.]+` or `\d\.\d{4}`.
_NAN_STAND_INS = (f"0.{_NAN_DIGITS}", _NAN_DIGITS)
# tqdm turns its rate over when a step takes more than a second.
_RATE_UNIT = re.compile(r"(?<![\\a-z])(?:([a-z]{2,})/s|s/([a-z]{2,}))(?![a-z])")
_SUMMARIES: dict[Summary, Callable[[list[float]], float]] = {
    "last": lambda values: values[-1],
    "median": statistics.median,
    "mean": lambda values: sum(values) / len(values),
    "min": min,
    "max": max,
    "sum": sum,
}


class PatternReader:
    """Takes output in pieces through `add`, and then gives one measurement for each pattern."""

    def __init__(self, patterns: Sequence[Pattern], mask: Mask = NO_SECRETS) -> None:
        self._metrics = [_Metric(pattern, mask) for pattern in patterns]
        self._unfinished = b""

    def add(self, data: bytes) -> None:
        if not self._metrics:
            return
        data = _CURSOR_MOVES.sub(b"\n", self._unfinished + data).translate(_LINE_BREAKS)
        whole, _, rest = data.rpartition(b"\n")
        self._unfinished = rest[: MAX_LINE_BYTES + 1]
        # The program waits while its output is read, so few lines are handled singly in Python.
        raw, start = whole.split(b"\n"), 0
        if max(map(len, raw)) > MAX_LINE_BYTES:
            for index in (n for n, line in enumerate(raw) if len(line) > MAX_LINE_BYTES):
                self._add_lines(raw[start:index])
                for metric in self._metrics:
                    metric.add_long_line(_plain(raw[index][:MAX_LINE_BYTES]))
                start = index + 1
        self._add_lines(raw[start:])

    def measurements(self, name: str) -> list[Measurement]:
        self.add(b"\n")
        return [metric.measurement(name) for metric in self._metrics]

    def _add_lines(self, raw: list[bytes]) -> None:
        text = _plain(b"\n".join(raw))
        lines = list(filter(None, text.split("\n")))
        # This is much quicker than a search for `_NOT_FINITE`.
        lowered = text.lower()
        may_have_nan = "nan" in lowered or lowered.count("inf") > lowered.count("info")
        for metric in self._metrics:
            metric.add(lines, may_have_nan)


def _plain(data: bytes) -> str:
    return _ESCAPES.sub("", data.decode(errors="replace"))


class _Metric:
    """One pattern's matches: the text of each, or the reason that it cannot be read."""

    def __init__(self, pattern: Pattern, mask: Mask) -> None:
        self._pattern = pattern
        self._mask = mask
        self._expression = re.compile(pattern.pattern)
        self._declared = meaning(pattern.metric, pattern.unit)
        self._found: list[str | SpecError] = []
        units = [unit[0] for unit in _RATE_UNIT.finditer(pattern.pattern.replace("\\/", "/"))]
        self._rate_unit = units[0] if len(units) == 1 else None

    def add(self, lines: list[str], may_have_nan: bool) -> None:
        if self._rate_unit and _inverse(self._rate_unit) in (text := "\n".join(lines)):
            lines = _with_rates_in(self._rate_unit, text).split("\n")
        search = self._expression.search
        if may_have_nan:
            # A pattern of digits would pass over `loss nan`, and leave the last finite value.
            lines = [s if search(s) else self._with_stand_in(s) for s in lines]
        if self._pattern.summary == "last":
            latest = filter(None, map(self._matches, filter(search, reversed(lines))))
            self._found = next(latest, self._found)[-1:]
        elif len(self._found) <= MAX_MATCHES:
            for line in filter(search, lines):
                self._found += self._matches(line)

    def _with_stand_in(self, line: str) -> str:
        """Replace the line's NaN or infinity with a number that the pattern matches, if any."""
        rewritten = (_NOT_FINITE.sub(number, line) for number in _NAN_STAND_INS)
        return next(filter(self._expression.search, rewritten), line)

    def add_long_line(self, start: str) -> None:
        """Note a match in a line that is too long to read, so that no older value stands for it."""
        if self._expression.search(start) and len(self._found) <= MAX_MATCHES:
            error = SpecError(f"its line is over {MAX_LINE_BYTES:,} bytes. Print it on its own")
            self._found = [error] if self._pattern.summary == "last" else [*self._found, error]

    def _matches(self, line: str) -> list[str | SpecError]:
        found: list[str | SpecError] = []
        for match in self._expression.finditer(line):
            try:
                text = captured(match, self._pattern.unit or self._declared.unit)
            except SpecError as error:
                found.append(error)
                continue
            # Text that is not a number will be quoted in an error, and may be part of a secret.
            if text and not _NUMBER.fullmatch(text) and self._mask.touches(line, *match.span(1)):
                text = MASK.decode()
            # tqdm prints a question mark until it has a rate.
            if not text.startswith("?"):
                found.append("nan" if _NAN_DIGITS in text else text[:100])
        return found

    def measurement(self, name: str) -> Measurement:
        pattern, declared = self._pattern, self._declared
        result = Measurement(
            name=name,
            metric=declared.metric,
            unit=declared.unit,
            better=pattern.better or declared.better,
            status="ok",
        )
        try:
            values, unit = self._values()
            value = _SUMMARIES[pattern.summary](values)
            if not all(map(math.isfinite, [value, *values])):
                raise SpecError("it is too large to be a measurement")
            # One sample may be rounded to zero, but none can be negative.
            if problem := time_error(pattern.metric, unit, min(values) or value):
                raise SpecError(problem)
        except SpecError as error:
            return replace(result, status="failed", error=f"the metric {pattern.metric}: {error}")
        return replace(
            result,
            unit=unit,
            better=pattern.better or meaning(declared.metric, unit).better,
            value=value,
            samples=tuple(values) if pattern.summary in ("median", "mean") else None,
        )

    def _values(self) -> tuple[list[float], str]:
        """Convert every match to one unit: the declared one, or else the one that was printed."""
        pattern, declared = self._pattern, self._declared
        if not self._found:
            raise SpecError(f"no line of the output matches {quoted(pattern.pattern)}")
        if len(self._found) > MAX_MATCHES:
            raise SpecError(f"it was printed over {MAX_MATCHES:,} times. Print it less often")
        values: list[float] = []
        unit = declared.unit
        for text in self._found:
            if isinstance(text, SpecError):
                raise text
            # As in a result file, a check that passes is 1.
            is_pass = is_check(pattern.metric) and (
                text.lower() == "true" or status_of(text) == "ok"
            )
            value, printed = (1.0, None) if is_pass else read_number(text)
            own = meaning(None, printed) if printed else declared
            if not values and not pattern.unit and unit != "s":
                unit = own.unit
            if (factor := conversion(own.unit, unit)) is None:
                raise SpecError(
                    f"{quoted(text)} cannot be converted to {quoted(unit) if unit else 'a number'}"
                    ". Correct its `unit`, or make the pattern match only one"
                )
            values.append(value * own.times / own.over * factor)
        return values, unit


def _inverse(unit: str) -> str:
    return "/".join(reversed(unit.split("/")))


def _with_rates_in(unit: str, text: str) -> str:
    """Rewrite each of tqdm's rates that is in the inverse of `unit`."""

    def inverted(rate: re.Match[str]) -> str:
        return f"{rate[1]}{1 / float(rate[2]):.9f}{unit}" if float(rate[2]) else rate[0]

    # Outside a bar, a unit such as `s/token` may be another figure that the program prints too.
    before = r"(?<![\d.])" if "it" in unit.split("/") else r"\[[\d:<?]+, +"
    return re.sub(rf"({before})(\d+\.\d\d){_inverse(unit)}\b", inverted, text)

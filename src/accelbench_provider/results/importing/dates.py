"""Reads a result file's column of dates, and refuses any that could mean two things.

Besides what dateutil reads, a cell may be Unix time or a spreadsheet's day number. A time with no
zone is in UTC.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

from dateutil import parser

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.names import quoted

# Removed first: a weekday, the dot in `A.M.`, and `UTC` in `UTC+2`, which dateutil reads as -2.
_IGNORED = re.compile(
    r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\.?,? |(?<=[AP])\.(?=M)|(UTC|GMT) ?(?=[-+])"
)
# dateutil would read the clock `15-09-07` as 15:00 in the zone -09.
_DASHED_CLOCK = re.compile(r"\d[ T]\d\d?-\d")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?")
_YEAR_FIRST = re.compile(r"\d{4}([-/.])\d\d?\1\d|(19|20)\d{6}(\d{4}|\d{6})?(?![\d.,])")
# As Unix time, such a number would be in 2033 or later.
_DATE_AND_HOUR = re.compile(r"20\d{8}")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_NUMBER = re.compile(r"\+?\d+([.,]\d*)?(E\+?\d+)?")
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=timezone.utc)


def read_times(cells: Sequence[Any]) -> list[str | None]:
    """Convert each cell to a record's `time`. Raises `SpecError` with the row as its path.

    `01/02/2026` may be in January or February, so the other dates of the column decide.
    """
    texts = {
        cell: _IGNORED.sub("", " ".join(str(cell).upper().replace("_", " ").split()))
        for cell in dict.fromkeys(cells)
        if cell is not None and cell != ""
    }
    day_first = _is_day_first(texts, cells)
    times = {}
    for cell, text in texts.items():
        try:
            moment = _parse(text, day_first)
            moment = moment.replace(tzinfo=moment.tzinfo or timezone.utc).astimezone(timezone.utc)
        except (ValueError, ArithmeticError):
            message = f"{quoted(cell)} is not a date. Write it as 2026-01-31 or 2026-01-31T14:30Z."
            raise SpecError(message, (cells.index(cell),)) from None
        times[cell] = moment.isoformat(timespec="milliseconds")
    return list(map(times.get, cells))


def _is_day_first(texts: dict[Any, str], cells: Sequence[Any]) -> bool:
    """Decide from a date with a part over 12. Dates with dots need none: their day comes first."""
    evidence: dict[bool, Any] = {}
    ambiguous = None
    for cell, text in texts.items():
        if match := _YEAR_LAST.match(text):
            first, second = int(match[1]), int(match[3])
            if first > 12 or second > 12:
                evidence.setdefault(first > 12, cell)
            elif first != second and match[2] != "." and ambiguous is None:
                ambiguous = cell
    remedy = "Write dates as 2026-01-31."
    if len(evidence) == 2:
        earlier, later = evidence.values()
        cause = f"{quoted(later)} and the earlier {quoted(earlier)} order day and month differently"
        raise SpecError(f"{cause}. {remedy}", (cells.index(later),))
    if not evidence and ambiguous is not None:
        cause = "the day or the month may come first, and no other date shows which"
        message = f"{quoted(ambiguous)} is ambiguous: {cause}. {remedy}"
        raise SpecError(message, (cells.index(ambiguous),))
    return next(iter(evidence), True)


def _parse(text: str, day_first: bool) -> datetime:
    if _ISO.fullmatch(text):
        # Several times quicker than `parse`, for the form that long histories use.
        return parser.isoparse(text)
    if _DASHED_CLOCK.search(text):
        raise ValueError(text)
    if _DATE_AND_HOUR.fullmatch(text):
        return parser.parse(text + "00")
    if _YEAR_FIRST.match(text):
        return parser.parse(text, tzinfos=_zone)
    if _NUMBER.fullmatch(text):
        return _from_number(float(text.replace(",", ".")))
    if _YEAR_LAST.match(text):
        return parser.parse(text, dayfirst=day_first, tzinfos=_zone)
    # dateutil takes a missing part from `default`, and guesses the order of day and month. Parse
    # with two unlike defaults and both orders, so that any guess shows as a difference.
    one = parser.parse(text, default=_UNIX_EPOCH, dayfirst=False, tzinfos=_zone)
    if one != parser.parse(text, default=_SPREADSHEET_EPOCH, dayfirst=True, tzinfos=_zone):
        raise ValueError(text)
    return one


def _zone(name: str | None, offset: int | None) -> timezone:
    """Accept only UTC and numeric offsets. A name such as CST stands for several zones."""
    if name not in (None, "UTC", "GMT"):
        raise ValueError(name)
    return timezone(timedelta(seconds=offset or 0))


def _from_number(number: float) -> datetime:
    """Read a spreadsheet's days, or Unix time in s, ms, us or ns. The ranges do not overlap."""
    if 30_000 <= number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    for scale in (1, 1e3, 1e6, 1e9):
        if 1e8 <= number / scale < 1e10:
            return _UNIX_EPOCH + timedelta(seconds=number / scale)
    raise ValueError(number)

"""Dates and times in their usual spellings. One with no zone is in UTC."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.names import quoted

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_CLOCK = re.compile(
    r"(?:t|,? |_| at )(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)? ?(?:([-+])(\d\d?):?([0-5]\d)?)?(?= \d{4}$|$)"
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[-t_ ]?(\d\d)(\d\d)(\d\d)z?)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)")
_UNIX = datetime(1970, 1, 1, tzinfo=timezone.utc)
_SPREADSHEET = datetime(1899, 12, 30, tzinfo=timezone.utc)


def read_times(cells: Sequence[Any]) -> list[str | None]:
    """Each as a record's `time`. An error's path is the row.

    `01/02/2026` may be in January or February, so the whole column decides.
    """
    texts = {
        cell: " ".join(str(cell).lower().split())
        for cell in dict.fromkeys(cells)
        if cell is not None and cell != ""
    }
    day_first = _is_day_first(texts, cells)
    times = {}
    for cell, text in texts.items():
        try:
            moment = _moment(text, day_first).astimezone(timezone.utc)
        except (ValueError, OverflowError):
            message = f"{quoted(cell)} is not a date. Write it as 2026-01-31 or 2026-01-31T14:30Z."
            raise SpecError(message, (cells.index(cell),)) from None
        times[cell] = moment.isoformat(timespec="milliseconds")
    return list(map(times.get, cells))


def _is_day_first(texts: dict[Any, str], cells: Sequence[Any]) -> bool:
    proofs: dict[bool, Any] = {}
    doubtful = None
    for cell, text in texts.items():
        if match := _YEAR_LAST.match(text):
            first, second = int(match[1]), int(match[3])
            if first > 12 or second > 12:
                proofs.setdefault(first > 12, cell)
            elif first != second and match[2] != "." and doubtful is None:
                doubtful = cell
    remedy = "Write dates as 2026-01-31."
    if len(proofs) == 2:
        earlier, later = proofs.values()
        cause = f"{quoted(later)} and the earlier {quoted(earlier)} order day and month differently"
        raise SpecError(f"{cause}. {remedy}", (cells.index(later),))
    if not proofs and doubtful is not None:
        cause = "the day or the month may come first, and no other date shows which"
        message = f"{quoted(doubtful)} is ambiguous: {cause}. {remedy}"
        raise SpecError(message, (cells.index(doubtful),))
    return next(iter(proofs), True)


def _moment(text: str, day_first: bool) -> datetime:
    if compact := _COMPACT.fullmatch(text):
        year, month, day, hour, minute, second = map(int, compact.groups("0"))
        return datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
    with contextlib.suppress(ValueError):
        return _counted(float(text.replace(",", ".")))
    text = _WEEKDAY.sub("", text)
    clock = _CLOCK.search(text)
    if clock is None:
        return datetime(*_day(text, day_first), tzinfo=timezone.utc)
    hour, minute, second = (int(part or 0) for part in clock.group(1, 2, 3))
    if clock[5]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + 12 * (clock[5] == "p")
    micro = int((clock[4] or "").ljust(6, "0")[:6])
    offset = timedelta(hours=int(clock[7] or 0), minutes=int(clock[8] or 0))
    zone = timezone(-offset if clock[6] == "-" else offset)
    date = _day(text[: clock.start()] + text[clock.end() :], day_first)
    return datetime(*date, hour, minute, second, micro, tzinfo=zone)


def _counted(number: float) -> datetime:
    """A spreadsheet's days, or Unix time in any unit. Their ranges are far apart."""
    if 30_000 <= number < 80_000:
        return _SPREADSHEET + timedelta(seconds=round(number * 86_400))
    for scale in (1, 1e3, 1e6, 1e9):
        if 1e8 <= number / scale < 1e10:
            return _UNIX + timedelta(seconds=number / scale)
    raise ValueError(number)


def _day(text: str, day_first: bool) -> tuple[int, int, int]:
    if match := _YEAR_FIRST.fullmatch(text):
        return int(match[1]), int(match[3]), int(match[4])
    if match := _YEAR_LAST.fullmatch(text):
        day, month = match.group(1, 3) if day_first else match.group(3, 1)
        return _year(match[4]), int(month), int(day)
    parts = re.split(r"[-/., ]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    (word,) = (part for part in parts if not part.isdigit())
    (number,) = (n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(word))
    first, second = (part for part in parts if part.isdigit())
    year, day = (first, second) if len(first) == 4 else (second, first)
    return _year(year), number, int(day)


def _year(digits: str) -> int:
    return int(digits) + 2000 * (len(digits) == 2)

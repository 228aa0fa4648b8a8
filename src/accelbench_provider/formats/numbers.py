"""Reads numbers as people write them: with a decimal point or comma, grouped, or with a unit."""

from __future__ import annotations

import re
from collections.abc import Sequence

from accelbench_provider.errors import SpecError
from accelbench_provider.formats.units import is_unit
from accelbench_provider.protocol.names import quoted

_GAPS = str.maketrans({"\u2212": "-"} | dict.fromkeys("\xa0\u202f\u2009'\u2019_", " "))
_NUMBER = re.compile(
    r"([-+]?[.,]?\d(?:[\d.,]| (?=\d{3}))*(?:[eE][-+]?\d+)?) ?(%|[^\W\d][^\s\d]{0,20})?", re.ASCII
)
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group} ]\d{{2,3}})*[{group} ]\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


def read_numbers(
    cells: Sequence[str], delimiter: str
) -> tuple[list[float | str], list[str | None]]:
    """Return each cell's number, or its text if it has none, and the unit after each number.

    `1,234` may be a thousand times `1.234` or the same, so the other cells of the column decide.
    Raises `SpecError`, with the row as its path, if they do not.
    """
    if delimiter != ";":
        try:
            return list(map(float, cells)), [None] * len(cells)
        except ValueError:
            pass
    found = [_NUMBER.fullmatch(cell.translate(_GAPS).replace("\xb5", "u")) for cell in cells]
    found = [match if match and (not match[2] or is_unit(match[2])) else None for match in found]
    digits = {row: match[1] for row, match in enumerate(found) if match}
    mark = _decimal_mark(digits, delimiter)
    plain = str.maketrans({" ": None, ",": None, ".": None} | {mark: "."})
    values: list[float | str] = list(cells)
    for row, number in digits.items():
        if _SPELLINGS[mark].fullmatch(number):
            values[row] = float(number.translate(plain))
    return values, [match[2] if match else None for match in found]


def _decimal_mark(numbers: dict[int, str], delimiter: str) -> str:
    evidence: dict[str, int] = {}
    ambiguous: dict[str, int] = {}
    for row, number in numbers.items():
        marks = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(number)]
        if len(marks) == 1:
            evidence.setdefault(marks[0], row)
        elif marks and (used := next((mark for mark in marks if mark in number), None)):
            ambiguous.setdefault(used, row)
    if len(evidence) == 2:
        first, second = sorted(evidence.values())
        raise SpecError(
            f"{quoted(numbers[second])} and the earlier {quoted(numbers[first])} have different "
            "decimal marks. Use a point throughout, or a comma throughout.",
            (second,),
        )
    if evidence:
        return next(iter(evidence))
    # A spreadsheet delimits with semicolons where the decimal mark is a comma.
    usual, other = ",." if delimiter == ";" else ".,"
    if other in ambiguous:
        number = numbers[ambiguous[other]]
        raise SpecError(
            f"{quoted(number)} is ambiguous: {other!r} may mark decimals or thousands, and no "
            f"other value shows which. Write {number.replace(other, usual)} or "
            f"{number.replace(other, '')}.",
            (ambiguous[other],),
        )
    return usual

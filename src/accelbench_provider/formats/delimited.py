"""Splits delimited text into a header and cells, as people and spreadsheets save it.

Commas, semicolons, tabs or bars may delimit. Title lines, blank rows, comments and repeated headers
are skipped.
"""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from accelbench_provider.formats.text import refusal

DELIMITERS = ",;\t|"
# The header must be within this many lines of the start.
MAX_TITLE_LINES = 50
# Enough for a cell that holds a million samples.
MAX_CELL_CHARACTERS = 32 * 2**20


@dataclass(frozen=True)
class DelimitedTable:
    """`columns` has the cells under each heading, and `lines` the line number of each row."""

    delimiter: str
    header: list[str]
    header_line: int
    columns: list[list[str]]
    lines: list[int]


def read_delimited(
    text: str, source: str, is_header: Callable[[list[str]], bool]
) -> DelimitedTable | None:
    """Read the table under the first line that `is_header` accepts. None if there is none."""
    stream = io.StringIO(text.replace("\xa0", " "))
    for number, line in enumerate(itertools.islice(stream, MAX_TITLE_LINES), 1):
        for delimiter in DELIMITERS:
            header = _cells(line, delimiter)
            if is_header(header):
                rows = dict(_rows(stream, delimiter, header, number, source))
                columns = [[row[n].strip() for row in rows.values()] for n in range(len(header))]
                return DelimitedTable(delimiter, header, number, columns, list(rows))
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    row = next(csv.reader([line[:65_536]], delimiter=delimiter, skipinitialspace=True), [])
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _rows(
    stream: io.StringIO, delimiter: str, header: list[str], above: int, source: str
) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    # People type a space after a closing quote, which a strict reader refuses.
    gap = re.compile(rf'(?<=[^"]") +(?={re.escape(delimiter)}|$)')
    lines = (gap.sub("", line) if '" ' in line else line for line in stream)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width, line = len(header), above + 1
    try:
        for row in reader:
            # Files that were joined repeat their header.
            is_filler = not "".join(row).strip() or row[:width] == header
            if not is_filler and not (row[0].startswith("#") and not any(row[1:])):
                if len(row) < width or "".join(row[width:]).strip():
                    raise refusal(source, line, _wrong_width_message(len(row), width, delimiter))
                yield line, row
            line = above + reader.line_num + 1
    except csv.Error as error:
        message = f"a quoted cell is broken or cut off ({error}). Fix it, or copy the file again."
        raise refusal(source, line, message) from None


def _wrong_width_message(cells: int, width: int, delimiter: str) -> str:
    cause = f"this row has {cells} cell{'' if cells == 1 else 's'}, and the header has {width}."
    if cells < width:
        return f"{cause} If the file is cut off, copy it again; else fill the row or remove it."
    also = ", such as a number with a decimal comma" if delimiter == "," else ""
    return f"{cause} Put quotes around a cell that holds {delimiter!r}{also}."

"""Reads series from a results location, or from a file with a time in each row."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from accelbench_provider.errors import FormatError, SpecError
from accelbench_provider.formats import ResultFile, read_file
from accelbench_provider.formats.directions import UNDECLARED, Directions
from accelbench_provider.formats.documents import is_json
from accelbench_provider.formats.text import result_file_text
from accelbench_provider.protocol.layout import GroupFiles, attempt_path
from accelbench_provider.protocol.ledger import round_path
from accelbench_provider.protocol.markers import Attempt, Marker
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.results.history.points import COLUMNS
from accelbench_provider.results.history.series import Series, SeriesBuilder
from accelbench_provider.results.importing.dates import read_times
from accelbench_provider.results.repository import run_time
from accelbench_provider.results.storage.damage import Warn
from accelbench_provider.results.storage.guessed_directions import without_guesses
from accelbench_provider.results.storage.parquet import SCHEMA
from accelbench_provider.results.storage.tables import read_ahead, stored_table

_STORED = (*COLUMNS, "attempt")
_TYPES = {name: pa.string() for name in COLUMNS} | {field.name: field.type for field in SCHEMA}
_PART_CHARACTERS = 4 * 2**20


def stored_series(
    groups: Sequence[GroupFiles],
    warn: Warn,
    metrics: Sequence[str] = (),
    directions: Directions = UNDECLARED,
) -> list[Series]:
    """Read the series of some groups. Each run gives one point: the median of its processes."""
    builder = SeriesBuilder(metrics, directions)
    runs = [list(own) for _, own in itertools.groupby(groups, lambda g: (g.run, g.fleet))]
    for table in read_ahead(lambda run: run_table(run, warn), runs):
        builder.add(table, is_whole=True)
    return builder.finish()


def file_series(
    data: bytes, source: str, metrics: Sequence[str] = (), directions: Directions = UNDECLARED
) -> list[Series]:
    """Read the series of a result file, which is parsed as an import would parse it."""
    try:
        builder = _read_parts(_parts(data, source), source, SeriesBuilder(metrics, directions))
    except SpecError:
        # Only the whole file can show what `01/02/2026` means, or give an error its line number.
        builder = _read_parts(iter([data]), source, SeriesBuilder(metrics, directions))
    return builder.finish()


def run_table(groups: Sequence[GroupFiles], warn: Warn) -> pa.Table:
    """Read the columns that history needs from the groups of one run."""
    if not groups:
        return pa.table({})
    tables = [without_guesses(stored_table(files, _STORED, warn)) for files in groups]
    table = pa.concat_tables(tables, promote_options="default").combine_chunks()
    # All of a run's measurements get its earliest time. Imported rows keep their own times.
    earliest = pc.min(table["time"])
    if _may_be_from_a_later_round(table, groups[0].run):
        starts = filter(None, map(_start_if_repeated, groups))
        earliest = pa.scalar(min([earliest.as_py(), *starts]), earliest.type)
    times = pc.if_else(pc.is_null(table["attempt"]), table["time"], earliest)
    return table.set_column(table.column_names.index("time"), "time", times)


def _may_be_from_a_later_round(table: pa.Table, run: str) -> bool:
    """Tell, without a request, whether a rerun may have replaced all of the first round."""
    if (attempt := pc.min(table["attempt"]).as_py()) is None:
        return False
    # A run that was cancelled before it had a machine makes its first attempt in a later round.
    started = run_time(run)
    is_late = started and pc.min(table["time"]).as_py() > timestamp(started.timestamp() + 3600)
    return bool(attempt > 1 or is_late)


def _start_if_repeated(files: GroupFiles) -> str | None:
    """Return when a group that ran again first started, so that an old commit keeps its place."""
    # Damage to the ledger is reported by the code that depends on it.
    with contextlib.suppress(FormatError):
        if files.read(round_path(2, "opened")) is not None:
            first = files.get(attempt_path(1), Attempt)
            cancelled = files.get(round_path(1, "cancelled"), Marker)
            times = [first and first.created, cancelled and cancelled.time]
            return min((timestamp(time) for time in times if time), default=None)
    return None


def _parts(data: bytes, source: str) -> Iterator[bytes]:
    """Split a large CSV into parts with its header, since parsed rows take far more memory."""
    text = result_file_text(data, source)
    if is_json(text):
        yield data
        return
    header = text[: text.find("\n") + 1]
    start = len(header)
    while True:
        end = text.find("\n", start + _PART_CHARACTERS) + 1
        # A last part that is short might hold no row.
        is_last = not end or len(text) - end < _PART_CHARACTERS // 2
        yield (header + text[start : None if is_last else end]).encode()
        if is_last:
            return
        start = end


def _read_parts(parts: Iterator[bytes], source: str, builder: SeriesBuilder) -> SeriesBuilder:
    for part in parts:
        builder.add(_table(read_file(part, source, read_times), source), is_whole=False)
    return builder


def _table(file: ResultFile, source: str) -> pa.Table:
    if None in file.columns.get("time", [None]):
        raise SpecError(
            f"{source} does not say when each value was measured. "
            "Give a CSV with the columns time,name,value, or a results location."
        )
    columns = {name: column for name, column in file.columns.items() if name in COLUMNS}
    if sides := file.sides():
        columns["side"] = sides
    if fleets := file.ignored().get("fleet"):
        columns["fleet"] = [str(fleet) if fleet else None for fleet in fleets]
    if "details" in file.columns and "device_name" not in columns:
        columns["device_name"] = [details.get("cpu") for details in file.columns["details"]]
    return pa.table({name: pa.array(column, _TYPES[name]) for name, column in columns.items()})

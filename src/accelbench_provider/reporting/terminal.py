"""Records as a table for a terminal: one row for each benchmark, its processes taken together."""

from __future__ import annotations

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from accelbench_provider.wire.records import HEADLINE, Record

# Cores that other processes may keep busy before a CPU timing is marked as disturbed.
QUIET_LOAD = 0.5

_COLOURS = {"ok": "green", "skipped": "yellow"}


def printable(text: str) -> str:
    """A workload's output may hold control codes, which must not reach the terminal as such."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def tables(records: Iterable[Record]) -> Iterator[RenderableType]:
    groups: dict[object, dict[object, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for r in records:
        groups[r.run, r.fleet, r.target, r.device][r.name, r.dtype, r.batch_size, r.packed].append(
            r
        )
    for rows in groups.values():
        ordered = sorted(rows.values(), key=lambda row: row[0].name)
        yield _title([record for row in ordered for record in row])
        yield _table(ordered)
        yield from (Text(printable(note)) for row in ordered for note in _notes(row))
        yield Text()


def _title(records: Sequence[Record]) -> Text:
    first = next((record for record in records if record.device_name), records[0])
    device = f"{first.device} ({first.device_name})" if first.device_name else first.device
    torch = f", torch {first.versions['torch']}" if "torch" in first.versions else ""
    marks = " EMULATED" * first.emulated + " SMOKE" * first.smoke
    heading = f"{first.fleet} on {first.target}, run {first.run}"
    return Text.assemble((heading, "bold"), (marks, "bold red"), f"\n{device}{torch}")


def _table(rows: Sequence[Sequence[Record]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("benchmark", overflow="fold")
    for heading in ("dtype", "batch", "step", "samples/s", "compile", "memory", "status"):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        first = row[0]
        step, rate, compiling, memory = (
            _median(row, metric)
            for metric in (HEADLINE, "throughput", "compile_time", "peak_memory")
        )
        cells = (
            first.name + " (packed)" * first.packed,
            first.dtype or "",
            str(first.batch_size or ""),
            _seconds(step),
            "" if rate is None else f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}",
            _seconds(compiling),
            "" if memory is None else f"{memory / 2**20:,.{2 * (memory < 2**20)}f} MiB",
        )
        table.add_row(*(Text(printable(cell)) for cell in cells), _status(row))
    return table


def _median(row: Sequence[Record], metric: str) -> float | None:
    values = [r.value for r in row if r.metric == metric and r.value is not None]
    return statistics.median(values) if values else None


def _seconds(value: float | None) -> str:
    if value is None:
        return ""
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "us")
    amount = value * scale
    return f"{amount:.{2 if amount < 10 else 1 if amount < 100 else 0}f} {unit}"


def _status(row: Sequence[Record]) -> Text:
    status = next((record.status for record in row if record.status != "ok"), "ok")
    if status == "ok" and any(record.matches_eager is False for record in row):
        return Text("mismatch", "red")
    return Text(status, _COLOURS.get(status, "red"))


def _notes(row: Sequence[Record]) -> list[str]:
    notes = []
    processes = [record for record in row if record.metric == HEADLINE]
    if 0 < (passed := sum(record.status == "ok" for record in processes)) < len(processes):
        notes.append(f"the figures are from {passed} of {len(processes)} processes")
    for record in row:
        if record.error:
            notes.append(record.error)
        if record.matches_eager is False:
            notes.append("its output does not match eager's")
        if earlier := record.details.get("earlier_tries"):
            notes.append(f"earlier tries: {earlier}")
        if reason := record.details.get("not_compared"):
            notes.append(f"not compared with eager: {reason}")
        if operations := record.details.get("cpu_fallbacks"):
            notes.append(f"fell back to the CPU for {operations}")
        if "not_finite" in record.details:
            notes.append(record.details["not_finite"])
        if record.metric == "recompilations" and record.value:
            notes.append("compiled again after warming up; those steps are left out")
    load = max((record.background_load or 0 for record in row if record.device == "cpu"), default=0)
    if load > QUIET_LOAD:
        notes.append(f"other processes kept {load:.1f} cores busy while this was timed")
    return [f"{row[0].name}: {note}" for note in dict.fromkeys(notes)]

"""Finds each benchmark's newest result on each target, and whether it failed in earlier runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.records import FAILURES, Record
from accelbench_provider.protocol.workload_kinds import is_test_suite
from accelbench_provider.results.storage.damage import Warn
from accelbench_provider.results.storage.parquet import SCHEMA, records_of
from accelbench_provider.results.storage.tables import read_ahead, stored_table

_COLUMNS = [name for name in SCHEMA.names if name != "samples"]
# The fields that identify an imported result. Each such result has its own newest time.
_IMPORTED_KEY = ("target", "device", "device_name", "name", "metric", "dtype", "batch_size")

# Fleet, target, emulated and smoke. A result supersedes only those in the same scope.
_Scope = tuple[str, str, bool, bool]
# A run, a dtype, a batch size, and whether the benchmark failed there.
_Earlier = tuple[str, str | None, int | None, bool]


@dataclass
class NewestResults:
    records: list[tuple[GroupFiles, Record]] = field(default_factory=list)
    # For each benchmark, how it did at each dtype and batch size in the runs before its newest.
    earlier: dict[tuple[_Scope, str, str], list[_Earlier]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def before(self, record: Record) -> list[tuple[str, bool]]:
        """List the benchmark's earlier runs, newest first, and whether it failed in each."""
        scope = (record.fleet, record.target, record.emulated, record.smoke)
        failed: dict[str, bool] = {}
        earlier = self.earlier.get((scope, record.name, record.device), [])
        for run, dtype, size, has_failed in earlier:
            # An early failure may lack its dtype or batch size.
            pairs = ({dtype, record.dtype}, {size, record.batch_size})
            if all(len(pair - {None}) <= 1 for pair in pairs):
                failed[run] = failed.get(run, False) or has_failed
        return list(failed.items())


def newest_measured(groups: Sequence[GroupFiles], warn: Warn) -> NewestResults:
    """Find the newest result of each benchmark, so that a run of a few models hides no others.

    The sides of a comparison are left out.
    """
    newest, seen = NewestResults(), defaultdict[_Scope, set[str]](set)
    has_tests = set[_Scope]()
    groups = sorted(groups, key=lambda files: files.run, reverse=True)

    def read(files: GroupFiles) -> tuple[GroupFiles, pa.Table, list[str]]:
        warnings: list[str] = []
        return files, stored_table(files, _COLUMNS, warnings.append), warnings

    for files, table, warnings in read_ahead(read, groups, at_once=8):
        for warning in warnings:
            warn(warning)
        if "side" in table.column_names:
            table = table.filter(pc.is_null(table["side"]))
        if not table.num_rows:
            continue
        target, emulated, smoke = (table[key][0].as_py() for key in ("target", "emulated", "smoke"))
        scope = (files.fleet, target, emulated, smoke)
        is_older = pc.is_in(table["name"], pa.array(seen[scope], pa.string()))
        for name, device, dtype, size, failed in _failures_by_benchmark(table.filter(is_older)):
            newest.earlier[scope, name, device].append((files.run, dtype, size, failed))
        records = list(records_of(table.filter(pc.invert(is_older))))
        # A test file has a record only when it fails, so no newer record supersedes that failure.
        kept = (r for r in records if scope not in has_tests or not _is_failed_test(r))
        newest.records += ((files, record) for record in kept)
        seen[scope].update(record.name for record in records)
        if any(map(is_test_suite, pc.unique(table["workload"]).to_pylist())):
            has_tests.add(scope)
    return newest


def newest_imported(groups: Iterable[GroupFiles], warn: Warn) -> list[tuple[GroupFiles, Record]]:
    """Find the newest records of each imported benchmark and metric, across all the imports."""
    found: dict[str, tuple[str, GroupFiles, list[Record]]] = {}
    for files in groups:
        table = stored_table(files, _COLUMNS, warn)
        if not table.num_rows:
            continue
        names = [name for name in (*_IMPORTED_KEY, "predicted_for") if name in table.column_names]
        parts = (table[name].cast(pa.string()) for name in names)
        keys = pc.binary_join_element_wise(*parts, "\0", null_handling="replace")
        last = pa.table({"key": keys, "time": table["time"]}).group_by("key", use_threads=False)
        last = last.aggregate([("time", "max")])
        is_last = pc.equal(table["time"], last["time_max"].take(pc.index_in(keys, last["key"])))
        pairs = zip(
            keys.filter(is_last).to_pylist(), records_of(table.filter(is_last)), strict=True
        )
        for key, record in pairs:
            if key not in found or found[key][0] < record.time:
                found[key] = (record.time, files, [])
            if found[key][0] == record.time:
                found[key][2].append(record)
    return [(files, record) for _, files, records in found.values() for record in records]


def _is_failed_test(record: Record) -> bool:
    return is_test_suite(record.workload) and record.status in FAILURES


def _failures_by_benchmark(
    table: pa.Table,
) -> Iterable[tuple[str, str, str | None, int | None, bool]]:
    table = table.filter(pc.not_equal(table["status"], "skipped"))
    differs = pc.invert(pc.fill_null(table["matches_eager"], True))
    failed = pc.or_(pc.is_in(table["status"], pa.array(FAILURES)), differs)
    keys = ["name", "device", "dtype", "batch_size"]
    grouped = table.select(keys).append_column("failed", failed).group_by(keys, use_threads=False)
    found = grouped.aggregate([("failed", "any")])
    return zip(*(found[name].to_pylist() for name in (*keys, "failed_any")), strict=True)

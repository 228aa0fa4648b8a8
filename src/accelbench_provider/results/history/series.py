"""Builds series from tables of records, without a Python object for each record."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from accelbench_provider.analysis.contrasts import Floats
from accelbench_provider.formats.directions import UNDECLARED, Directions
from accelbench_provider.formats.units import metric_stem
from accelbench_provider.protocol.identity import normalized
from accelbench_provider.protocol.names import is_glob
from accelbench_provider.protocol.records import STEP_TIME, timestamp
from accelbench_provider.results.history.series_key import IDENTITY, KeySpelling, SeriesKey, join
from accelbench_provider.results.judged_metrics import is_judged

# A point's context: the fields that may explain a change. The first group varies by run and the
# second by benchmark. Each is numbered separately, as there are as many combinations as points.
_ENVIRONMENT = ("revision", "commit", "versions", "image", "driver", "environment_hash")
_DEFINITION = ("dataset_version", "definition_hash")
CONTEXT = (*_ENVIRONMENT, *_DEFINITION)
_EXCLUDING = ("emulated", "smoke")
_EXCLUDING_IF_SET = ("predicted_for", "side")
COLUMNS = (
    *(*IDENTITY, *CONTEXT, *_EXCLUDING, *_EXCLUDING_IF_SET),
    *("matches_eager", "disturbed", "time", "value"),
)

_ROWS_AT_ONCE = 200_000
_POINT = np.dtype([("series", "i4"), ("context", "i4", 2), ("time", "i8"), ("value", "f8")])


@dataclass(frozen=True)
class Series:
    """The history of one `SeriesKey`: one point for each time, oldest first.

    Times are milliseconds since 1970.
    """

    key: SeriesKey
    times: NDArray[np.int64]
    values: Floats
    contexts: NDArray[np.int32]
    # For each column of `contexts`, the fields that each of its numbers stands for.
    known_contexts: Sequence[Sequence[dict[str, Any]]]
    # The time of the newest disturbed record. It is not a point, but shows that the series runs.
    last_disturbed: int = 0

    def newest(self, count: int) -> Series:
        times, values = self.times[-count:], self.values[-count:]
        return replace(self, times=times, values=values, contexts=self.contexts[-count:])

    def time(self, index: int) -> str:
        return timestamp(int(self.times[index]) / 1000)

    def context(self, index: int) -> dict[str, str]:
        """Return a point's context, such as its commit and library versions."""
        parts = zip(self.known_contexts, self.contexts[index], strict=True)
        facts = {field: value for known, number in parts for field, value in known[number].items()}
        versions = dict(facts.pop("versions", ()))
        # An import keeps a file's commit among its versions.
        if "commit" in versions:
            facts["commit"] = versions.pop("commit")
        return {f"versions.{library}": version for library, version in versions.items()} | facts


class SeriesBuilder:
    """Collects tables that have a name, metric, time and value, and any other of `COLUMNS`."""

    def __init__(self, metrics: Sequence[str] = (), directions: Directions = UNDECLARED) -> None:
        # `latency_ms` also selects the records that an earlier release stored as `latency`.
        stems = (metric_stem(metric, "s") for metric in metrics if not is_glob(metric))
        self._metrics, self._spellings = metrics, [*metrics, *stems]
        self._directions = directions
        self._keys = _Numbering(IDENTITY)
        self._contexts = [_Numbering(_ENVIRONMENT), _Numbering(_DEFINITION)]
        self._points: list[NDArray[np.void]] = []
        self._disturbed: list[NDArray[np.void]] = []
        self.metrics_seen: set[str] = set()

    def add(self, table: pa.Table, *, is_whole: bool) -> None:
        """Add records. `is_whole` says no later table has these times, so medians are taken now."""
        # In pyarrow 25, `indices_nonzero` of a column with no chunks crashes the process.
        if not table.num_rows:
            return
        if table.num_rows > _ROWS_AT_ONCE:
            for start in range(0, table.num_rows, _ROWS_AT_ONCE):
                self.add(table.slice(start, _ROWS_AT_ONCE), is_whole=False)
            return
        # Copying rows is most of the work, so choose the rows first and filter the table once.
        rows = pc.indices_nonzero(_belongs_in_history(table))
        labels = table.select(["name", "metric"]).take(rows)
        self.metrics_seen.update(pc.unique(labels["metric"]).to_pylist())
        if is_whole:
            rows = pc.filter(rows, self._is_judged(labels))
        table = table.take(rows)
        if not table.num_rows:
            return
        points = np.empty(table.num_rows, _POINT)
        points["series"] = self._keys.of(table)
        points["context"] = np.column_stack([numbering.of(table) for numbering in self._contexts])
        points["time"] = _as_numpy(table["time"].cast(pa.timestamp("ms", "UTC")).cast(pa.int64()))
        points["value"] = _as_numpy(table["value"])
        if "disturbed" in table.column_names and table["disturbed"].null_count < len(table):
            is_clean = _as_numpy(pc.is_null(table["disturbed"]))
            self._disturbed.append(points[~is_clean])
            points = points[is_clean]
        if len(points):
            self._points.append(_medians(points) if is_whole else points)

    def series(self) -> Iterator[Series]:
        """Yield the finished series. This consumes the points, so call it once."""
        if not self._points:
            return
        self._points = [np.concatenate(self._points)]
        points = self._points.pop()
        count = len(self._keys.rows)
        firsts = np.full(count, np.iinfo(np.int64).max)
        lasts = np.full(count, np.iinfo(np.int64).min)
        np.minimum.at(firsts, points["series"], points["time"])
        np.maximum.at(lasts, points["series"], points["time"])
        stored = (SeriesKey(**fields) for fields in self._keys.rows)
        joined = list(join(list(map(KeySpelling, stored, firsts, lasts)), self._directions))
        numbers, factors = np.empty(count, np.int32), np.empty(count)
        for number, one in enumerate(joined):
            for spelling, factor in one.factors.items():
                numbers[spelling], factors[spelling] = number, factor
        points["value"] *= factors[points["series"]]
        points["series"] = numbers[points["series"]]
        points = _medians(points)
        last_disturbed = np.zeros(len(joined), np.int64)
        for part in self._disturbed:
            np.maximum.at(last_disturbed, numbers[part["series"]], part["time"])
        with_step_time = {one.key.name for one in joined if one.key.metric == STEP_TIME}
        known = [numbering.rows for numbering in self._contexts]
        for own in np.split(points, np.flatnonzero(np.diff(points["series"])) + 1):
            key, last = joined[own["series"][0]].key, int(last_disturbed[own["series"][0]])
            if _is_selected(key.metric, key.name in with_step_time, self._metrics, key.unit):
                yield Series(key, own["time"], own["value"], own["context"], known, last)

    def _is_judged(self, table: pa.Table) -> pa.Array:
        def among(has_step_time: bool) -> pa.Array:
            judged = [
                m for m in self.metrics_seen if _is_selected(m, has_step_time, self._spellings)
            ]
            return pc.is_in(table["metric"], pa.array(judged, pa.string()))

        with_step_time = pc.unique(table["name"].filter(pc.equal(table["metric"], STEP_TIME)))
        return pc.if_else(pc.is_in(table["name"], with_step_time), among(True), among(False))


def _is_selected(
    metric: str, has_step_time: bool, patterns: Sequence[str], unit: str = "s"
) -> bool:
    spellings = (metric, metric_stem(metric, unit))
    return any(is_judged(normalized(one), has_step_time, patterns) for one in spellings)


def _as_numpy(column: pa.ChunkedArray) -> NDArray[Any]:
    return np.asarray(column.to_numpy())


def _belongs_in_history(table: pa.Table) -> pa.Array:
    """Select real measurements: not emulated, smoke, predicted, compared or unlike eager's."""
    keep = pc.fill_null(pc.is_finite(table["value"]), False)
    for name in table.column_names:
        if name in _EXCLUDING:
            keep = pc.and_not(keep, pc.fill_null(table[name], False))
        elif name == "matches_eager":
            keep = pc.and_(keep, pc.fill_null(table[name], True))
        elif name in _EXCLUDING_IF_SET:
            keep = pc.and_(keep, pc.is_null(table[name]))
    if "unit" in table.column_names and (pc.min(table["value"]).as_py() or 0) <= 0:
        # Earlier releases stored a time of zero as a measurement.
        is_zero = pc.and_(pc.less_equal(table["value"], 0), pc.equal(table["unit"], "s"))
        may_be_zero = pc.match_substring(table["metric"], "compil", ignore_case=True)
        keep = pc.and_not(keep, pc.fill_null(pc.and_not(is_zero, may_be_zero), False))
    return keep


def _medians(points: NDArray[np.void]) -> NDArray[np.void]:
    """Reduce the points to one median for each series and time, sorted by both."""
    points = points[np.lexsort((points["value"], points["time"], points["series"]))]
    is_new = (np.diff(points["series"]) != 0) | (np.diff(points["time"]) != 0)
    starts = np.flatnonzero(np.concatenate([[True], is_new]))
    if len(starts) == len(points):
        return points
    ends = np.append(starts[1:], len(points))
    middles = points[(starts + ends) // 2]
    middles["value"] = middles["value"] / 2 + points["value"][(starts + ends - 1) // 2] / 2
    return np.asarray(middles)


class _Numbering:
    """Gives a number to each distinct combination of some columns, across many tables."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._by_text: dict[tuple[str, ...], dict[str, int]] = {}
        self._by_row: dict[str, int] = {}
        self.rows: list[dict[str, Any]] = []

    def of(self, table: pa.Table) -> NDArray[np.int32]:
        names = tuple(name for name in self._columns if name in table.column_names)
        if not names:
            return np.full(table.num_rows, self._number({}), np.int32)
        parts = (_as_text(table[name].combine_chunks()) for name in names)
        encoded = pc.binary_join_element_wise(*parts, "\0", null_handling="replace")
        encoded = encoded.dictionary_encode()
        texts, indices = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        # The text of a row depends on its columns, which differ between releases' files.
        known = self._by_text.setdefault(names, {})
        if new := [place for place, text in enumerate(texts) if text not in known]:
            firsts = np.unique(indices, return_index=True)[1][new]
            for place, row in zip(new, table.select(names).take(firsts).to_pylist(), strict=True):
                known[texts[place]] = self._number({k: v for k, v in row.items() if v})
        return np.asarray(np.array([known[text] for text in texts], np.int32)[indices])

    def _number(self, row: dict[str, Any]) -> int:
        number = self._by_row.setdefault(repr(row), len(self.rows))
        if number == len(self.rows):
            self.rows.append(row)
        return number


def _as_text(column: pa.Array) -> pa.Array:
    if not pa.types.is_map(column.type):
        return column.cast(pa.string())
    entries = pc.binary_join_element_wise(column.keys, column.items, "\1", null_handling="replace")
    return pc.binary_join(pa.ListArray.from_arrays(column.offsets, entries), "\2")

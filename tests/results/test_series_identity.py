"""Which records are one series, in files, in imports and in what an earlier release stored."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from accelbench_provider.formats import read_results
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.identity import full_name
from accelbench_provider.results.compare.alignment import align
from accelbench_provider.results.history import sources
from accelbench_provider.results.history.series_key import SeriesKey
from accelbench_provider.results.repository import read_records
from accelbench_provider.results.selection import find_groups
from accelbench_provider.stores import open_store
from tests.support.histories import run


def nights(days, value=1, name="net", **fields):
    return [{"time": f"2026-01-{day:02}", "name": name, "value": value} | fields for day in days]


def of_file(*parts):
    return sources.file_series(json.dumps([row for rows in parts for row in rows]).encode(), "f")


class Results:
    def __init__(self, folder):
        self.file, self.folder = folder / "file.json", folder / "r"

    def add(self, rows, *options):
        self.file.write_text(json.dumps(rows))
        ran = run("import", self.file, "--results", self.folder, *options)
        assert ran.code == 0, ran.err
        return ran.out

    def add_as_released(self, rows, **columns):
        """Store the rows with an earlier release's columns and values, under another hash."""
        before = set(self.folder.glob("runs/imported/*"))
        self.add(rows)
        (folder,) = set(self.folder.glob("runs/imported/*")) - before
        (self.folder / f"imports/{folder.name[-16:]}.json").unlink()
        (folder / "imported/source.json").unlink()
        table = pq.read_table(path := folder / "imported/records.parquet").drop(["disturbed"])
        for name, value in columns.items():
            field = table.schema.field(name)
            column = pa.array([value] * len(table), field.type)
            table = table.set_column(table.column_names.index(name), field, column)
        pq.write_table(table, path)
        folder.rename(folder.with_name(folder.name[:-16] + digest(rows, 16)))

    def groups(self):
        return find_groups(open_store(str(self.folder)))

    def records(self):
        return list(read_records(self.groups(), pytest.fail))

    def series(self, *metrics):
        return sources.stored_series(self.groups(), pytest.fail, metrics)


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path)


def points(series):
    return {one.key.full_name: one.values.tolist() for one in series}


@pytest.mark.parametrize("field", ["model", "mode", "backend", "variant"])
def test_a_label_separates_series_whether_or_not_it_varies_within_a_file(results, field):
    a, b = nights([1, 2], 1, **{field: "a"}), nights([1, 2], 5, **{field: "b"})
    results.add(a)
    results.add(b)
    results.add(nights([3], 1, **{field: "a"}) + nights([3], 5, **{field: "b"}))
    assert points(results.series()) == {f"net[{field}=a]": [1] * 3, f"net[{field}=b]": [5] * 3}


def test_a_files_fleets_are_separate_series():
    series = of_file(nights([1], 1, fleet="a"), nights([1], 5, fleet="b"))
    assert {one.key.fleet: one.values.tolist() for one in series} == {"a": [1], "b": [5]}
    assert SeriesKey(name="net", metric="value").id in series[0].key.ids


def test_where_a_large_file_is_cut_into_parts_changes_no_series(monkeypatch):
    monkeypatch.setattr(sources, "_PART_CHARACTERS", 100)
    rows = (f"2026-01-{d:02},net,{b},{v}\n" for b, v in ("a1", "b5") for d in range(1, 21))
    series = sources.file_series(f"time,name,backend,value\n{''.join(rows)}".encode(), "f")
    assert points(series) == {"net[backend=a]": [1] * 20, "net[backend=b]": [5] * 20}


def test_stored_names_with_and_without_their_backend_join_new_ones(results):
    results.add_as_released(nights([1], backend="a"), name="cafe\u0301[backend=a]")
    results.add_as_released(nights([2], backend="a"), name="cafe\u0301")
    results.add_as_released(nights([2], 5, backend="b"), name="caf\xe9")
    results.add(nights([3], name="caf\xe9", backend="a"))
    assert points(results.series()) == {"caf\xe9[backend=a]": [1] * 3, "caf\xe9[backend=b]": [5]}


def test_a_stored_name_with_some_settings_joins_the_variant_with_all(results):
    results.add_as_released(nights([1], name="net[tokens=8]"))
    results.add(nights([2], variant="dynamic=true,tokens=8") + nights([2], 5, variant="tokens=9"))
    assert points(results.series()) == {"net[dynamic=true,tokens=8]": [1, 1], "net[tokens=9]": [5]}


@pytest.mark.parametrize(
    ("metric", "stored", "value", "better"),
    [("latency_ms", "latency", 0.002, "lower"), ("tok_s", "tok", 2, None)],
)
def test_a_metric_that_was_stored_without_its_suffix_continues(
    results, metric, stored, value, better
):
    results.add_as_released(nights([1], 2, metric=metric), metric=stored, unit="s", better="lower")
    results.add(nights([2], 2, metric=metric))
    (series,) = results.series(metric)
    assert (series.key.metric, series.key.better) == (metric, better)
    assert series.values.tolist() == [value] * 2
    old = {"name": "net", "metric": stored, "unit": "s", "better": "lower", "device": "unknown"}
    assert digest(old | {"fleet": "imported", "target": "imported"}, 20) in series.key.ids


def test_an_unchanged_fleets_series_keeps_its_id():
    name = "torchbench/net[step=native]/eval/eager"
    old = {"name": name, "metric": "peak_memory", "unit": "bytes", "better": "lower"}
    assert SeriesKey(**old, model="net", mode="eval", backend="eager").id == digest(old, 20)


def test_units_are_converted_to_the_newest_and_others_stay_apart():
    (sizes,) = of_file(nights([1], 2000, unit="MB"), nights([2], 2, unit="GB"))
    assert (sizes.key.unit, sizes.values.tolist()) == ("GB", [2, 2])
    assert SeriesKey(name="net", metric="value", unit="MB", better="lower").id in sizes.key.ids
    apart = of_file(nights([1], unit="ms"), nights([2], unit="ops/s"))
    assert [one.key.unit for one in apart] == ["s", "ops/s"]


def test_a_direction_that_is_declared_later_continues_the_series(results):
    results.add_as_released(nights([1], metric="ratio"), better="lower")
    results.add(nights([2], metric="ratio"))
    assert [(s.key.better, len(s.values)) for s in results.series()] == [(None, 2)]
    assert "directions are now updated" in results.add(
        nights([2], metric="ratio"), "--better=higher"
    )
    assert "updated" not in results.add(nights([2], metric="ratio"))
    assert [(s.key.better, len(s.values)) for s in results.series()] == [("higher", 2)]


def test_a_stored_guess_is_unknown_until_the_direction_is_declared(results):
    for name, unit in (("rate", "ops/us"), ("bare", ""), ("time", "ms"), ("p99 latency", "")):
        results.add_as_released(nights([1], name=name, unit=unit), better="lower")
    found = {s.key.name: s.key.better for s in results.series()}
    assert found == {"rate": None, "bare": None, "time": "lower", "p99 latency": "lower"}
    assert "updated" in results.add(nights([1], name="bare"), "--better", "lower")
    assert "already imported" in results.add(nights([1], name="bare"))
    assert {s.key.name: s.key.better for s in results.series()} == found | {"bare": "lower"}


def test_a_halved_rate_in_runs_with_a_stored_guess_is_no_improvement(results):
    for day, value in ((1, 10), (2, 5)):
        results.add_as_released(nights([day], value, metric="its"), better="lower")
    sides = (f"{results.folder}@previous", f"{results.folder}@latest")
    ran = run("compare", *sides, "--rule", "threshold")
    assert (ran.code, "changed" in ran.out) == (1, True)


def test_an_undated_file_that_an_earlier_release_imported_does_not_count_twice(results):
    rows = [{"name": "net", "backend": "a", "metric": "load_ms", "value": 2}]
    results.add_as_released(rows, name="net[backend=a]", metric="load")
    os.utime(results.file, (0, 86400))
    assert "already imported" in run("import", results.file, "--results", results.folder).out
    for change in ({"value": 3}, {"backend": "b"}, {"name": "other"}, {"value": "failed"}):
        assert "already" not in results.add([rows[0] | change])
    assert len(results.records()) == 5


def test_disturbed_records_and_stored_zero_times_are_no_points(results):
    results.add_as_released(nights([1], unit="s"), value=0.0)
    results.add(nights([2], unit="s") + nights([3], 9, unit="s", disturbed="a busy neighbour"))
    results.add(nights([4], name="never clean", disturbed="steal"))
    (series,) = results.series()
    assert (series.values.tolist(), series.last_disturbed) == ([1], series.times[0] + 86_400_000)


@pytest.mark.parametrize("format", ["csv", "jsonl", "pytorch-v3"])
def test_an_export_keeps_a_disturbance_and_an_unknown_direction(results, format):
    results.add(nights([1], metric="tok_s", backend="a", disturbed="steal"))
    (found,) = read_results(run("results", results.folder, "--format", format).out.encode(), "f")
    assert (full_name(found), found.better, found.disturbed) == ("net[backend=a]", None, "steal")


def test_the_sides_of_a_comparison_get_the_contenders_spelling():
    base = "name,metric,unit,value\ncafe\u0301,size,MB,2000\nb,load,s,1\nc,x,ms,1\n"
    contender = "name,metric,unit,value\ncaf\xe9,size,GB,3\nb,load_ms,,2000\nc,x,MB,1\n"
    aligned, _ = align(*(read_results(text.encode(), "f") for text in (base, contender)))
    assert [(m.name, m.metric, m.unit, m.value) for m in aligned] == [
        ("caf\xe9", "size", "GB", 2),
        ("b", "load_ms", "s", 1),
        ("c", "x", "s", 0.001),
    ]

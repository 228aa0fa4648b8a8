import csv
import io
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from accelbench_provider.cli.app import main
from accelbench_provider.cli.importing import import_path
from accelbench_provider.formats import MAX_BYTES
from accelbench_provider.results.repository import read_records
from accelbench_provider.results.selection import find_groups
from accelbench_provider.results.storage.compaction import read_outcomes
from accelbench_provider.results.storage.parquet import SCHEMA
from accelbench_provider.stores import open_store
from accelbench_provider.testing import Cloud
from tests.support.cloud import access_to
from tests.support.command import accelbench as real_command
from tests.support.outcomes import write_outcome
from tests.support.runs import planned, quick

HISTORY = "time,name,unit,value\n2026-01-13,load,ms,1.5\n2026-01-14,load,ms,err\n"
UNDATED = json.dumps([{"name": "caf\xe9", "unit": "ms", "value": 2, "range": "1", "extra": "x"}])
TORCHBENCH = json.dumps({"name": "bench", "environ": {}, "metrics": {"a_latency": 5}})


@pytest.fixture
def accelbench(tmp_path, monkeypatch, capsys):
    """The command, in this process."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["accelbench", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    def add(name, text, *options, encoding="utf-8", to="r"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return run("import", name, "--results", to, *options)

    def records(*options, at="r"):
        lines = run("results", at, "--format", "jsonl", *options).out.splitlines()
        return list(map(json.loads, lines))

    run.add, run.records = add, records
    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_installed_command_imports_a_file_as_a_run(tmp_path, accelbench):
    (tmp_path / "h.csv").write_text(HISTORY)
    done = real_command("import", "h.csv", "--results", "r", cwd=tmp_path)
    # Stored runs are named by their contents. If this changes, old files import again.
    run = "20260114-000000-bce8ac014a1c0bf0"
    assert done.stdout == f"h.csv: 2 records (csv, 1 failed) imported as run {run}\n"
    accelbench.add("other.json", UNDATED)
    assert [
        (r["time"][:10], r["status"], r["value"]) for r in accelbench.records("--run", run)
    ] == [
        ("2026-01-13", "ok", 0.0015),
        ("2026-01-14", "failed", None),
    ]


@pytest.mark.parametrize(
    ("first", "again"),
    [
        (
            HISTORY,
            "Loads\r\nVALUE;Name;Unit;Date\r\n1,5;load;ms;13.01.2026\r\nerr;load;ms;14.01.2026",
        ),
        (UNDATED, json.dumps(json.loads(UNDATED), indent=2, sort_keys=True, ensure_ascii=False)),
        (TORCHBENCH, TORCHBENCH),
    ],
    ids=["csv", "undated", "torchbench"],
)
def test_the_same_results_saved_another_way_change_nothing(tmp_path, accelbench, first, again):
    accelbench.add("metrics-20260101000000.json", first)
    before = contents(tmp_path / "r")
    (tmp_path / "copy").write_text(again, "utf-16")
    os.utime(tmp_path / "copy", (1e9, 1e9))
    done = accelbench("import", "copy", "metrics-20260101000000.json", "--results", "r")
    assert (done.code, done.out.count("already imported")) == (0, 2)
    assert contents(tmp_path / "r") == before


def test_equal_results_of_different_nights_are_different_runs(accelbench):
    accelbench.add("metrics-20260101000000.json", TORCHBENCH)
    accelbench.add("metrics-20260102000000.json", TORCHBENCH)
    accelbench.add("third.json", TORCHBENCH, "--time", "3 Jan 2026")
    assert [r["time"][:10] for r in accelbench.records()] == [f"2026-01-0{n}" for n in (1, 2, 3)]


def test_copies_that_are_imported_at_the_same_moment_make_one_run(tmp_path):
    store, paths = open_store(str(tmp_path / "r")), [tmp_path / f"{n}.json" for n in range(6)]
    for number, path in enumerate(paths):
        path.write_text(UNDATED)
        os.utime(path, (1e9 + number, 1e9 + number))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda path: import_path(store, path, {}, None), paths))
    assert len(list(read_records(find_groups(store), pytest.fail))) == 1


def test_nothing_of_a_refused_file_is_stored_and_the_others_still_are(tmp_path, accelbench):
    done = accelbench.add("cut.csv", HISTORY[:-9])
    assert (done.code, done.out, done.err[:10]) == (2, "", "cut.csv:3:")
    assert not (tmp_path / "r").exists()
    with (tmp_path / "huge.json").open("wb") as huge:
        huge.truncate(MAX_BYTES + 1)
    done = accelbench.add("good.csv", HISTORY, "cut.csv", "huge.json", "absent", ".")
    assert (done.code, len(done.err.splitlines()), len(accelbench.records())) == (2, 4, 2)
    assert "512 MiB" in done.err


def test_options_fill_in_only_what_a_file_leaves_out(accelbench):
    text = "name,value,target,device,predicted_for\na,1,rig,Tesla T4,A100\nb,2,,,\nc,3,,cpu,\n"
    accelbench.add("p.csv", text, "--target", "desk", "--device", "H100", "--predicted-for", "L4")
    fields = ("target", "device", "device_name", "predicted_for")
    assert [[record[field] for field in fields] for record in accelbench.records()] == [
        ["rig", "cuda", "Tesla T4", "A100"],
        ["desk", "cuda", "H100", "L4"],
        ["desk", "cpu", None, "L4"],
    ]
    assert [record["name"] for record in accelbench.records("--targets", "rig")] == ["a"]


def test_a_bucket_holds_an_import_as_any_compacted_group(tmp_path):
    (tmp_path / "h.csv").write_text(HISTORY)
    with Cloud(tmp_path / "cloud") as cloud:
        cloud.add_bucket("bucket", tmp_path / "bucket")
        store = open_store("gs://bucket/prefix", {"gs": access_to(cloud).storage_client})
        said = [import_path(store, tmp_path / "h.csv", {}, None) for _ in range(2)]
        (group,) = find_groups(store)
        (compacted,) = read_outcomes(group, pytest.fail).values()
        assert list(compacted) == list(read_records([group], pytest.fail))
        assert pq.read_schema(io.BytesIO(group.read("records.parquet"))).equals(SCHEMA)
    assert (len(compacted), "already imported" in said[1]) == (2, True)


def test_logs_pass_over_imported_runs_and_a_damaged_one_is_named(tmp_path, accelbench):
    accelbench.add("h.csv", HISTORY)
    assert "has no logs" in accelbench("logs", "r").err
    files = planned(tmp_path / "r", quick("mlp"))
    write_outcome(files, files.plan().experiments()[0])
    assert "mlp/eval/eager" in accelbench("logs", "r", "--experiment", "mlp").out
    (stored,) = (tmp_path / "r").rglob("records.parquet")
    stored.write_bytes(stored.read_bytes()[:-20])
    done = accelbench("results", "r", "--run", "all")
    assert (done.code, "damaged" in done.err, "mlp/eval/eager" in done.out) == (2, True, True)


RICH = [
    {"name": "=cmd|' /C calc'!A0", "metric": "@m", "unit": "MB", "value": -1, "status": "ok"},
    {"name": "net/train/xla", "model": "net", "mode": "train", "backend": "xla", "dtype": "float16"}
    | {"metric": "step_time", "value": 3, "samples": [1, 2, 9], "batch_size": 4, "process": 2}
    | {"device": "tpu", "device_name": "TPU v4", "emulated": True, "matches_eager": False}
    | {"predicted_for": "L4", "details": {"a": "b"}, "commit": "abc", "packed": True},
    {"name": "+slow", "unit": "s", "value": None, "status": "timeout", "error": '-1\n"2"'},
]


@pytest.mark.parametrize("kind", ["pytorch-v3", "jsonl", "csv"])
def test_an_export_imports_as_the_same_records(accelbench, kind):
    accelbench.add("rich.json", json.dumps(RICH))
    assert accelbench.add("out", accelbench("results", "r", "--format", kind).out, to="s").code == 0
    before, after = ([r | {"run": ""} for r in accelbench.records(at=at)] for at in "rs")
    assert (len(after), after) == (3, before)


def test_pytorch_v3_has_the_fields_that_pytorchs_own_tools_read(accelbench):
    accelbench.add("rich.json", json.dumps(RICH), "--time", "2026-01-01")
    _, row, failed = json.loads(accelbench("results", "r", "--format", "pytorch-v3").out)
    assert (row["timestamp"], row["benchmark"]["mode"]) == (1767225600, "training")
    assert (row["model"]["name"], row["model"]["backend"]) == ("net", "xla")
    assert (row["metric"]["benchmark_values"], failed["metric"]["benchmark_values"]) == (
        [1, 2, 9],
        [],
    )
    assert row["benchmark"]["extra_info"]["device"] == "tpu"


def test_no_imported_text_is_exported_as_a_formula(accelbench):
    accelbench.add("rich.json", json.dumps(RICH))
    rows = csv.reader(io.StringIO(accelbench("results", "r", "--format", "csv").out))
    marked = [cell for row in rows for cell in row if cell.startswith(("=", "+", "-", "@"))]
    assert marked == ["-1.0"]

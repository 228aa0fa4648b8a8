"""Results that would mislead: merged under one name, inflated, or empty."""

import io

import pytest
from rich.console import Console

from accelbench_provider import Command
from accelbench_provider.cli.importing import import_path
from accelbench_provider.formats import read_file, read_results
from accelbench_provider.protocol.identity import full_name
from accelbench_provider.protocol.programs import Pattern
from accelbench_provider.protocol.records import Record
from accelbench_provider.reporting.terminal import tables
from accelbench_provider.results.importing.dates import read_times
from accelbench_provider.runner.workloads.programs.files import WatchedFiles, measurements_in
from accelbench_provider.runner.workloads.programs.patterns import PatternReader
from accelbench_provider.stores import open_store
from tests.runner.workloads.programs.helpers import ran


def shown(text):
    records, defaults = [], {"time": "2026", "device": "cpu", "unit": "", "better": None}
    for m in read_file(text.encode(), "file", read_times).measurements():
        given = {key: value for key, value in vars(m).items() if value and key != "commit"}
        usual = dict.fromkeys(("run", "fleet", "target", "workload"), "imported")
        records.append(Record(**usual | defaults | given))
    console = Console(file=io.StringIO(), width=200)
    for table in tables(records):
        console.print(table)
    return " ".join(console.file.getvalue().split())


def test_backends_and_units_under_one_name_are_different_benchmarks():
    text = "name,unit,value,backend\nr,ms,40,eager\nr,ms,10,xla\nq,ms,1,\nq,MB,9,\n"
    assert [(full_name(m), m.unit) for m in read_results(text.encode(), "file")] == [
        *(("r[backend=eager]", "s"), ("r[backend=xla]", "s"), ("q", "s"), ("q", "MB"))
    ]


@pytest.mark.parametrize(
    "text",
    [
        "name,tokens,host,value\nr,1,a,4\nr,2,a,100\nq,1,a,1\n",
        '[{"name": "r", "tokens": 1, "value": 4}, {"name": "r", "tokens": 2, "value": 100}]',
    ],
)
def test_repeats_that_differ_in_an_unread_column_are_pointed_out(text):
    assert shown(text).count("rows that differ") == 1
    assert "r: rows that differ in tokens are taken as repeats" in shown(text)


def test_a_history_shows_its_latest_night_and_says_so():
    nights = [("15", 70), ("15", 90), ("13", 1), ("14", 2), ("14", 3), ("14", 4)]
    text = shown("time,name,unit,value\n" + "".join(f"2026-01-{d},r,ms,{v}\n" for d, v in nights))
    assert "r value 80.0 ms" in text
    assert "r: the latest of 3 results, from 2026-01-15" in text


def test_two_kinds_of_gpu_in_one_file_have_their_own_figures():
    text = shown("name,unit,value,device\nr,ms,40,Tesla T4\nr,ms,10,A100\nr,ms,400,cpu\n")
    assert "400 ms 40.0 ms 10.00x" in text
    assert "400 ms 10.0 ms 40.00x" in text


def test_rows_of_one_name_show_their_dtype_and_batch():
    text = shown("name,value,dtype,batch_size\nr,5,float32,1\nr,50,float16,64\n")
    assert "r (float16, batch 64) value 50" in text


def test_a_programs_files_are_told_apart_by_backend_and_otherwise_merged_with_a_note(tmp_path):
    results = WatchedFiles(["*.csv"], tmp_path, {"output": tmp_path})
    for backend, value in (("eager", 10), ("xla", 2)):
        rows = f"name,value,backend\nm,{value},{backend}\nload,{value},\n"
        (tmp_path / f"{backend}.csv").write_text(rows)
    assert {full_name(m): (m.value, m.details) for m in measurements_in(results)} == {
        "m[backend=eager]": (10, {}),
        "m[backend=xla]": (2, {}),
        "load": (6, {"repeats_differ_in": "their file"}),
    }


def test_a_negative_time_in_the_output_is_no_measurement():
    listener = PatternReader([Pattern("took_ms", r"took (\S+)"), Pattern("reward", r"took (\S+)")])
    listener.add(b"took 5\ntook 3 took -1\nbye")
    assert [(m.status, m.value) for m in listener.measurements("x")] == [
        ("failed", None),
        ("ok", -1),
    ]


def test_import_names_the_unread_column_in_which_repeats_differ(tmp_path):
    (file := tmp_path / "sweep.csv").write_text("name,tokens,value\nr,1,4\nr,2,100\n")
    said = import_path(open_store(str(tmp_path / "results")), file, {}, None)
    assert "rows that differ in tokens are taken as repeats" in said


def test_a_wall_time_spent_waiting_for_output_to_be_read_says_so(tmp_path):
    flood = "yes | head -c 2000000; echo loss 2"
    loud = Command(["sh", "-c", flood], name="loud", metrics={"loss": r"loss (\d)"})
    run = ran(tmp_path, loud, Command(["echo", "quiet"]))
    assert ["held_up_by_output" in r.details for r in run.all("wall_time")] == [True, False]
    assert run.only("loss").value == 2


def test_an_empty_value_in_a_commands_results_is_a_failure_and_a_skip_is_not(tmp_path):
    rows = r"printf 'name,value\nloss,\nlarge,skipped\n' > r.csv"
    run = ran(tmp_path, Command(["sh", "-c", rows], name="job", results="r.csv"))
    assert {r.name: r.status for r in run.all("value")} == {
        "job/loss": "failed",
        "job/large": "skipped",
    }


def test_a_missing_workdir_is_named_as_the_cause(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "file").touch()
    run = ran(tmp_path, Command(["true"], source=str(tmp_path / "code"), workdir="nowhere"))
    assert run.only().error.endswith("nowhere: there is no such folder. Check `workdir`.")


def test_a_fleet_declares_the_directions_that_a_result_file_does_not(tmp_path):
    script = r"printf 'name,metric,value\na,tok_s,9\na,drift,2\na,other,1\n' > out.csv"
    better = {"tok_*": "higher", "drift": "lower"}
    run = ran(tmp_path, Command(["sh", "-c", script], name="c", results="out.csv", better=better))
    found = {record.metric: record.better for record in run.records if record.name == "c/a"}
    assert found == {"tok_s": "higher", "drift": "lower", "other": None}

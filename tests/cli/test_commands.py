import csv
import io
import json

import pytest

from tests.support.command import accelbench, local, write_fleet
from tests.support.needs import ROOT, shared_file
from tests.support.outcomes import write_outcome
from tests.support.runs import planned, quick

REQUIRED = "run time target device emulated name model mode backend variant dtype batch_size"
REQUIRED += " process attempt status metric unit better value samples"


def test_init_writes_a_fleet_that_validates_and_plans_with_no_airflow_home(tmp_path):
    variables = {"cwd": tmp_path, "HOME": str(tmp_path), "AIRFLOW_HOME": str(tmp_path / "airflow")}
    assert accelbench("init", **variables).returncode == 0
    assert "is valid" in accelbench("validate", "fleet.yaml", **variables).stdout
    assert "local-cpu: 4 experiments" in accelbench("plan", "fleet.yaml", **variables).stdout
    assert {path.name for path in tmp_path.iterdir()} == {"fleet.yaml", "accelbench.schema.json"}


def test_init_never_overwrites(tmp_path):
    (tmp_path / "fleet.yaml").write_text("mine")
    assert accelbench("init", cwd=tmp_path).returncode == 2
    assert (tmp_path / "fleet.yaml").read_text() == "mine"


def test_plan_shows_the_most_that_a_run_can_cost():
    shown = accelbench("plan", shared_file("examples/cloud.yaml"), "--targets", "h100*").stdout
    # $88.48 an hour, for 2h of queue, 30m of boot, 2h of measuring and margins of 20m.
    assert "at most $427.65" in shown
    assert "The most that a run can cost: $427.65. Replacements spend from" in shown
    assert "tpu-v4-8: skipped" in shown


@pytest.mark.parametrize(("line", "most"), [("", "$823.97"), ("max_cost: none\n", "$4,943.8")])
def test_the_fleet_guides_example_costs_one_machine_for_each_target_unless_that_is_lifted(
    tmp_path, line, most
):
    fleet = (ROOT / "docs/fleets.md").read_text().split("```yaml\n")[1].split("```")[0]
    (tmp_path / "fleet.yaml").write_text(line + fleet)
    shown = accelbench("plan", tmp_path / "fleet.yaml").stdout
    assert f"The most that a run can cost: {most}" in shown


@pytest.mark.parametrize(
    ("arguments", "target", "said"),
    [
        (["--results", "out", "--models", "mpl"], {}, "Did you mean 'mlp'?"),
        (["--results", "out", "--targets", "cpu-local*"], {}, "no target matches"),
        (["--results", "out", "--param", "batchsize=2"], {}, "Did you mean 'batch_size'?"),
        (["--results", "out", "--release", "2.1"], {}, "release 2.1 was asked for"),
        (["--results", "out"], {"python": "/nowhere/python"}, "cannot run /nowhere/python"),
        (["--results", "fleet.yaml/out"], {}, "cannot write results to"),
        (["--results", "out", "--targets="], {}, "--targets names nothing"),
        (["--results", "out"], {"python_path": "nowhere"}, "python_path: there is no"),
        ([], {}, "Pass --results"),
    ],
)
def test_bad_input_exits_2_before_anything_starts(tmp_path, arguments, target, said):
    fleet = write_fleet(tmp_path, [local(**target)], models="mlp")
    result = accelbench("run", fleet, *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert said in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["fleet.yaml"]


def test_a_model_function_whose_module_is_missing_is_found_before_anything_starts(tmp_path):
    result = accelbench("run", write_fleet(tmp_path, models="zooo:tiny"), "--results", tmp_path)
    assert result.returncode == 2
    assert "there is no module zooo" in result.stderr


def test_an_unwritable_location_in_the_file_is_named_with_its_line(tmp_path):
    fleet = write_fleet(tmp_path, fleet={"results": "fleet.yaml/out"}, models="mlp")
    line = fleet.read_text().splitlines().index(' "results": "fleet.yaml/out"') + 1
    assert accelbench("run", fleet).stderr.startswith(f"{fleet}:{line}: cannot write")


@pytest.fixture
def results(tmp_path):
    for day in (1, 2):
        files = planned(tmp_path, quick("mlp", "gpt2"), day=day)
        fine, broken = files.plan().experiments()
        write_outcome(files, fine, matches_eager=False, background_load=1.5)
        write_outcome(files, broken, "failed", error='=HYPERLINK("x") [/bold] \x1b[2J')
    return tmp_path


def test_jsonl_has_every_promised_field_and_null_for_a_missing_value(results):
    lines = accelbench("results", results, "--format", "jsonl").stdout.splitlines()
    records = [json.loads(line) for line in lines]
    assert len(records) == 4
    assert set(REQUIRED.split()) <= set(records[0])
    assert {(r["status"], r["value"]) for r in records} == {("ok", 0.25), ("failed", None)}


def test_csv_cannot_run_as_a_formula(results):
    text = accelbench("results", results, "--run", "latest", "--format", "csv").stdout
    rows = {row["status"]: row for row in csv.DictReader(io.StringIO(text))}
    assert rows["failed"]["error"].startswith("'=HYPERLINK")
    assert (rows["failed"]["value"], rows["ok"]["value"]) == ("", "0.25")
    assert rows["ok"]["run"].startswith("20260102")


def test_the_table_marks_numbers_that_should_not_be_trusted(results):
    shown = accelbench("results", results).stdout
    for text in ("250 ms", "mismatch", "1.5 cores busy", "[/bold]"):
        assert text in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize("command", ["results", "logs"])
def test_an_unknown_run_or_an_empty_location_is_bad_input(results, command):
    unknown = accelbench(command, results, "--run", "lastest")
    empty = accelbench(command, results / "nowhere")
    assert (unknown.returncode, empty.returncode) == (2, 2)
    assert "Did you mean 'latest'?" in unknown.stderr
    assert "holds no runs" in empty.stderr

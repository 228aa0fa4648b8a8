"""Every example in the manual works."""

import inspect
import json
import runpy
import subprocess
import sys

import pytest
import yaml

from accelbench_provider.builders import build_dag
from accelbench_provider.formats import read_results
from accelbench_provider.spec.fleet import load_fleet
from tests.docs.pages import examples
from tests.support.needs import ROOT

# A YAML example may leave out these top-level keys, and nothing else is filled in.
OMITTED_KEYS = {
    "name": "example",
    "results": "results",
    "workload": {"models": "mlp"},
    "targets": [{"local": "cpu"}],
}
# test_pages.py checks the commands in `sh`, and the BigQuery sink's tests run the `sql`.
# `text` is output or a diagram.
LANGUAGES = {"yaml", "python", "diff", "json", "csv", "sh", "sql", "text"}


def first_example(language, page):
    return examples(language, [ROOT / page])[0].text


def test_every_code_block_is_in_a_language_that_is_checked():
    assert [str(example) for example in examples() if example.language not in LANGUAGES] == []
    assert {example.language for example in examples()} == LANGUAGES


@pytest.mark.parametrize("example", examples("yaml"), ids=str)
def test_a_fleet_loads_and_builds_its_dag(example, tmp_path):
    given = {key.replace("workloads", "workload") for key in yaml.safe_load(example.text)}
    added = [f"{key}: {json.dumps(v)}\n" for key, v in OMITTED_KEYS.items() if key not in given]
    path = tmp_path / "fleet.yaml"
    path.write_text(example.text + "".join(added))

    fleet = load_fleet(path)
    tasks = build_dag(fleet).task_ids

    assert {f"{target.label}.teardown" for target in fleet.targets} <= set(tasks)


@pytest.mark.parametrize("example", examples("python"), ids=str)
def test_a_python_example_and_its_functions_run(example, tmp_path, monkeypatch):
    """It runs in a project that holds the first fleet and the first DAG file of the guides."""
    dags = tmp_path / "dags"
    dags.mkdir()
    (dags / "nightly.yaml").write_text(first_example("yaml", "docs/fleets.md"))
    (dags / "nightly.py").write_text(first_example("python", "docs/airflow.md"))
    (tmp_path / "nightly.yaml").symlink_to(dags / "nightly.yaml")
    (tmp_path / "example.py").write_text(example.text)
    monkeypatch.chdir(tmp_path)

    defined = runpy.run_path(str(tmp_path / "example.py"), run_name="example")

    for value in defined.values():
        if inspect.isfunction(value) and value.__module__ == "example":
            value()


@pytest.mark.parametrize("example", examples("diff"), ids=str)
def test_the_python_that_a_diff_adds_runs(example):
    added = [line[1:] for line in example.text.splitlines() if line.startswith("+")]
    assert added
    exec("\n".join(added), {})


@pytest.mark.parametrize("example", examples("json"), ids=str)
def test_a_json_example_is_an_object(example):
    assert isinstance(json.loads(example.text), dict)


@pytest.mark.parametrize("example", examples("csv"), ids=str)
def test_a_csv_example_gives_one_result_for_each_row(example):
    results = read_results(example.text.encode(), "example.csv")
    assert len(results) == len(example.text.splitlines()) - 1


@pytest.mark.slow
def test_mypy_with_no_plugin_accepts_every_python_example(tmp_path):
    files = []
    for example in examples("python"):
        page = "_".join(example.page.relative_to(ROOT).with_suffix("").parts)
        files.append(tmp_path / f"{page}_line_{example.line}.py".replace("-", "_"))
        files[-1].write_text(example.text)
    # The project's own configuration would load pydantic's plugin.
    (tmp_path / "mypy.ini").write_text("[mypy]\ncheck_untyped_defs = true\n")

    command = [sys.executable, "-m", "mypy", "--config-file=mypy.ini", *files]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert checked.returncode == 0, checked.stdout + checked.stderr

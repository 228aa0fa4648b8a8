"""Output that cannot be written is exit 2 with one line, whatever the command found."""

import contextlib
import json
import os
import resource
import subprocess

import pytest

from tests.reporting.fleet import step, store_group
from tests.support.command import COMMAND, write_fleet
from tests.support.histories import run, write_csv

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder whose results have a regression, so that a verdict exits 1 if it can be printed."""
    folder, path = tmp_path_factory.mktemp("output"), "artifacts/a.a1.boot.1/trace"
    for night in range(16):
        measured = step("a", 1.0 if night < 10 else 2.0, artifacts={"trace": path})
        store_group(folder / "r", night, "gpu", measured).create(path, bytes(5000))
    write_fleet(folder, models="mlp")
    return folder


def command(folder, arguments, *, limit=None, closing=(), **streams):
    def prepare():
        if limit is not None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        for descriptor in closing:
            os.close(descriptor)

    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    variables = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(
        [COMMAND, *arguments.split()],
        cwd=folder,
        env=variables,
        text=True,
        preexec_fn=prepare,
        **options,
    )


@contextlib.contextmanager
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as stream:
        yield stream


def assert_one_line(done, cause):
    assert done.returncode == 2, done.stderr
    (line,) = done.stderr.splitlines()
    assert "cannot write" in line
    assert cause in line


# One for each way of printing: click, rich's help, a rich table, csv and print.
@pytest.mark.parametrize(
    "arguments", ["--version", "--help", "costs r", "results r --format csv", "regressions r"]
)
def test_a_closed_pipe_is_not_a_regression(folder, arguments):
    with closed_pipe() as pipe:
        assert_one_line(command(folder, arguments, stdout=pipe), "Broken pipe")


@pytest.mark.parametrize("arguments", ["plan fleet.yaml", "compare r@previous r@latest"])
def test_a_full_disk_is_not_a_regression(folder, arguments):
    with open("/dev/full", "w") as full:
        assert_one_line(command(folder, arguments, stdout=full), "No space left")


def test_output_that_only_partly_fits_is_reported_as_incomplete(folder, tmp_path):
    with (tmp_path / "out").open("w") as file:
        done = command(folder, "regressions r", stdout=file, limit=20)
    # The limit on a file's size stops the index from being written too.
    index, output = done.stderr.splitlines()
    assert done.returncode == 2
    assert "/index/" in index
    assert "cannot write to standard output: File too large" in output


def test_a_standard_output_that_is_closed_is_named(folder):
    assert_one_line(command(folder, "validate fleet.yaml", closing=[1]), "Bad file descriptor")


@pytest.mark.parametrize(("arguments", "code"), [("regressions r", 1), ("regressions", 2)])
def test_losing_standard_error_changes_no_exit_code(folder, arguments, code):
    with closed_pipe() as pipe:
        assert command(folder, arguments, stderr=pipe).returncode == code


def test_a_command_finishes_its_work_even_if_its_output_is_closed(tmp_path):
    for name in "ab":
        write_csv(tmp_path / name, **{name: [1.0]})
    with closed_pipe() as pipe:
        assert_one_line(command(tmp_path, "import a b --results r", stdout=pipe), "Broken pipe")
    assert len(list(tmp_path.rglob("records.parquet"))) == 2


def test_a_run_whose_report_cannot_be_published_keeps_its_records_and_exits_2(tmp_path):
    fleet = {"name": "f", "results": "r", "report": {"publish": "/dev/full/site"}}
    fleet |= {"workload": {"kind": "command", "command": "true"}, "targets": [{"local": "cpu"}]}
    (tmp_path / "fleet.yaml").write_text(json.dumps(fleet))
    done = command(tmp_path, "run fleet.yaml")
    assert done.returncode == 2, done.stderr
    assert "cannot write /dev/full/site" in done.stderr.splitlines()[-1]
    assert "wall_time" in run("results", tmp_path / "r", "--format", "jsonl").out


WRITERS = ["init {to}/fleet.yaml", "artifacts {r} -o {to}", "report {r} -o {to}"]


@pytest.mark.parametrize("arguments", WRITERS[:2])
def test_a_file_that_does_not_fit_leaves_no_partial_file(folder, tmp_path, arguments):
    done = command(folder, arguments.format(r="r", to=tmp_path), limit=100)
    assert_one_line(done, "too large")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    "to", ["file/below", "/dev/full", "/proc/self/new", "x" * 300], ids=lambda to: to[:14]
)
@pytest.mark.parametrize(
    "arguments", [*WRITERS, "import h.csv --results {to}", "run {fleet} --results {to}"]
)
def test_a_destination_that_cannot_be_made_is_one_line(
    folder, tmp_path, monkeypatch, arguments, to
):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "h.csv", load=[1.0])
    (tmp_path / "file").touch()
    ran = run(*arguments.format(r=folder / "r", fleet=folder / "fleet.yaml", to=to).split())
    assert (ran.code, ran.out) == (2, "")
    (line,) = ran.err.splitlines()
    assert to.rpartition("/")[2] in line

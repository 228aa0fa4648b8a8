"""Each collected test gets a record, whatever its suite's settings and its neighbours do."""

import pytest

from accelbench_provider import Pytest
from tests.runner.workloads.programs.helpers import ran, write

pytestmark = pytest.mark.slow

# Other packages' plugins would take longer to load than these suites to run.
QUICK = {"env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}}
HOSTILE = (
    "-p xdist.plugin -n 2 -x --maxfail=1 --lf --sw --pdb --collect-only --strict-markers -W error "
    "--benchmark-skip --benchmark-disable --benchmark-json=no/such.json --benchmark-compare "
    "--benchmark-compare-fail=min:1% -p no:benchmark -m 'not slow' more"
)
HEAD = "import ctypes, os, pytest, time\ndef timed(benchmark): benchmark.pedantic(int, rounds=2)\n"
FATAL = {
    "exit": ("os._exit(0)", "failed", "exited with status 0 before finishing"),
    "segfault": ("ctypes.string_at(0)", "failed", "Segmentation fault"),
    "pytest_exit": ("pytest.exit('no data', 0)", "failed", "stopped by pytest.exit: no data"),
    "interrupt": ("raise KeyboardInterrupt", "failed", "stopped by KeyboardInterrupt"),
}


def outcomes(run):
    return {r.name.rpartition("::")[2]: r.status for r in run.records}


def test_a_suites_addopts_cost_no_test_its_record(tmp_path):
    tests = """
@pytest.fixture
def broken(): raise OSError("no data")
@pytest.fixture
def leaky():
    yield
    raise OSError("not closed")
def test_setup(benchmark, broken): timed(benchmark)
def test_teardown(benchmark, leaky): timed(benchmark)
def test_missing(benchmark, nothing): timed(benchmark)
@pytest.mark.xfail
def test_xfail(benchmark): timed(benchmark); assert False
@pytest.mark.slow
def test_deselected(benchmark): timed(benchmark)
def test_plain(): raise SystemExit
class TestBroken:
    @pytest.mark.parametrize("absent", [1])
    def test_a(self, benchmark): pass
def test_last(benchmark): timed(benchmark)
"""
    files = {
        "pytest.ini": f"[pytest]\nmarkers = slow\naddopts = {HOSTILE}\n",
        "test_a.py": HEAD + tests,
        "more/test_b.py": HEAD + "def test_more(benchmark): timed(benchmark)",
    }
    run = ran(write(tmp_path, files), Pytest("test_a.py", **QUICK))
    assert len(run.records) == 9
    assert outcomes(run) == {
        **dict.fromkeys(["test_setup", "test_teardown", "test_missing", "TestBroken"], "failed"),
        **dict.fromkeys(["test_xfail", "test_deselected", "test_plain"], "skipped"),
        **dict.fromkeys(["test_last", "test_more"], "ok"),
    }
    assert "test_a.py::test_missing: failed: fixture 'nothing' not found" in run.problems


def test_a_test_that_ends_its_process_costs_no_other_its_result(tmp_path):
    tests = "def test_first(benchmark): timed(benchmark)\n"
    for name, (code, _, _) in FATAL.items():
        tests += f"def test_{name}(benchmark): timed(benchmark); {code}\n"
    tests += "def test_unused(benchmark): pass\ndef test_last(benchmark): timed(benchmark)\n"
    tests += "def test_unwanted(benchmark): timed(benchmark)\n"
    suite = Pytest(options="-k 'not unwanted'", quarantine="*_segfault", **QUICK)
    run = ran(write(tmp_path, {"test_a.py": HEAD + tests}), suite)
    records = {record.name.removeprefix("test_a.py::test_"): record for record in run.records}
    assert len(run.records) == len(FATAL) + 3
    assert [len(records[name].samples) for name in ("first", "last")] == [2, 2]
    assert records["unused"].status == "skipped"
    for name, (_, status, cause) in FATAL.items():
        assert (records[name].status, records[name].value) == (status, None)
        assert cause in records[name].error
    assert len(run.problems) == len(FATAL) - 1


def test_a_file_or_folder_that_is_not_collected_has_a_record_and_costs_no_other(tmp_path):
    files = {
        "bench/test_aborts.py": "import os; os.abort()",
        "bench/test_optional.py": "import pytest; pytest.importorskip('not_installed')",
        "bench/gpu/conftest.py": "import pytest; pytest.importorskip('not_installed')",
        "bench/gpu/test_gpu.py": "def test_gpu(benchmark): pass",
        "bench/test_sound.py": HEAD + "def test_sound(benchmark): timed(benchmark)",
    }
    run = ran(write(tmp_path, files), Pytest("bench", **QUICK))
    assert outcomes(run) == {
        "bench/test_aborts.py": "failed",
        "bench/test_optional.py": "skipped",
        "bench/gpu": "skipped",
        "test_sound": "ok",
    }


def test_the_tests_after_one_that_hangs_are_still_measured(tmp_path):
    tests = "def test_hangs(benchmark): time.sleep(600)\ndef test_last(benchmark): timed(benchmark)"
    folder = write(tmp_path, {"test_a.py": HEAD + tests})
    run = ran(folder, Pytest(experiment_timeout="8s", **QUICK))
    assert outcomes(run) == {"test_hangs": "timeout", "test_last": "ok"}

import psutil
import pytest

from tests.support.runs import measured, quick

pytestmark = pytest.mark.slow

TROUBLE = ["raises", "crashes", "exits", "is_killed", "exhausts_memory", "kills_its_parent"]
TROUBLE += ["unsupported", "returns_nothing", "floods", "leaves_a_child", "missing"]
TROUBLE += ["no_forward", "no_kernel", "declines_in_forward"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return measured(
        tmp_path_factory.mktemp("results"),
        quick(*(f"zoo:{name}" for name in TROUBLE), "nowhere:model", "zoo:tiny"),
        quick("zoo:slow_to_build", "zoo:sleeps", experiment_timeout="8s"),
    )


@pytest.mark.parametrize(
    ("model", "status", "cause"),
    [
        ("zoo:raises", "failed", "ValueError: a wrong shape"),
        ("zoo:crashes", "failed", "Segmentation fault"),
        ("zoo:exits", "failed", "exited with status 0 before finishing"),
        ("zoo:is_killed", "oom", "SIGKILL"),
        ("zoo:exhausts_memory", "oom", "allocate"),
        ("zoo:kills_its_parent", "failed", "died"),
        ("zoo:slow_to_build", "timeout", "time limit of 8 s"),
        ("zoo:unsupported", "skipped", "no such mode"),
        ("zoo:declines_in_forward", "skipped", "no such mode"),
        ("zoo:no_forward", "failed", "forward"),
        ("zoo:no_kernel", "failed", "not implemented for 'Long'"),
        ("zoo:returns_nothing", "failed", "(module, inputs)"),
        ("zoo:missing", "failed", "no attribute 'missing'"),
        ("nowhere:model", "failed", "No module named 'nowhere'"),
    ],
)
def test_whatever_ends_an_experiment_becomes_a_record_with_no_value(run, model, status, cause):
    record = run.one(model)
    assert (record.status, record.value, record.samples) == (status, None, None)
    assert cause in record.error
    assert record.versions["torch"]


def test_the_experiments_after_a_failure_still_run(run):
    assert run.one("zoo:tiny").status == run.one("zoo:sleeps").status == "ok"
    assert run.marker("done")


def test_a_failure_keeps_the_tail_of_its_own_log(run):
    assert "about to fail" in run.one("zoo:raises").log_tail
    assert "about to fail" not in run.one("zoo:crashes").log_tail


@pytest.mark.parametrize("model", ["crashes", "slow_to_build"])
def test_a_crash_or_a_hang_shows_where_it_happened(run, model):
    assert f"in {model}" in run.one(f"zoo:{model}").log_tail


def test_a_flood_of_output_keeps_its_start_and_its_end(run):
    (log,) = run.logs("zoo:floods")
    assert log.startswith("first line")
    assert log.endswith("last line\n")
    assert len(log) < 1.1 * 2**20
    assert run.one("zoo:floods").status == "ok"


def test_a_process_that_an_experiment_leaves_is_ended(run):
    assert not psutil.pid_exists(int(run.logs("zoo:leaves_a_child")[0]))


def test_the_workloads_timeout_ends_one_experiment_and_records_those_that_it_kept_out(tmp_path):
    run = measured(tmp_path, quick("zoo:slow_to_build", "zoo:tiny", timeout="1s"))
    assert [record.status for record in run.all()] == ["timeout", "timeout"]
    assert all("out_of_time" in record.details for record in run.all())
    assert "before its turn" in run.one("zoo:tiny").error


def test_fresh_interpreters_take_over_where_a_fork_does_not_work(tmp_path):
    (tmp_path / "timm.py").write_text(
        "import os, torch\n"
        "os.register_at_fork(after_in_child=os.abort)\n"
        "is_model = bool\n"
        "def create_model(*_, **__):\n"
        "    return torch.nn.Conv2d(3, 2, 1)\n"
    )
    run = measured(tmp_path / "out", quick("vit_tiny", batch_size=1), PYTHONPATH=str(tmp_path))
    assert (run.one("vit_tiny").status, run.one("vit_tiny").isolation) == ("ok", "fresh")

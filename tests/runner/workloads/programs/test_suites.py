import pytest

from accelbench_provider import Pytest, UserBenchmark
from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.protocol.plan import DiscoveredModels
from accelbench_provider.protocol.programs import cases_of
from tests.runner.workloads.programs.helpers import Ran, plan_for, ran, write
from tests.support.outcomes import write_outcome

pytestmark = pytest.mark.slow

# Airflow's and other packages' plugins would take longer to load than these suites to run.
QUICK = {
    "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    "options": "-p pytest_benchmark.plugin -vv --ignore bench/test_ignored.py",
}
SUITE = {
    "bench/test_ops.py": """
        import pytest

        @pytest.mark.parametrize("n", [1, 2])
        def test_sum(benchmark, n):
            benchmark.pedantic(sum, [range(n)], rounds=7)

        def test_wrong(benchmark):
            assert benchmark.pedantic(int, rounds=2) == 1

        def test_gpu(benchmark):
            pytest.skip("no GPU")

        def test_plain():
            pass
    """,
    "bench/test_crash.py": "import os\ndef test_crash(benchmark): os.abort()",
    "bench/test_broken.py": "import no_such_module",
    "bench/test_ignored.py": "def test_ignored(benchmark): assert False",
    "bench/test_later.py": """
        import pytest, sys
        if "--collect-only" not in sys.argv:
            pytest.skip("not on this device", allow_module_level=True)
        def test_later(benchmark): pass
    """,
    "bench/test_unit.py": "def test_unit(): pass",
}
CHECKOUT = {
    "run_benchmark.py": """
        import importlib, json, os, sys
        name, *options = sys.argv[1:]
        if metrics := importlib.import_module(f"userbenchmark.{name}").run(options):
            os.makedirs(f".userbenchmark/{name}", exist_ok=True)
            with open(f".userbenchmark/{name}/metrics-20260101{os.getpid():06}.json", "w") as file:
                json.dump({"name": name, "environ": {}, "metrics": metrics}, file)
    """,
    "userbenchmark/crashes/__init__.py": "def run(options): raise OSError('no weights')",
    "userbenchmark/crashes/ci.yaml": "platform: aws_t4_metal",
    "userbenchmark/silent/__init__.py": "def run(options): pass",
    "userbenchmark/silent/ci.yaml": "platform: 'aws_t4_metal'",
    "userbenchmark/works/__init__.py": """
        def run(options):
            installs = len(open("userbenchmark/works/installs").read())
            return {"step_latency": 4 + len(options), "installs": installs, "x": "not_implemented"}
    """,
    "userbenchmark/works/install.py": "open('installs', 'a').write('x')",
    "userbenchmark/works/ci.yaml": 'schedule: nightly\r\nplatform: "aws_t4_metal"  # T4\r\n',
    "userbenchmark/other/__init__.py": "def run(options): return {'latency': 'err'}",
    "userbenchmark/other/ci.yaml": "platform: gcp_a100",
}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("suite"), SUITE)
    return ran(folder, Pytest("bench", quarantine="*::test_wrong", **QUICK))


def test_each_benchmark_keeps_its_full_name_and_its_raw_samples(suite):
    timed = [record for record in suite.records if record.status == "ok"]
    assert [r.name for r in timed] == [f"bench/test_ops.py::test_sum[{n}]" for n in (1, 2)]
    assert {(len(r.samples), r.unit, r.workload) for r in timed} == {(7, "s", "pytest")}
    assert timed[0].value == sorted(timed[0].samples)[3]


def test_a_test_that_failed_or_was_skipped_has_no_timing(suite):
    untimed = {r.name.rpartition("::")[2]: r for r in suite.all("time") if r.value is None}
    assert {name: (r.status, r.error) for name, r in untimed.items()} == {
        "test_wrong": ("failed", "assert 0 == 1"),
        "test_gpu": ("skipped", "no GPU"),
        "test_plain": ("skipped", "it does not use the `benchmark` fixture"),
        "test_crash": ("failed", "it crashed: Aborted (signal 6)"),
    }


def test_a_file_that_crashes_or_cannot_be_imported_costs_no_other_file(suite):
    assert sorted(name.status for name in suite.outcomes()) == ["failed"] * 3 + ["skipped"]
    broken, crashed = suite.problems
    assert broken.startswith("bench/test_broken.py: failed: ")
    assert "no_such_module" in broken
    assert "bench/test_crash.py::test_crash: failed: it crashed: Aborted" in crashed


def test_what_finished_before_a_suite_was_interrupted_is_kept(tmp_path):
    tests = """
        import os, signal
        def test_quick(benchmark): benchmark.pedantic(int, rounds=2)
        def test_slow(benchmark):
            calls = []
            def interrupted():
                calls.append(1)
                if len(calls) > 2: os.kill(os.getpid(), signal.SIGINT)
            benchmark.pedantic(interrupted, rounds=5)
    """
    run = ran(write(tmp_path, {"test_a.py": tests}), Pytest(name="mine", **QUICK))
    assert [(r.name, r.status) for r in run.records] == [
        ("mine/test_a.py::test_slow", "failed"),
        ("mine/test_a.py::test_quick", "ok"),
    ]
    assert run.records[0].error == "it was stopped by KeyboardInterrupt"


def test_a_suite_with_no_benchmark_is_red(tmp_path):
    run = ran(write(tmp_path, {"test_a.py": "def test_a(): pass"}), Pytest(**QUICK))
    assert run.problems == ("pytest: failed: no test uses the `benchmark` fixture. Check `paths`.",)


def test_a_platforms_userbenchmarks_all_run_though_some_fail(tmp_path):
    write(tmp_path / "torchbench", CHECKOUT)
    run = ran(tmp_path, UserBenchmark(platform="aws_t4_metal", workdir="torchbench", repeats=2))
    assert run.problems == (
        "crashes: failed: it exited with status 1: OSError: no weights",
        "silent: failed: it wrote no result file metrics-*.json.",
    )
    own = [(r.name, r.status, r.value) for r in run.records if r.name.startswith("works/")]
    expected = [("works/step_latency", "ok", 0.004), ("works/installs", "ok", 1)]
    assert own == [*expected, ("works/x", "skipped", None)] * 2
    assert [name.split("metrics-")[0] for name in run.artifacts()] == [".userbenchmark/works/"] * 2


def test_userbenchmarks_by_name_get_their_options(tmp_path):
    write(tmp_path / "torchbench", CHECKOUT)
    named = UserBenchmark("wokrs, works, other", options="-m 'a b'", source="torchbench")
    run = ran(tmp_path, named)
    assert run.one("works/step_latency", "value").value == 0.006
    assert "Did you mean 'works'?" in run.problems[0]
    assert run.problems[1].startswith("other/latency: failed")
    assert not (tmp_path / "torchbench/.userbenchmark").exists()


def test_an_unknown_platform_names_the_nearest(tmp_path):
    run = ran(write(tmp_path, CHECKOUT), UserBenchmark(platform="gcp_a10", workdir="."))
    assert run.marker("failed").detail.endswith("for gcp_a10. Did you mean 'gcp_a100'?")


def test_a_file_that_passed_last_time_is_not_excused_by_an_older_failure(tmp_path):
    def judged(day, status):
        suite = Pytest(fail_on="new")
        files, plan = plan_for(tmp_path, suite, day=day)
        plan = plan.resolved(DiscoveredModels((cases_of("pytest", suite.program(), ["a.py"]),)))
        files.put(PLAN, plan)
        named = {"name": "a.py::test", "metric": "time"} if status == "ok" else {}
        write_outcome(files, plan.experiments()[0], status, **named)
        return Ran(files).problems

    assert [
        len(judged(day, s)) for day, s in enumerate(["failed", "failed", "ok", "failed"], 1)
    ] == [1, 0, 0, 1]

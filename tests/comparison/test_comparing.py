import subprocess
import sys

import pytest

from accelbench_provider import AccelbenchError, Models, SpecError, TpuVm
from accelbench_provider.results.history.sources import stored_series
from tests.comparison.helpers import BENCH, Run, dag_of, history, job, speeds
from tests.runner.workloads.programs.helpers import commit
from tests.support.histories import refused
from tests.support.needs import TORCH_PYTHON

pytestmark = pytest.mark.slow

# A build backend that needs nothing from an index. Its wheel holds the checkout's library.py.
BACKEND = """
    import zipfile
    def build_wheel(folder, config_settings=None, metadata_directory=None):
        name, home = "library-1-py3-none-any.whl", "library-1.dist-info"
        with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
            wheel.write("src/library.py", "library.py")
            wheel.writestr(f"{home}/METADATA", "Metadata-Version: 2.1\\nName: library\\nVersion: 1")
            wheel.writestr(f"{home}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
            wheel.writestr(f"{home}/RECORD", "")
        return name
"""
PACKAGE = {
    "backend.py": BACKEND,
    "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="backend"\nbackend-path=["."]',
    "speeds.py": "from library import SPEEDS",
}
INSTALL = "pip install --quiet --no-index --no-build-isolation --disable-pip-version-check ."


@pytest.fixture
def repository(tmp_path):
    return tmp_path / "project"


def compared(repository, *changes, workload=None, **options):
    commits = history(repository, *changes)
    dag = dag_of(repository.with_name("results"), job(repository, **workload or {}), **options)
    return Run(dag, base=commits[-2], head="main").whole()


def test_a_slowdown_is_found_early_from_sides_that_took_turns_on_one_machine(repository):
    run = compared(repository, speeds(a=1.3), rounds=200)
    assert run.verdicts == {"a": "regression", "b": "unchanged"}
    assert run.errors == {"verdict": "1 regression, 1 unchanged"}
    records = run.records()
    assert 5 <= run.verdict["rounds"] <= len(records) / 2 < 200
    assert {record.attempt for record in records} == {1}
    assert {(r.side, round(r.value, 1)) for r in records} == {("base", 1), ("contender", 1.3)}
    assert [r.process for r in records] == sorted(r.process for r in records)
    plan, (pair,) = run.files.plan(), run.files.revision_pairs()
    assert len(plan.pairs(pair, 0)) == 1

    assert stored_series([run.files], pytest.fail) == []
    assert "holds both sides" in refused("compare", *[run.files.store.url] * 2)


def test_noise_that_leaves_a_verdict_open_uses_every_round_in_a_random_order(repository):
    # Each side's processes take 1 and 3 seconds in turn.
    flipping = "import os; SPEEDS = {'a': 1 + 2 * (os.path.getsize('n') % 2), 'b': 1}"
    change = {"speeds.py": f"open('n', 'a').write('x')\n{flipping}"}
    run = compared(repository, change, {}, rounds=14)
    assert (run.errors, run.verdict["rounds"]) == ({}, 14)
    assert run.verdicts == {"a": "inconclusive", "b": "unchanged"}
    assert {record.side for record in run.records()[::2]} == {"base", "contender"}


def test_a_head_cannot_hide_a_slowdown_by_changing_the_benchmark(repository):
    cheating = {"bench.py": BENCH.replace("seconds *", "0.5 *"), **speeds(a=1.3)}
    run = compared(repository, cheating, workload={"command": ["bash", "-c", "python -m bench"]})
    assert run.verdicts == {"a": "regression", "b": "unchanged"}
    assert "changes to `bench.py` were not measured" in run.markdown


@pytest.mark.extended
def test_with_no_definitions_each_side_runs_its_own_script(repository):
    run = compared(repository, {"bench.py": BENCH.replace("seconds *", "0.5 *")}, definitions=[])
    assert (run.errors, set(run.verdicts.values())) == ({}, {"improvement"})


def test_each_side_installs_its_own_build_and_setup_runs_once(repository, tmp_path):
    library = [{"src/library.py": speeds(a=a)["speeds.py"]} for a in (1, 2)]
    keys = {"setup": f"echo once >> {tmp_path}/setup.log", "build": INSTALL}
    run = compared(repository, PACKAGE | library[0], library[1], workload=keys)
    assert run.verdicts == {"a": "regression", "b": "unchanged"}
    assert (tmp_path / "setup.log").read_text() == "once\n"
    assert subprocess.run([TORCH_PYTHON, "-c", "import library"], capture_output=True).returncode


@pytest.mark.extended
def test_a_setup_that_would_give_both_sides_the_bases_code_is_refused(repository):
    package = PACKAGE | {"src/library.py": speeds()["speeds.py"]}
    run = compared(repository, package, {}, workload={"setup": INSTALL})
    assert "setup installs library from the base's checkout" in run.errors["verdict"]
    assert "results" not in run.verdict


@pytest.mark.parametrize("allow", [None, "environment"])
def test_a_build_that_changes_a_dependency_is_refused_by_name_unless_allowed(repository, allow):
    build = """
        import os, sysconfig
        os.mkdir(home := sysconfig.get_path("purelib") + "/needed-{0}.dist-info")
        open(home + "/METADATA", "w").write("Name: needed\\nVersion: {0}")
    """
    changes = [{"build.py": build.format(version)} for version in (1, 2)]
    run = compared(repository, *changes, workload={"build": "python build.py"}, allow=allow)
    if allow:
        assert (run.errors, "`versions.needed` from `1` to `2`" in run.markdown) == ({}, True)
    else:
        assert "versions.needed is '1' in the base and '2'" in run.errors["verdict"]
        assert "set allow: environment" in run.errors["verdict"]


def test_a_head_that_breaks_the_benchmark_is_not_run_to_the_last_round(repository):
    run = compared(repository, {"speeds.py": "raise ValueError('a wrong shape')"})
    assert set(run.verdicts.values()) == {"broken"}
    assert "a wrong shape" in run.markdown
    assert len(run.records("wall_time")) == 4


def test_a_setup_that_writes_into_the_checkout_does_so_on_each_side(repository):
    sources = [{"source.txt": speeds(a=a)["speeds.py"]} for a in (1, 2)]
    run = compared(repository, *sources, workload={"setup": "cp source.txt speeds.py"})
    assert run.verdicts == {"a": "regression", "b": "unchanged"}


@pytest.mark.extended
def test_a_time_limit_ends_the_rounds_and_is_named(repository):
    slow = {"speeds.py": "import time; time.sleep(600)"}
    run = compared(repository, slow, workload={"timeout": "8s", "experiment_timeout": "1m"})
    assert "no round finished before the time ran out" in run.errors["verdict"]


def test_a_lost_machine_is_replaced_and_no_pair_spans_two(repository, tmp_path):
    dying = f"""
        import os, pathlib, psutil
        count = pathlib.Path("{tmp_path}/count")
        with count.open("a") as file:
            file.write("x")
        if len(count.read_text()) == 4:
            psutil.Process().parent().parent().kill()
            os._exit(0)
        SPEEDS = dict(a=1, b=1)
    """
    run = compared(repository, {"speeds.py": dying}, {})
    assert (run.errors, set(run.verdicts.values())) == ({}, {"unchanged"})
    assert [record.attempt for record in run.records()][:6] == [1, 1, 2, 2, 2, 2]


def test_two_interpreters_are_compared_on_the_same_checkout(repository, tmp_path):
    history(repository, {"speeds.py": "from library import SPEEDS"})
    for name, a in {"old": 2, "new": 1}.items():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / name], check=True)
        (packages,) = tmp_path.glob(f"{name}/lib/*/site-packages")
        (packages / "library.py").write_text(speeds(a=a)["speeds.py"])
    sides = {"base": f"{tmp_path}/old/bin/python", "head": f"{tmp_path}/new/bin/python"}
    run = Run(dag_of(tmp_path / "results", job(repository)), between="pythons", **sides).whole()
    assert (run.errors, run.verdicts) == ({}, {"a": "improvement", "b": "unchanged"})


@pytest.mark.extended
def test_a_model_from_the_repository_is_timed_in_fresh_interpreters(repository, tmp_path):
    model = (
        "import torch, size\ndef net(): return torch.nn.Linear(size.N, 1), torch.ones(1, size.N)"
    )
    base = commit(repository, {"nets.py": model, "size.py": "N = 4"})
    commit(repository, {"size.py": "N = None"})
    quick = {"modes": "eval", "backends": "eager", "steps": 2, "min_time": "1ms"}
    workload = Models("nets:net", source={"git": str(repository)}, **quick)
    dag = dag_of(tmp_path / "results", workload, metrics=None, rounds=2)
    run = Run(dag, base=base, head="main").whole()
    assert run.verdicts == {"step_time": "broken"}
    found = {(r.side, r.status, r.isolation) for r in run.records("step_time")}
    assert found == {("base", "ok", "fresh"), ("contender", "failed", "fresh")}


@pytest.mark.parametrize(
    ("form", "said"),
    [
        ({"base": "main", "head": "mian"}, "no branch, tag or commit 'mian'. Did you mean 'main'"),
        ({"base": "main"}, "needs base and head"),
        ({"base": "main", "head": "--upload-pack=x"}, "not the name of a branch"),
        ({"base": "2.8", "head": "2.9", "between": "releases"}, "runs no image"),
        ({"pull_request": 7}, "Give `base`, or set `github`"),
        ({"base": "main", "head": "main", "vouch": "main"}, "is not a commit's full hash"),
        ({"base": "main", "haed": "main"}, "Did you mean 'head'"),
    ],
)
def test_a_wrong_form_fails_plan_and_rents_nothing(repository, tmp_path, form, said):
    history(repository)
    run = Run(dag_of(tmp_path / "results", job(repository)), **form)
    with pytest.raises(AccelbenchError, match=said):
        run.do("plan")
    assert run.files.read("plan.json") is None


def test_what_cannot_work_is_refused_as_the_dag_is_built(repository):
    with pytest.raises(SpecError, match="runs on one machine"):
        dag_of("gs://bucket", Models("mlp"), on=[TpuVm("v4-32", zones="us-central2-b")])
    with pytest.raises(SpecError, match="not a path within the repository"):
        dag_of("gs://bucket", job(repository), definitions="../elsewhere")

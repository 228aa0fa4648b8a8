"""The real sandbox around the real runner, on the emulator's machines. These need root."""

import subprocess
from dataclasses import replace

import psutil
import pytest

from accelbench_provider import Command, Models
from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.protocol.plan import PROTOCOL, PROTOCOL_LABEL, Sandbox
from accelbench_provider.testing.secrets import add_secret
from tests.comparison.helpers import Run, dag_of, job, speeds
from tests.runner.sandbox.helpers import (
    EVERYTHING,
    IMAGE,
    metadata_server,
    need_namespaces,
    pool,
    probed,
    probing,
    tpu_vm,
)
from tests.runner.sandbox.test_trust import nightly
from tests.runner.workloads.programs.helpers import Ran, pinner, plan_for, python, ran
from tests.support.cloud import REAL_RUNNER
from tests.support.needs import need_program
from tests.support.runs import add_attempt, eventually, start_runner

pytestmark = pytest.mark.slow

SECRET = {"KEY": "secret-manager:key"}


@pytest.fixture(autouse=True)
def _root():
    need_namespaces()


@pytest.fixture
def metadata():
    with metadata_server() as server:
        yield server


@pytest.fixture
def keys(metadata, cloud, tmp_path):
    cloud.add_image(IMAGE, entrypoint=REAL_RUNNER, labels={PROTOCOL_LABEL: str(PROTOCOL)})
    add_secret(cloud, "projects/project/secrets/key", "a-made-up-secret")
    return probing(metadata, cloud, tmp_path / "mounted") | {"secrets": SECRET}


def sandboxed(folder, *workloads):
    """A run's files, with a plan as `plan` writes it for untrusted code."""
    files, plan = plan_for(folder, *workloads)
    files.put(PLAN, replace(plan, sandbox=Sandbox(("0" * 40,))))
    add_attempt(files)
    return files


@pytest.mark.parametrize("is_vouched", [False, True])
def test_no_step_of_untrusted_code_gets_what_vouched_code_does(
    project, cloud, keys, metadata, is_vouched
):
    (fork,) = project.fork({})
    workload = job(project, source={"git": str(project), "ref": fork}, **keys)
    dag = nightly("gs://results", workload, tpu_vm())
    run = Run(dag, vouch=fork if is_vouched else None).whole()
    assert run.errors == {}
    got = EVERYTHING if is_vouched else []
    assert probed(run.files) == [("build", got), ("run", got), ("setup", got)]
    assert len(metadata.asked) == 3 * is_vouched
    (record,) = run.records()
    assert (record.revision, record.side) == (fork, None if is_vouched else "untrusted")
    assert cloud.resources() == []


def test_a_fork_is_compared_in_a_sandbox_after_the_bases_setup_has_used_the_network(
    project, cloud, keys, metadata
):
    project.fork(speeds(a=1.3))
    # A `setup` that writes into the checkout runs again in the fork's.
    workload = job(project, **keys | {"setup": "python probe.py setup | tee found.txt"})
    dag = dag_of("gs://results", workload, on=[pool()], rounds=6)
    run = Run(dag, base="main", pull_request=7).whole()
    assert run.verdicts == {"a": "regression", "b": "unchanged"}
    assert "Both sides ran in a sandbox" in run.markdown
    of_the_base = [found for found in EVERYTHING if found != "secret"]
    assert probed(run.files) == [("build", []), ("run", []), ("setup", []), ("setup", of_the_base)]
    assert metadata.asked == ["/setup"]


def test_an_untrusted_base_has_its_setup_in_the_sandbox(project, keys, metadata):
    (fork,) = project.fork({})
    dag = dag_of("gs://results", job(project, **keys), on=[pool()], rounds=2)
    run = Run(dag, base=fork, head="main").whole()
    assert probed(run.files) == [("build", []), ("run", []), ("setup", [])]
    assert metadata.asked == []


def test_a_setup_that_fails_in_the_base_fails_both_sides(project, keys):
    dag = dag_of("gs://results", job(project, setup="exit 9"), on=[pool()], rounds=2)
    run = Run(dag, base="main", head=project.fork({})[0]).whole()
    assert "exited with status 9" in run.errors["verdict"]


def test_it_has_its_data_installs_packages_and_keeps_artifacts_but_none_by_a_link(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/one.txt").write_text("an example")
    (tmp_path / "identity").write_text("the machine's")
    (tmp_path / "code").mkdir()
    script = """
        import installed, os, shutil, sys
        shutil.copy(os.environ["ACCELBENCH_DATA"] + "/one.txt", "copy.txt")
        os.symlink(sys.argv[1], "link.txt")
    """
    setup = """touch "$(python -c 'import site; print(site.getsitepackages()[0])')/installed.py" """
    keys = {"source": "code", "data": "data", "setup": setup, "artifacts": "*.txt"}
    (tmp_path / "code/empty").touch()
    files, plan = plan_for(tmp_path, python(script, str(tmp_path / "identity"), **keys))
    plan = pinner(files).pinned(plan, is_remote=True)
    files.put(PLAN, replace(plan, sandbox=Sandbox(("0" * 40,))))
    add_attempt(files)
    assert start_runner(files).wait() == 0
    assert (Ran(files).only().status, Ran(files).artifacts()) == ("ok", {"copy.txt": b"an example"})


def test_a_model_is_measured_there_on_two_ranks(tmp_path):
    quick = {"modes": "train", "backends": "eager", "steps": 2, "min_time": "1ms"}
    files = sandboxed(tmp_path, Models("mlp", data_parallel=True, **quick))
    assert start_runner(files).wait() == 0
    assert Ran(files).one("mlp").status == "ok"


def test_a_machine_that_cannot_make_a_sandbox_runs_nothing(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/empty").touch()
    touch = f"touch {tmp_path / 'ran'}"
    files = sandboxed(tmp_path, Command(touch, source="code", setup=touch))
    # As in a container that is not privileged.
    command = [need_program("setpriv"), "--bounding-set=-sys_admin", *REAL_RUNNER]
    assert subprocess.run([*command, files.url(PLAN), "--attempt=1"]).returncode == 3
    assert "cannot isolate untrusted code, so none was run" in Ran(files).marker("failed").detail
    assert (files.outcomes(), (tmp_path / "ran").exists()) == ([], False)


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_nothing_in_the_sandbox_outlives_the_runner(tmp_path, how):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/stay.sh").write_text("trap '' TERM INT HUP; setsid sleep 301 & sleep 302")
    files = sandboxed(tmp_path, Command("sh stay.sh", source="code"))
    runner = start_runner(files, TMPDIR=str(tmp_path))

    def sleeping():
        tree = psutil.Process(runner.pid).children(recursive=True)
        return tree if sum(p.name() == "sleep" for p in tree) == 2 else None

    eventually(files.begun, 60)
    tree = eventually(sleeping, 60)
    getattr(runner, how)()
    assert runner.wait() == {"terminate": 143, "kill": -9}[how]
    alive = psutil.wait_procs(tree, timeout=10)[1]
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
    if how == "terminate":
        # Else the experiment would be blamed for the machine's end.
        (stopped,) = (marker for marker in files.markers(1) if marker.kind == "stopped")
        assert [name.boot for name in files.begun()] == [stopped.boot]


def test_a_failure_of_untrusted_code_does_not_excuse_the_next_nights(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/empty").touch()
    workload = Command("false", source="code", fail_on="new")
    assert start_runner(files := sandboxed(tmp_path, workload)).wait() == 0
    assert Ran(files).only().status == "failed"
    assert len(ran(tmp_path, workload, day=2).problems) == 1

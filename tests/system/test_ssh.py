"""`SshHost` against a real sshd on loopback.

Real: OpenSSH, three users, a disk that fills, virtual environments, pip, Podman, a registry, the
agent, the runner and the lifecycle. The results are in a folder, and there is no GPU.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import paramiko
import pytest

import accelbench_provider
from accelbench_provider import Command, SpecError, SshHost
from accelbench_provider.lifecycle.steps import Reached
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.plan import PROTOCOL, PROTOCOL_LABEL
from accelbench_provider.provisioners.ssh.rpc import RpcClient
from tests.images.wheels import wheel
from tests.support.command import QUICK, accelbench, step_times
from tests.support.needs import TORCH_PYTHON
from tests.system.containers.podman import real_podman
from tests.system.containers.programs import component, eventually, free_ports
from tests.system.containers.registry import real_registry
from tests.system.sshd import Visit, real_sshd

LAB = SshHost("lab", runtime="venv", system_packages=True, free_disk="50MB")
NOTHING = Command(["true"])

# A daemon that drops its variables and its session, a read-only cache and a temporary file.
_MESSY = """
(setsid env -i /bin/sleep 1000 >/dev/null 2>&1 &)
mkdir -p "$XDG_CACHE_HOME/hub/model" && touch "$XDG_CACHE_HOME/hub/model/weights"
chmod 500 "$XDG_CACHE_HOME/hub/model" && mktemp && touch "$0.reached"
while [ -e "$0" ]; do sleep 0.1; done
"""


@pytest.fixture
def sshd():
    with real_sshd() as started:
        yield started


@pytest.fixture
def open_to_all():
    """So that the host's users may write to the folders that this process makes."""
    before = os.umask(0)
    yield
    os.umask(before)


def messy(sshd):
    """A workload that goes on while a file exists, and the file that it makes when it is there."""
    (folder := sshd.folder / "signals").mkdir()
    folder.chmod(0o777)
    (hold := folder / "hold").touch()
    return Command(["sh", "-ec", _MESSY, str(hold)]), hold, folder / "hold.reached"


def is_clean(sshd, but=()):
    return eventually(lambda: sorted(sshd.leftovers()) == sorted(but), "a clean host", 60)


def test_two_users_take_turns_and_need_no_connection_to_finish_and_clean_up(sshd, open_to_all):
    workload, hold, reached = messy(sshd)
    first = Visit(sshd, LAB, workload, "alice").plan()
    assert first.until("started") == Reached()
    eventually(reached.exists, "the workload")
    second = Visit(sshd, LAB, NOTHING, "bob").plan()
    assert f"behind fleet's run {first.files.run}" in second.until("started", "behind").reason

    sshd.stop()
    hold.unlink()
    assert is_clean(sshd)
    assert first.measured.marker("done").time < second.measured.marker("started").time

    sshd.start()
    for visit in (first, second):
        assert visit.whole() is None
        assert [record.status for record in visit.measured.all("wall_time")] == ["ok"]


def test_teardown_ends_a_run_and_touches_nothing_else(sshd, open_to_all):
    workload, _, reached = messy(sshd)
    alice = "setpriv --reuid=61001 --regid=61001 --clear-groups"
    sshd.shell(f"{alice} sh -c 'mkdir /var/tmp/accelbench-notes; sleep 999 >/dev/null 2>&1 &'")
    visit = Visit(sshd, LAB, workload, "alice").plan()
    assert visit.until("started") == Reached()
    eventually(reached.exists, "the workload")
    assert "/bin/sleep 1000" in sshd.leftovers()
    assert visit.until("gone") == Reached()
    assert is_clean(sshd, but=["/var/tmp/accelbench-notes", "sleep 999"])


def test_a_host_that_is_unfit_fails_the_plan_with_the_remedy(sshd):
    def refusal(target=LAB, **options):
        with pytest.raises(SpecError) as caught:
            Visit(sshd, target, NOTHING, **options).plan()
        return str(caught.value)

    assert "Give both the same user id" in refusal(user="alice")
    assert "did not let mallory in" in refusal(user="mallory")
    assert "Set `python` to one that does" in refusal(LAB.changed(python="/no/python"))
    assert "name another `scratch`" in refusal(LAB.changed(scratch="/no/folder"))
    (hidden := sshd.folder / "unshared").mkdir()
    sshd.shell(f"mount -t tmpfs tmpfs {hidden}")
    assert "does not see the results folder" in refusal(results=str(hidden))
    assert "has no credentials for s3://bucket" in refusal(results="s3://bucket")

    sshd.shell("mount -o remount,size=1m /var/tmp; head -c 1m /dev/zero >/var/tmp/filler")
    assert "the disk of /var/tmp has 0.0 MB free" in refusal()
    sshd.stop()
    assert "cannot be reached" in refusal()
    sshd.change_key()
    sshd.start()
    assert "the host key of lab" in (said := refusal())
    assert "has changed" in said
    assert sshd.leftovers() == ["/var/tmp/filler"]
    assert [*(sshd.folder / "results").iterdir(), *hidden.iterdir()] == []


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_keys_of_other_kinds_work_and_so_does_a_jump_host(sshd, tmp_path, monkeypatch, kind):
    key = paramiko.RSAKey.generate(2048) if kind == "rsa" else paramiko.ECDSAKey.generate()
    key.write_private_key_file(sshd.folder / "host_key")
    sshd.private_key = (sshd.folder / "host_key").read_text()
    sshd.host_key = f"{key.get_name()} {key.get_base64()}"
    (sshd.folder / "authorized_keys").write_text(sshd.host_key)
    relay = f"exec 3<>/dev/tcp/127.0.0.1/{sshd.port}; cat <&3 & exec cat >&3"
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text(f"Host 127.0.0.1\n ProxyCommand bash -c '{relay}'\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    sshd.stop()
    sshd.start()
    connection = replace(sshd.connection("alice"), port=free_ports(1)[0])
    assert RpcClient(connection).call({"command": "list", "owner": "nobody"}) == {"leases": []}


def test_a_disk_that_fills_after_the_plan_fails_the_run_with_the_remedy(sshd):
    for size, said in (("4k", "Make room there."), ("2m", "or lower `free_disk`.")):
        sshd.shell("mount -o remount,size=1g /var/tmp")
        visit = Visit(sshd, LAB, NOTHING).plan()
        sshd.shell(f"mount -o remount,size={size} /var/tmp")
        assert said in visit.whole()
        assert is_clean(sshd)


@pytest.mark.extended
def test_a_workload_that_fills_the_disk_does_not_pass_and_is_cleaned_up(sshd):
    sshd.shell("mount -o remount,size=60m /var/tmp")
    visit = Visit(sshd, LAB, Command(["sh", "-c", 'cat /dev/zero >"$XDG_CACHE_HOME"'])).plan()
    visit.whole()
    assert "ok" not in [r.status for records in visit.measured.outcomes().values() for r in records]
    assert "Make room there" in Ledger(visit.files).read().last.ending.detail
    assert is_clean(sshd)


@pytest.mark.extended
def test_a_new_environment_gets_the_release_from_its_index_and_is_thrown_away(sshd):
    wheels = sshd.folder / "wheels"
    for name, version in (("torch", "2.9.1"), ("torch", "2.10.0"), ("torchvision", "0.24.1")):
        (wheels / name).mkdir(parents=True, exist_ok=True)
        wheel(wheels / name, name, version)
    for name in ("torch", "torchvision"):
        links = (f'<a href="{file.name}">.</a>' for file in (wheels / name).glob("*.whl"))
        (wheels / name / "index.html").write_text("".join(links))
    libraries = ("transformers", "timm", "google_cloud_storage", "boto3", "pytest_benchmark")
    (wheels / "empty").mkdir()
    for name in (*libraries, "setuptools", "tensorboard", "einops"):
        wheel(wheels, name, "99.0")
    sshd.stop()
    index = (wheels / "empty").as_uri()
    sshd.start(
        PIP_NO_INDEX="0", PIP_CONFIG_FILE=os.devnull, PIP_INDEX_URL=index, PIP_FIND_LINKS=wheels
    )

    code = (
        "import importlib.metadata as m; assert m.version('torch') == '2.9.1'; m.version('einops')"
    )
    fields = {"python": sys.executable, "index_url": wheels.as_uri(), "free_disk": "100MB"}
    target = SshHost("lab", runtime="venv", release="2.9", packages="einops", **fields)
    visit = Visit(sshd, target, Command(["python", "-c", code])).plan()
    assert visit.whole() is None
    assert [record.status for record in visit.measured.all("wall_time")] == ["ok"]
    failure = Visit(sshd, target.changed(release="2.8"), NOTHING).plan().whole()
    assert "pip cannot install" in failure
    assert "No matching distribution found for torch==2.8.0" in failure
    assert is_clean(sshd)


@pytest.mark.extended
def test_podman_pulls_runs_and_removes_the_image_and_leaves_others_alone(sshd, tmp_path):
    context = tmp_path / "context"
    shutil.copytree(Path(accelbench_provider.__file__).parent, context / "accelbench_provider")
    (context / "Dockerfile").write_text(
        "FROM localhost/base\n"
        "COPY accelbench_provider /usr/lib/python3/dist-packages/accelbench_provider\n"
        f"LABEL {PROTOCOL_LABEL}={PROTOCOL}\n"
        'ENTRYPOINT ["python3", "-m", "accelbench_provider.runner"]\n'
    )
    with (
        real_registry(tmp_path) as registry,
        real_podman(registry) as builder,
        real_podman(registry) as podman,
    ):
        image = f"{registry.address}/runner:1"
        builder("import", component("base"), "localhost/base")
        builder("build", "--pull-never", f"--tag={image}", context)
        builder("push", image)
        sshd.stop()
        sshd.start(**podman.environment)

        def on_host(line):
            return sshd.shell(f"podman {line}", **podman.environment)

        on_host(f"import --quiet {component('base')} localhost/theirs")
        on_host("create --name theirs localhost/theirs true")
        (sshd.folder / "home/root/.aws").mkdir()
        (sshd.folder / "home/root/.aws/credentials").write_text("[default]")
        target = SshHost("lab", runtime="podman", image=image, free_disk="1GB")
        reads = Command(["sh", "-c", 'grep default "$AWS_SHARED_CREDENTIALS_FILE"'])
        visit = Visit(sshd, target, reads).plan()
        assert visit.whole() is None
        (record,) = visit.measured.all("wall_time")
        assert record.status == "ok"
        assert record.image == f"{registry.address}/runner@{registry.digest('runner:1')}"

        visit = Visit(sshd, target, Command(["sleep", "1000"])).plan()
        assert visit.until("started") == visit.until("gone") == Reached()
        assert on_host("ps --all --format {{.Names}}") == "theirs"
        assert on_host("images --format {{.Repository}}") == "localhost/theirs"
        assert is_clean(sshd, but=[f"{sshd.folder}/home/root/.aws"])


@pytest.mark.extended
def test_the_command_measures_a_model_through_an_airflow_connection(sshd, tmp_path):
    target = {"host": "lab-1", "runtime": "venv", "system_packages": True, "free_disk": "100MB"}
    targets = [target | {"python": TORCH_PYTHON}]
    fleet = tmp_path / "fleet.yaml"
    fleet.write_text(
        json.dumps({"name": "lab", "workload": QUICK | {"models": "mlp"}, "targets": targets})
    )
    # The key is known from known_hosts, as on a workstation.
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{sshd.port} {sshd.host_key}\n")
    address = {"conn_type": "ssh", "host": "127.0.0.1", "port": sshd.port, "login": "root"}
    connection = json.dumps(address | {"extra": {"private_key": sshd.private_key}})
    results = tmp_path / "results"
    done = accelbench(
        "run", fleet, "--results", results, AIRFLOW_CONN_LAB_1=connection, HOME=str(tmp_path)
    )
    assert done.returncode == 0, done.stderr[-3000:]
    (record,) = step_times(results)
    assert (record["status"], record["device"], record["emulated"]) == ("ok", "cpu", False)
    assert is_clean(sshd)
    key = sshd.private_key.splitlines()[1]
    assert subprocess.run(["grep", "-rqF", key, results]).returncode == 1

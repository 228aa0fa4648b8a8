"""Runs on an emulated host, which has the real agent. tests/system/test_ssh.py has a real sshd."""

import contextlib
import json
import os
import time
from dataclasses import replace

import psutil
import pytest

from accelbench_provider import Command, SshHost
from accelbench_provider.lifecycle.steps import Reached
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners.base import Resource
from tests.support.cloud import BUCKET, REAL_RUNNER, Rental
from tests.support.runs import eventually

pytestmark = pytest.mark.slow

LAB = SshHost("lab", gpu="T4", count=2)


def host_of(cloud):
    return cloud.backend("ssh").hosts["lab"]


def start_alone(rental, seconds=600.0, **fields):
    """An attempt that no Airflow will come back for."""
    rental.plan()
    now = time.time()
    times = (now, now + seconds, now + seconds, now + seconds)
    attempt = replace(Attempt(1, 1, rental.scope.attempt_name(1), "lab", "owned", *times), **fields)
    Ledger(rental.files).add(attempt)
    rental.provisioner.start(attempt)
    return lambda: rental.provisioner.observe(Resource.of(attempt))


def add_abandoned_lease(cloud, name, expires):
    """The lease of a run whose supervisor was killed, and whose Airflow never came back."""
    host = host_of(cloud)
    boot = (host.disk.parent / "etc" / "boot_id").read_text()
    request = dict.fromkeys(("zone", "owner", "group", "scratch", "runtime"), "theirs")
    request |= {"name": name, "title": "their\x1b run", "expires": expires, "arrived": 0}
    (folder := host.disk / name).mkdir()
    (folder / "running").touch()
    (folder / "ticket.json").write_text(json.dumps(request | {"boot": boot, "newer": 1}))


def test_another_installation_queues_until_the_first_has_left(cloud, hold):
    first, second = Rental(cloud, LAB), Rental(cloud, LAB, entrypoint=None, installation="other")
    start_alone(first)
    eventually(first.files.outcomes)
    observe = start_alone(second)
    assert observe().phase == "queued"
    assert f"behind fleet's run {first.run.id} (lab)" in observe().detail
    hold.unlink()
    done = eventually(lambda: second.measured.marker("done"))
    assert first.measured.marker("done").time < second.measured.marker("started").time <= done.time
    eventually(lambda: cloud.resources() == [])


def test_a_lease_holds_until_it_expires_and_its_files_are_left_to_their_owner(cloud, hold):
    hold.unlink()
    rental = Rental(cloud, LAB)
    add_abandoned_lease(cloud, "accelbench-theirs-1", expires := time.time() + 10)
    (host_of(cloud).disk / "accelbench-damaged-1").mkdir()
    os.mkfifo(host_of(cloud).disk / "accelbench-damaged-1" / "ticket.json")
    assert rental.until("finished") == rental.until("gone") == Reached()
    assert rental.measured.marker("started").time > expires
    assert cloud.resources() == ["lab: file accelbench-damaged-1", "lab: file accelbench-theirs-1"]


def test_a_run_that_waits_too_long_says_for_whom(cloud):
    rental = Rental(cloud, LAB.changed(queue_timeout="3s"))
    add_abandoned_lease(cloud, "accelbench-theirs-1", time.time() + 3600)
    assert "behind their run, whose lease ends by" in rental.until("finished").reason
    assert rental.until("gone") == Reached()
    assert cloud.resources() == ["lab: file accelbench-theirs-1"]


def test_the_host_ends_a_run_at_its_deadline_with_no_airflow(cloud):
    rental = Rental(cloud, LAB)
    start_alone(rental, seconds=20)
    eventually(rental.files.outcomes)
    assert host_of(cloud).docker.containers()
    eventually(lambda: cloud.resources() == [])
    assert rental.measured.marker("done") is None


def test_a_run_whose_supervisor_is_killed_is_cleaned_up_and_resumed(cloud, hold):
    rental = Rental(cloud, LAB)
    assert rental.until("started") == Reached()
    eventually(rental.files.outcomes)
    (supervisor,) = (p for p in host_of(cloud).processes() if "ACCELBENCH_KEEPER" in p.environ())
    supervisor.kill()
    reconciler = rental.reconciler("finished")
    eventually(lambda: reconciler.advance() and rental.entries()[0].ending)
    hold.unlink()
    assert rental.whole() is None
    assert [cause for *_, cause in rental.attempts()] == ["lost", "done"]
    assert "loginctl enable-linger" in rental.entries()[0].ending.detail


@pytest.mark.parametrize(
    ("fault", "message"),
    [("unpullable_image", "docker login"), ("bucket_denied", "may write to gs://bucket/results")],
)
def test_a_failed_start_gives_its_reason_and_leaves_nothing(cloud, fault, message):
    getattr(cloud.faults, fault).set()
    rental = Rental(cloud, LAB)
    assert message in rental.whole()
    assert len(rental.entries()) == 1


def test_a_failed_run_is_held_with_the_way_to_it(cloud):
    cloud.faults.bucket_denied.set()
    rental = Rental(cloud, LAB.changed(hold="1h"))
    assert rental.until_held().cause == "fatal"
    (entry,) = rental.entries()
    assert f"docker exec -it {entry.attempt.name} bash" in entry.ending.reach
    assert (host_of(cloud).disk / f"{entry.attempt.name}.work" / "console.log").read_text()
    rental.provisioner.release(Resource.of(entry.attempt))
    eventually(lambda: cloud.resources() == [])


def test_an_image_that_only_the_host_may_pull_is_recorded_by_its_digest_and_can_stay(cloud):
    rental = Rental(cloud, LAB.changed(keep_image=True), Command(["true"]), REAL_RUNNER)
    cloud.faults.permission_denied.set(times=1, service="registry")
    assert rental.plan().image is None
    assert rental.whole() is None
    (pulled,) = host_of(cloud).docker.images.values()
    (record,) = rental.measured.all("wall_time")
    assert record.image == f"{pulled.repository}@{pulled.digest}"


def test_the_host_refuses_an_image_without_the_runner_that_airflow_could_not_see(cloud):
    cloud.add_image("example.com/plain:1")
    rental = Rental(cloud, LAB.changed(image="example.com/plain:1"), entrypoint=None)
    cloud.faults.permission_denied.set(times=1, service="registry")
    assert "example.com/plain:1 has no accelbench runner" in rental.whole()


@pytest.mark.parametrize("runtime", ["container", "venv"])
def test_a_secret_comes_from_the_hosts_login_and_shows_nowhere(
    cloud, hold, tmp_path, monkeypatch, runtime
):
    monkeypatch.setenv("LAB_TOKEN", secret := "hunter2-hunter2")
    line = 'echo "$TOKEN"; test "${#TOKEN}" = 15 && touch "$0.on"; '
    line += 'while [ -e "$0" ]; do sleep 0.1; done'
    workload = Command(["sh", "-c", line, str(hold)], secrets={"TOKEN": "env:LAB_TOKEN"})
    target = LAB.changed(runtime=runtime)
    rental = Rental(cloud, target, workload, REAL_RUNNER, results=f"s3://{BUCKET}/results")
    assert rental.until("started") == Reached()
    eventually(hold.with_suffix(".on").exists)
    lines = []
    for process in host_of(cloud).processes():
        with contextlib.suppress(psutil.Error):
            lines += process.cmdline()
    assert rental.files.url("plan.json") in lines
    assert not [word for word in lines if secret in word or "ACCESS_KEY=" in word]
    hold.unlink()
    assert rental.whole() is None
    stored = [file for file in (tmp_path / "bucket").rglob("*") if file.is_file()]
    assert not [file for file in stored if secret.encode() in file.read_bytes()]

"""`runs`, `status`, `cancel`, `rerun`, `exclude` and `prune` on a run that has real machines."""

import json
import os
import threading
import time
from dataclasses import replace
from unittest import mock

import pytest

from accelbench_provider import Command
from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.cli.credentials import airflow_credentials
from accelbench_provider.cli.embedded.home import connection_variable
from accelbench_provider.lifecycle.budget import FleetLimits
from accelbench_provider.lifecycle.reservations import Reservations
from accelbench_provider.lifecycle.steps import GiveUp, WatchState
from accelbench_provider.protocol.layout import LIMITS, PLAN, attempt_path
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.spec.planning import make_plan
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.testing import Cloud
from tests.support.cloud import BUCKET, QUICK_CLOUD, Rental
from tests.support.histories import refused, run
from tests.support.runs import eventually, quick

pytestmark = pytest.mark.slow

TARGETS = {
    "folder": {"local": "cpu"},
    "gs": {"tpu": "v4-8", "zones": ["us-central2-b"]},
    "s3": {"ec2": "g6.xlarge", "regions": ["us-east-1"], "instance_profile": "accelbench"},
}
# Only the first process gets past a hold.
_WAITS = '[ -e "$0.seen" ] || { touch "$0.seen"; exit; }; while [ -e "$0" ]; do sleep 0.05; done'


@pytest.fixture
def hold(tmp_path, monkeypatch):
    """While this file exists, a runner finishes only its first experiment."""
    (path := tmp_path / "hold").touch()
    monkeypatch.setenv("ACCELBENCH_TEST_HOLD", str(path))
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture(params=TARGETS)
def rental(request, tmp_path, hold):
    """A run with one of two experiments measured, whose Airflow has died."""
    # Imported first, so that Airflow keeps the tests' home and not the command's.
    from accelbench_provider.triggers.payload import TriggerPayload, WatchSession

    target = parse_target(TARGETS[request.param])
    with Cloud(tmp_path / "cloud", delay=0.05) as cloud, mock.patch.dict(os.environ):
        cloud.add_bucket(BUCKET, tmp_path / "bucket")
        if target.is_remote:
            rental = Rental(cloud, target, quick("mlp", repeats=2))
        else:
            waits = Command(["sh", "-c", _WAITS, str(hold)], repeats=2)
            rental = Rental(cloud, target, waits, results=str(tmp_path / "results"))
        for name, connection in rental.connections.items():
            connection["extra"][EMULATOR_KEY] |= QUICK_CLOUD
            os.environ[connection_variable(name)] = json.dumps(connection)
        files, rental.url = rental.files, rental.files.store.url
        plan = make_plan(rental.run, rental.workloads, rental.target, False, target.is_remote)
        files.put(PLAN, plan)
        rental.plan()
        limits = FleetLimits(500.0, 3)

        def task(goal):
            payload = (goal, files.url(PLAN), WatchState(time.time()), plan.installation)
            return WatchSession(TriggerPayload(*payload, plan.target_spec, limits=limits), print)

        rental.task, provision = task, task("started")
        eventually(lambda: provision.advance() and files.outcomes())
        yield rental
        airflow_credentials.cache_clear()


def rows(*arguments):
    ran = run(*arguments, "--format", "jsonl")
    assert ran.code == 0, ran
    return [json.loads(line) for line in ran.out.splitlines()]


def test_a_run_is_listed_cancelled_rerun_excluded_and_pruned_in_every_store(rental, hold):
    url, files, fleet = rental.url, rental.files, ("--fleet", "fleet")
    ((first,), plan) = files.outcomes(), files.read(PLAN)
    (machine,) = rows("status", url, *fleet)
    assert (machine["run"], machine["state"]) == (files.run, "running")
    assert (machine["cost"] > 0) == rental.target.is_remote
    assert machine["requested"] < machine["ends_by"] < machine["expires"]
    assert [row["state"] for row in rows("runs", url, *fleet)] == ["running"]
    assert "has not finished" in refused("rerun", url, "latest")
    assert "Nothing to prune" in run("prune", url, "--older-than", "0d", "--yes").out

    assert run("cancel", url, "latest", *fleet).code == 0
    assert (rental.cloud.resources(), rental.provisioner.owned()) == ([], [])
    assert rows("status", url) == []
    assert [row["state"] for row in rows("runs", url)] == ["cancelled"]
    assert "already finished (cancelled)" in refused("cancel", url, "latest")
    # Airflow comes back, and starts its next task.
    assert rental.task("finished").advance() == GiveUp("the run was cancelled")
    assert len(rental.entries()) == 1

    hold.unlink()
    assert run("rerun", url, "latest", "--dry-run").out.count("would measure") == 1
    assert len(rental.entries()) == 1
    assert (ran := run("rerun", url, files.run[:8], *fleet)).code == 0, ran
    assert (rental.cloud.resources(), files.read(PLAN)) == ([], plan)
    assert [name for name in files.outcomes() if name.key == first.key] == [first]
    assert files.get(LIMITS, FleetLimits) == FleetLimits(500.0, 3)
    (account,) = Reservations(files, time.time).read().accounts
    assert (account.settled, account.bookings) == (2, ())
    records = rows("results", url)
    timed = [r["process"] for r in records if r["metric"] in ("step_time", "wall_time")]
    assert sorted(timed) == [0, 1]
    assert "nothing is rented" in run("rerun", url, "latest").err

    assert run("exclude", url, "latest", "--reason", "[bold]noisy", *fleet).code == 0
    (row,) = rows("runs", url)
    assert (row["state"], row["excluded"]) == ("passed", "[bold]noisy")
    assert "excluded: [bold]noisy" in run("runs", url).out
    assert row["cost"] == pytest.approx(sum(a["cost"] for a in rows("costs", url, "--run", "all")))
    assert "is excluded" in refused("results", url, "--run", "latest")
    assert run("exclude", url, "latest", "--undo").code == 0

    before = files.walk()
    assert "heartbeats" in run("prune", url, "--older-than", "0d", *fleet).out
    assert files.walk() == before
    assert "Deleted" in run("prune", url, "--older-than", "0d", "--yes").out
    gone = {info.name for info in before} - {info.name for info in files.walk()}
    assert gone
    assert gone == {i.name for i in before if "/heartbeats/" in i.name or "/logs/" in i.name}
    assert rows("results", url) == records
    assert "were pruned" in (logs := run("logs", url)).err
    assert logs.code == 0


@pytest.mark.parametrize("rental", ["gs"], indirect=True)
def test_a_rerun_counts_what_the_run_spent_even_after_its_reservations_are_forgotten(rental, hold):
    url, files, store = rental.url, rental.files, rental.files.store
    assert run("cancel", url, "latest").code == 0
    hold.unlink()
    (entry,) = rental.entries()
    store.delete(f"runs/fleet/{files.run}/{files.target}/{attempt_path(1, 'usage')}")
    hours = 499 / rental.target.hourly_price
    Ledger(files).note_usage(entry.attempt, replace(entry.usage, run=3600 * hours))
    for info in store.walk("bookings"):
        store.delete(info.name)

    ran = run("rerun", url, "latest")
    assert (ran.code, "max_cost is used up" in ran.err, len(rental.entries())) == (1, True, 1)
    store.delete(f"runs/fleet/{files.run}/{files.target}/{LIMITS}")
    assert "Give it with --max-cost" in refused("rerun", url, "latest")
    assert run("rerun", url, "latest", "--max-cost", "1000").code == 0


@pytest.mark.parametrize("rental", ["gs"], indirect=True)
def test_a_cancel_that_cannot_finish_says_so_and_can_be_repeated(rental):
    url, faults = rental.url, rental.cloud.faults
    rule = faults.permission_denied.set(service="storage", method="create_object")
    assert "cannot write" in refused("cancel", url, "latest")
    assert rental.entries()[0].ending is None
    rule.cleared = True

    rule = faults.permission_denied.set(service="tpu")
    ran = run("cancel", url, "latest", "--timeout", "200ms")
    assert (ran.code, "may still be running" in ran.err) == (1, True)
    rule.cleared = True

    rental.files.replace(attempt_path(1), b"{")
    ran = run("cancel", url, "latest")
    assert (ran.code, "is damaged" in ran.err, rental.cloud.resources()) == (1, True, [])


@pytest.mark.parametrize("rental", ["gs"], indirect=True)
def test_a_run_whose_cloud_is_out_of_reach_is_left_to_its_own_tasks(rental, tmp_path):
    """This is the folder behind the bucket, which is all that `run --emulate` leaves a user."""
    folder = tmp_path / "bucket/results"

    def drive():
        eventually(lambda: "cancelled" in Ledger(rental.files).read().notes)
        rental.whole()

    (airflow := threading.Thread(target=drive)).start()
    ran = run("cancel", folder, "latest")
    airflow.join()
    assert (ran.code, rental.cloud.resources(), len(rental.entries())) == (0, [], 1)
    assert "it is emulated" in refused("rerun", folder, "latest")

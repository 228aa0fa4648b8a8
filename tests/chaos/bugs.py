"""Bugs to plant in the production code, each with the promise that the audit must find broken."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from unittest import mock

from accelbench_provider.lifecycle import cloud_calls, decisions, locations, reaper
from accelbench_provider.lifecycle.budget import AttemptLimits
from accelbench_provider.lifecycle.reservations import Reservations, ReservationState
from accelbench_provider.lifecycle.run_reconciler import RunReconciler
from accelbench_provider.lifecycle.steps import RecordUsage
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.provisioners import labels
from accelbench_provider.provisioners.aws import launch, provisioner
from accelbench_provider.provisioners.base import Observation, ProvisionError, UnexpectedReply
from accelbench_provider.provisioners.gcp.gke import jobs as gke_jobs
from accelbench_provider.provisioners.gcp.gke import pools as gke_pools
from accelbench_provider.provisioners.gcp.gke import provisioner as gke
from accelbench_provider.provisioners.gcp.tpu import provisioner as tpu
from accelbench_provider.provisioners.ssh.provisioner import SshProvisioner
from accelbench_provider.results import compaction
from tests.chaos import hosts
from tests.chaos.scenarios import EC2, OTHER_SEEDS, SSH_HOST, draw
from tests.chaos.simulation import Simulation

MAX_LIFECYCLES = 1000


@dataclass(frozen=True)
class Bug:
    guard: str
    promise: str
    places: tuple
    name: str
    # Takes the real function, and then that function's arguments.
    wrong: Callable
    # Passes over the seeds that have no way to reach the bug.
    suits: Callable
    first_seed: int


BUGS = {}


def bug(guard, promise, places, name, suits=lambda scenario: True, first_seed=0):
    """Describes the bug by the docstring of what it decorates."""

    def register(wrong):
        owners = places if isinstance(places, tuple) else (places,)
        BUGS[wrong.__doc__.rstrip(".")] = Bug(
            guard, promise, owners, name, wrong, suits, first_seed
        )
        return wrong

    return register


@contextlib.contextmanager
def planted(bug):
    with contextlib.ExitStack() as stack:
        for place in bug.places:
            real = getattr(place, bug.name)

            def wrong(*arguments, real=real, **options):
                return bug.wrong(real, *arguments, **options)

            stack.enter_context(mock.patch.object(place, bug.name, wrong))
        yield


def catch(name):
    """The first seed that shows the bug, and how many were simulate. None if it goes uncaught."""
    found = BUGS[name]
    seeds = (seed for seed in itertools.count(found.first_seed) if found.suits(draw(seed)))
    for simulate, seed in enumerate(itertools.islice(seeds, MAX_LIFECYCLES), 1):
        with planted(found):
            broken = Simulation(draw(seed)).run().audit.broken
        if found.promise in broken and not Simulation(draw(seed)).run().audit.broken:
            return seed, simulate
    return None


def table(catches):
    lines = ["| Guard | Planted bug | Breaks | Caught by |", "|---|---|---|---|"]
    for (name, found), catch in zip(BUGS.items(), catches, strict=True):
        by = f"seed {catch[0]}, lifecycle {catch[1]}" if catch else "**nothing**"
        lines.append(f"| {found.guard} | {name} | {found.promise} | {by} |")
    return "\n".join(lines)


def _on(kind):
    return lambda scenario: scenario.targets[0].kind == kind


def _on_other(kind, suits):
    return {"suits": lambda s: _on(kind)(s) and suits(s), "first_seed": OTHER_SEEDS}


def _has_no_labels(scenario):
    return _on("TPU VM")(scenario) and not scenario.readings["tpu_labels_returned"]


def _is_abandoned(scenario):
    return any(event == "airflow dies" and time < 300 for time, event, _ in scenario.events)


def _hangs_unwatched(scenario):
    hangs = any(behaviour.kind in ("hangs", "never boots") for behaviour in scenario.behaviours[:1])
    return hangs and _is_abandoned(scenario)


@bug("teardown", "teardown", TeardownReconciler, "_observe")
def _accepted_is_gone(real, self, resource):
    """A delete that is under way passes for one that has finished."""
    seen = real(self, resource)
    return Observation("absent") if seen.phase == "deleting" else seen


@bug("teardown", "teardown", gke.GkeProvisioner, "observe", _on("new node pool"))
def _job_is_all(real, self, resource):
    """A pool is overlooked once its Job has gone."""
    seen = real(self, resource)
    return Observation("absent") if seen.detail == "the Job is gone" else seen


@bug("teardown", "stop", TeardownReconciler, "do_without_store", lambda s: s.store_fault == "full")
def _needs_the_store(real, self, error):
    """Teardown deletes nothing until it can write its ledger."""
    raise error


@bug("own deadline", "own deadline", tpu.TpuProvisioner, "_metadata", _hangs_unwatched)
def _deadline_in_milliseconds(real, self, attempt):
    """A TPU is given its deadline in milliseconds."""
    return real(self, attempt) | {"accelbench-deadline": str(int(attempt.self_delete_at * 1000))}


@bug("own deadline", "own deadline", gke_jobs, "job_for", _hangs_unwatched)
def _endless_job(real, *arguments):
    """A Job has no deadline."""
    job = real(*arguments)
    del job["spec"]["activeDeadlineSeconds"]
    return job


@bug("own deadline", "own deadline", gke_pools.NodePools, "_definition", _is_abandoned)
def _fixed_pool(real, self, attempt):
    """A pool cannot scale to zero."""
    pool = real(self, attempt)
    pool.autoscaling.min_node_count = 1
    return pool


@bug("reaper", "leak", reaper, "why_reap", _hangs_unwatched)
def _reaps_late(real, owned, *arguments):
    """The reaper allows half an hour past an expiry."""
    return real(replace(owned, expires=owned.expires + 1800), *arguments)


@bug("reaper", "reaped", reaper, "why_reap")
def _reaps_early(real, owned, *arguments):
    """The reaper's clock is two hours fast."""
    return real(replace(owned, expires=owned.expires - 7200), *arguments)


@bug("reaper", "reaped", reaper, "is_held", lambda scenario: scenario.hold > 0)
def _reaps_held(real, *arguments):
    """The reaper knows nothing of holds."""
    return False


@bug("reaper", "leak", locations, "register", _is_abandoned)
def _no_index(real, *arguments):
    """Where a run rents is not noted for the reaper."""


@bug("ledger first", "ledger", RunReconciler, "_open")
def _creates_first(real, self, attempt):
    """The machine is asked for before the ledger names it."""
    with contextlib.suppress(ProvisionError):
        self.provisioner.start(attempt)
    real(self, attempt)


@bug("release first", "two attempts", decisions, "_step_for_ended", lambda s: bool(s.behaviours))
def _does_not_wait(real, entry, *arguments):
    """The next attempt starts before the last is gone."""
    return RecordUsage(entry)


@bug("budget", "max_cost", AttemptLimits, "of", lambda s: s.budget == 0 and _hangs_unwatched(s))
def _half_price(real, *arguments):
    """A machine is booked at half its price."""
    limits = real(*arguments)
    return replace(limits, hourly=limits.hourly / 2)


@bug(
    "budget", "max_cost", Reservations, "charge", lambda s: s.budget == 0 and len(s.behaviours) > 2
)
def _spent_is_forgotten(real, self, number, billed_seconds):
    """What a lost machine cost is handed back."""
    real(self, number, 0)


@bug(
    "budget",
    "max_machines",
    ReservationState,
    "remaining",
    lambda s: s.max_machines and len(s.targets) > 1,
)
def _counts_its_own(real, self, own, *arguments):
    """A target counts only its own machines."""
    return real(ReservationState((own,)), own, *arguments)


@bug("ownership", "foreign", (labels, tpu, gke, gke_pools), "ownership", lambda s: s.has_neighbours)
def _any_owner(real, scope, name, tags, *zone):
    """Any installation's label passes for ours."""
    ours = {labels.OWNER: scope.owner} if labels.OWNER in (tags or {}) else {}
    return real(scope, name, {**(tags or {}), **ours}, *zone)


@bug("ownership", "teardown", labels, "_unlabelled", _has_no_labels)
def _labels_or_nothing(real, *arguments):
    """A TPU that comes back without labels passes for a stranger's."""
    return


@bug("resume", "recovery", cloud_calls, "start", lambda s: s.must_succeed and "garbled" in str(s))
def _unreadable_is_fatal(real, *arguments):
    """A create whose reply cannot be read is given up."""
    try:
        real(*arguments)
    except UnexpectedReply as error:
        raise ProvisionError("fatal", str(error)) from error


@bug("resume", "records", compaction, "winners", lambda s: "cut off" in str(s.behaviours))
def _every_outcome_counts(real, names):
    """A late write from an old attempt counts as well."""
    return dict(enumerate(names))


@bug("resume", "records", RunReconciler, "_shards_with_work", lambda s: bool(s.behaviours))
def _some_is_all(real, self, history):
    """One record passes for a finished shard."""
    return [left and not self.scope.files.outcomes() for left in real(self, history)]


@bug(
    "resume", "recovery", decisions, "why_give_up", lambda s: s.must_succeed and bool(s.behaviours)
)
def _never_replaces(real, history, state, policy, now):
    """A lost machine is not replaced."""
    return real(history, state, replace(policy, replacements=0), now)


@bug(
    "release first",
    "two attempts",
    provisioner.Ec2Provisioner,
    "_possible_instance",
    **_on_other(EC2, lambda scenario: scenario.listing_lag == 300),
)
def _unlisted_is_absent(real, self, resource):
    """An instance that EC2 does not list yet passes for none."""
    return


@bug("own deadline", "own deadline", launch, "boot_settings", **_on_other(EC2, _hangs_unwatched))
def _endless_instance(real, scope, attempt, *arguments):
    """An instance is given its deadline in milliseconds."""
    return real(scope, attempt, *arguments) | {"deadline": str(int(attempt.self_delete_at * 1000))}


@bug(
    "own deadline", "own deadline", SshProvisioner, "_call", **_on_other(SSH_HOST, _hangs_unwatched)
)
def _endless_lease(real, self, command, **arguments):
    """A host is given its deadline in milliseconds."""
    if command == "start":
        arguments["job"]["deadline"] *= 1000
    return real(self, command, **arguments)


@bug("lease", "one host", hosts, "ahead_of", **_on_other(SSH_HOST, lambda s: s.host_taken_for))
def _own_leases_only(real, own, leases, *arguments):
    """Another installation's lease keeps nobody off a host."""
    return real(own, [lease for lease in leases if lease.request.owner == own.owner], *arguments)

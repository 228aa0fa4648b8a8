"""Bugs to plant in the production code, each with the promise that the audit must find broken."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from unittest import mock

from accelbench_provider.lifecycle import cloud_calls, decisions, locations, reaper
from accelbench_provider.lifecycle.budget import AttemptLimits
from accelbench_provider.lifecycle.cancel import CancelReconciler
from accelbench_provider.lifecycle.reservations import Reservations, ReservationState
from accelbench_provider.lifecycle.run_reconciler import RunReconciler
from accelbench_provider.lifecycle.steps import RecordUsage
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.provisioners import labels
from accelbench_provider.provisioners.aws import launch, provisioner
from accelbench_provider.provisioners.base import Observation, ProvisionError, UnexpectedReply
from accelbench_provider.provisioners.gcp.gke import jobs as gke_jobs
from accelbench_provider.provisioners.gcp.gke import pools as gke_pools
from accelbench_provider.provisioners.gcp.gke import provisioner as gke
from accelbench_provider.provisioners.gcp.tpu import provisioner as tpu
from accelbench_provider.provisioners.ssh.provisioner import SshProvisioner
from accelbench_provider.results.storage import compaction
from tests.chaos import hosts
from tests.chaos.scenarios import EC2, SSH_HOST, draw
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
    # Whether a scenario can reach the bug at all.
    suits: Callable
    # A seed known to catch it. If a change to the code stops that, later seeds are searched.
    seed: int


BUGS = {}


def bug(guard, promise, places, name, suits=lambda scenario: True, *, seed):
    """Register the decorated function as a bug, which its docstring describes."""

    def register(wrong):
        owners = places if isinstance(places, tuple) else (places,)
        BUGS[wrong.__doc__.rstrip(".")] = Bug(guard, promise, owners, name, wrong, suits, seed)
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
    """Return a seed that catches the bug and how many seeds were tried, or None if none does."""
    found = BUGS[name]
    seeds = (seed for seed in itertools.count(found.seed) if found.suits(draw(seed)))
    for tried, seed in enumerate(itertools.islice(seeds, MAX_LIFECYCLES), 1):
        with planted(found):
            broken = Simulation(draw(seed)).run().audit.broken
        if found.promise in broken and not Simulation(draw(seed)).run().audit.broken:
            return seed, tried
    return None


def table(caught_by):
    lines = ["| Guard | Planted bug | Breaks | Caught by |", "|---|---|---|---|"]
    for (name, found), result in zip(BUGS.items(), caught_by, strict=True):
        by = f"seed {result[0]}, lifecycle {result[1]}" if result else "**nothing**"
        lines.append(f"| {found.guard} | {name} | {found.promise} | {by} |")
    return "\n".join(lines)


def _on(kind, suits=lambda scenario: True):
    return lambda scenario: scenario.targets[0].kind == kind and suits(scenario)


def _has_no_labels(scenario):
    return _on("TPU VM")(scenario) and not scenario.assumptions["tpu_labels_returned"]


def _is_abandoned(scenario):
    return any(event == "airflow dies" and time < 300 for time, event, _ in scenario.events)


def _hangs_unwatched(scenario):
    hangs = any(behaviour.kind in ("hangs", "never boots") for behaviour in scenario.behaviours[:1])
    return hangs and _is_abandoned(scenario)


@bug("teardown", "teardown", TeardownReconciler, "_observe", seed=1)
def _accepted_is_gone(real, self, resource):
    """A delete that is under way passes for one that has finished."""
    seen = real(self, resource)
    return Observation("absent") if seen.phase == "deleting" else seen


@bug("teardown", "teardown", gke.GkeProvisioner, "observe", _on("new node pool"), seed=8)
def _job_is_all(real, self, resource):
    """A pool is overlooked once its Job has gone."""
    seen = real(self, resource)
    return Observation("absent") if seen.detail == "the Job is gone" else seen


@bug(
    "teardown",
    "stop",
    TeardownReconciler,
    "do_without_store",
    lambda s: s.store_fault == "full",
    seed=68,
)
def _needs_the_store(real, self, error):
    """Teardown deletes nothing until it can write its ledger."""
    raise error


@bug("own deadline", "own deadline", tpu.TpuProvisioner, "_metadata", _hangs_unwatched, seed=229)
def _deadline_in_milliseconds(real, self, attempt):
    """A TPU is given its deadline in milliseconds."""
    return real(self, attempt) | {"accelbench-deadline": str(int(attempt.self_delete_at * 1000))}


@bug("own deadline", "own deadline", gke_jobs, "job_for", _hangs_unwatched, seed=105)
def _endless_job(real, *arguments):
    """A Job has no deadline."""
    job = real(*arguments)
    del job["spec"]["activeDeadlineSeconds"]
    return job


@bug("own deadline", "own deadline", gke_pools.NodePools, "_definition", _is_abandoned, seed=709)
def _fixed_pool(real, self, attempt):
    """A pool cannot scale to zero."""
    pool = real(self, attempt)
    pool.autoscaling.min_node_count = 1
    return pool


@bug("reaper", "leak", reaper, "why_reap", _hangs_unwatched, seed=119)
def _reaps_late(real, owned, *arguments):
    """The reaper allows half an hour past an expiry."""
    return real(replace(owned, expires=owned.expires + 1800), *arguments)


@bug("reaper", "reaped", reaper, "why_reap", seed=3)
def _reaps_early(real, owned, *arguments):
    """The reaper's clock is two hours fast."""
    return real(replace(owned, expires=owned.expires - 7200), *arguments)


@bug("reaper", "reaped", reaper, "is_held", lambda scenario: scenario.hold > 0, seed=118)
def _reaps_held(real, *arguments):
    """The reaper knows nothing of holds."""
    return False


@bug("reaper", "leak", locations, "register", _is_abandoned, seed=20)
def _no_index(real, *arguments):
    """Where a run rents is not noted for the reaper."""


@bug("ledger first", "ledger", RunReconciler, "_open", seed=0)
def _creates_first(real, self, attempt):
    """The machine is asked for before the ledger names it."""
    with contextlib.suppress(ProvisionError):
        self.provisioner.start(attempt)
    real(self, attempt)


@bug(
    "release first",
    "two attempts",
    decisions,
    "_step_for_ended",
    lambda s: bool(s.behaviours),
    seed=202,
)
def _does_not_wait(real, entry, *arguments):
    """The next attempt starts before the last is gone."""
    return RecordUsage(entry)


@bug(
    "budget",
    "max_cost",
    AttemptLimits,
    "of",
    lambda s: s.budget == 0 and _hangs_unwatched(s),
    seed=119,
)
def _half_price(real, *arguments):
    """A machine is booked at half its price."""
    limits = real(*arguments)
    return replace(limits, hourly=limits.hourly / 2)


@bug(
    "budget",
    "max_cost",
    Reservations,
    "charge",
    lambda s: s.budget == 0 and len(s.behaviours) > 2,
    seed=939,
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
    seed=13,
)
def _counts_its_own(real, self, own, *arguments):
    """A target counts only its own machines."""
    return real(ReservationState((own,)), own, *arguments)


@bug(
    "ownership",
    "foreign",
    (labels, tpu, gke, gke_pools),
    "ownership",
    lambda s: s.has_neighbours,
    seed=9,
)
def _any_owner(real, scope, name, tags, *zone):
    """Any installation's label passes for ours."""
    ours = {labels.OWNER: scope.owner} if labels.OWNER in (tags or {}) else {}
    return real(scope, name, {**(tags or {}), **ours}, *zone)


@bug("ownership", "teardown", labels, "_unlabelled", _has_no_labels, seed=1)
def _labels_or_nothing(real, *arguments):
    """A TPU that comes back without labels passes for a stranger's."""
    return


@bug(
    "resume",
    "recovery",
    cloud_calls,
    "start",
    lambda s: s.must_succeed and "garbled" in str(s),
    seed=198,
)
def _unreadable_is_fatal(real, *arguments):
    """A create whose reply cannot be read is given up."""
    try:
        real(*arguments)
    except UnexpectedReply as error:
        raise ProvisionError("fatal", str(error)) from error


@bug(
    "resume",
    "records",
    compaction,
    "latest_outcomes",
    lambda s: "cut off" in str(s.behaviours),
    seed=12,
)
def _every_outcome_counts(real, names):
    """A late write from an old attempt counts as well."""
    return dict(enumerate(names))


@bug("resume", "records", RunReconciler, "_shards_with_work", lambda s: bool(s.behaviours), seed=3)
def _some_is_all(real, self, history):
    """One record passes for a finished shard."""
    return [left and not self.scope.files.outcomes() for left in real(self, history)]


@bug(
    "resume",
    "recovery",
    decisions,
    "why_give_up",
    lambda s: s.must_succeed and bool(s.behaviours),
    seed=3,
)
def _never_replaces(real, history, state, policy, now):
    """A lost machine is not replaced."""
    return real(history, state, replace(policy, replacements=0), now)


@bug(
    "release first",
    "two attempts",
    provisioner.Ec2Provisioner,
    "_possible_instance",
    _on(EC2, lambda scenario: scenario.listing_lag == 300),
    seed=1_000_025,
)
def _unlisted_is_absent(real, self, resource):
    """An instance that EC2 does not list yet passes for none."""
    return


@bug(
    "own deadline",
    "own deadline",
    launch,
    "boot_settings",
    _on(EC2, _hangs_unwatched),
    seed=1_003_834,
)
def _endless_instance(real, scope, attempt, *arguments):
    """An instance is given its deadline in milliseconds."""
    return real(scope, attempt, *arguments) | {"deadline": str(int(attempt.self_delete_at * 1000))}


@bug(
    "own deadline",
    "own deadline",
    SshProvisioner,
    "_call",
    _on(SSH_HOST, _hangs_unwatched),
    seed=1_000_387,
)
def _endless_lease(real, self, command, **arguments):
    """A host is given its deadline in milliseconds."""
    if command == "start":
        arguments["job"]["deadline"] *= 1000
    return real(self, command, **arguments)


@bug(
    "lease",
    "one host",
    hosts,
    "ahead_of",
    _on(SSH_HOST, lambda s: s.host_taken_for),
    seed=1_000_008,
)
def _own_leases_only(real, own, leases, *arguments):
    """Another installation's lease keeps nobody off a host."""
    return real(own, [lease for lease in leases if lease.request.owner == own.owner], *arguments)


@bug("cancel", "cancel", CancelReconciler, "_act", lambda s: s.cancelled_at == 1, seed=2_000_012)
def _cancel_writes_closing(real, self, step):
    """A cancel leaves the note of a teardown, so the next task takes itself for cleared."""
    self.opening_note = "closing"
    return real(self, step)


@bug("cancel", "cancel", GroupFiles, "read_shared", lambda s: s.starts_at, seed=2_000_002)
def _late_target_is_not_cancelled(real, self, name):
    """A target that starts after a cancel does not look for one."""
    return

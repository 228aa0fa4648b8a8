"""Works out what an attempt can cost, and divides `max_cost` between a run's targets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import Target

# Seconds from the runner's `stop_by`, and any hold, to the machine's expiry.
EXPIRY_MARGIN = 600.0
# Billing can outlast an expiry by this much: GKE removes an idle node after ten minutes.
BILLING_TAIL = 600.0
# A machine is not worth starting with fewer seconds than this for booting and measuring.
MIN_WORK = 900.0
_UNLIMITED_MACHINES = 1_000_000


@dataclass(frozen=True)
class FleetLimits:
    """A fleet's limits on money and machines. If none is set, attempts are not reserved."""

    max_cost: float | None = None
    max_machines: int | None = None
    # The user set no `max_cost`, so the run may spend what one machine for each shard costs.
    has_default_cost: bool = False

    @classmethod
    def of(cls, settings: Settings) -> FleetLimits:
        # Always set a limit: the reaper finds an abandoned run's attempts by their reservations.
        machines = settings.max_machines or _UNLIMITED_MACHINES
        if settings.max_cost is None:
            return cls(None, machines, has_default_cost=True)
        return cls(None if settings.max_cost == "none" else settings.max_cost, machines)

    def with_default_cost(self, dollars: float, share: float) -> FleetLimits:
        """Fill in the default `max_cost`, given that one target needs `dollars`, its `share`."""
        if not self.has_default_cost:
            return self
        if not (dollars and share):
            return FleetLimits(None, self.max_machines)
        return replace(self, max_cost=dollars / share)


@dataclass(frozen=True)
class AttemptLimits:
    """One attempt's on-demand price in US dollars an hour, and its time limits in seconds."""

    hourly: float
    queue: float
    boot: float
    measuring: float
    hold: float

    @classmethod
    def of(cls, target: Target, measuring: float) -> AttemptLimits:
        queue, boot = target.queue_timeout.total_seconds(), target.boot_timeout.total_seconds()
        hold = target.hold.total_seconds() if target.hold else 0.0
        return cls(target.hourly_price, queue, boot, measuring, hold)

    @property
    def work(self) -> float:
        """The longest time from the request until the runner stops."""
        return self.queue + self.boot + self.measuring

    @property
    def overhead(self) -> float:
        """The longest that a machine can be billed after its runner stops."""
        return self.hold + EXPIRY_MARGIN + BILLING_TAIL

    @property
    def worst_cost(self) -> float:
        """The most that an attempt can cost. With Airflow down, its queue may end at once."""
        return self.hourly * (self.work + self.overhead) / 3600

    @property
    def start_cost(self) -> float:
        """The smallest budget with which an attempt is started."""
        return self.hourly * (min(self.work, MIN_WORK) + self.overhead) / 3600

    def work_for(self, dollars: float | None) -> float | None:
        """Return the seconds of work that `dollars` pay for, or None if too few to start."""
        if dollars is None or not self.hourly:
            return self.work
        # Sums that were divided and added up again differ in their last digits.
        if dollars < self.start_cost - 1e-6:
            return None
        return 3600 * dollars / self.hourly - self.overhead


def attempt_limits(selection: Selection, settings: Settings) -> AttemptLimits:
    target = selection.target.with_hold(settings)
    return AttemptLimits.of(target, sum(target.timeout_of(w) for w in selection.workloads))


def cost_shares(
    selections: Mapping[str, Selection], settings: Settings, copies: Mapping[str, int] | None = None
) -> dict[str, float]:
    """Return each running target's fraction of `max_cost`. Raise if it cannot start them all.

    Each target gets enough to start. The rest is divided by how much more each could use. A
    target in a mapped task group counts once for each of its `copies`, which share its fraction.
    """
    start, worst = {}, {}
    for label, selection in selections.items():
        if not selection.skipped:
            limits = attempt_limits(selection, settings)
            shards = selection.target.shard_count(selection.workloads)
            shards *= (copies or {}).get(label, 1)
            start[label], worst[label] = shards * limits.start_cost, shards * limits.worst_cost
    floor, ceiling = sum(start.values()), sum(worst.values())
    cap = FleetLimits.of(settings).max_cost
    if cap is None or cap >= ceiling:
        return {label: cost / (ceiling or 1) for label, cost in worst.items()}
    if cap < floor:
        raise SpecError(
            f"max_cost of ${cap:,.2f} cannot pay for starting and stopping these "
            f"machines. Raise it to at least {floor + 0.5:,.0f}, or run fewer targets or shards."
        )
    part = (cap - floor) / (ceiling - floor)
    return {k: (start[k] + part * (worst[k] - start[k])) / cap for k in worst}


def check_share(selection: Selection, settings: Settings, share: float) -> None:
    """Refuse a fraction of `max_cost` that cannot start a target's machines."""
    cap, shards = (
        FleetLimits.of(settings).max_cost,
        selection.target.shard_count(selection.workloads),
    )
    if cap and attempt_limits(selection, settings).work_for(cap * share / shards) is None:
        raise SpecError(
            f"max_cost of ${cap:,.2f} leaves ${cap * share:,.2f} for each copy of "
            f"{selection.target.label}, which cannot pay for starting and stopping its machines. "
            "Raise it, or map over fewer values."
        )

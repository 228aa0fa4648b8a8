"""What an attempt can cost, and how `max_cost` is shared between a run's targets. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import Target

# The runner stops at its `stop_by`; the machine's expiry comes this much, and any hold, later.
EXPIRY_MARGIN = 600.0
# Billing can outlast an expiry by this much: GKE removes an idle node after ten minutes.
BILLING_TAIL = 600.0
# A machine is not worth starting with less than this for booting and measuring.
MIN_WORK = 900.0
_ANY_NUMBER = 1_000_000


@dataclass(frozen=True)
class FleetLimits:
    """A fleet's limits. With none at all, no attempt is booked."""

    max_cost: float | None = None
    max_machines: int | None = None
    # The user set no `max_cost`, so the run may spend what one machine for each shard costs.
    has_default_cost: bool = False

    @classmethod
    def of(cls, settings: Settings) -> FleetLimits:
        # Never empty: the reaper finds an abandoned run's attempts through their bookings.
        machines = settings.max_machines or _ANY_NUMBER
        if settings.max_cost is None:
            return cls(None, machines, has_default_cost=True)
        return cls(None if settings.max_cost == "none" else settings.max_cost, machines)

    def with_default_cost(self, dollars: float, share: float) -> FleetLimits:
        """Work out the default from one target's need, and the share of the whole that this is."""
        if not self.has_default_cost:
            return self
        return FleetLimits(dollars / share if dollars and share else None, self.max_machines)


@dataclass(frozen=True)
class AttemptLimits:
    """Of one attempt on one target, in seconds and in US dollars an hour on demand."""

    hourly: float
    queue: float
    boot: float
    measuring: float
    hold: float

    @classmethod
    def of(cls, target: Target, measuring: float) -> AttemptLimits:
        return cls(
            target.hourly_price,
            target.queue_timeout.total_seconds(),
            target.boot_timeout.total_seconds(),
            measuring,
            target.hold.total_seconds() if target.hold else 0.0,
        )

    @property
    def work(self) -> float:
        """From the request until the runner stops, at the longest."""
        return self.queue + self.boot + self.measuring

    @property
    def overhead(self) -> float:
        return self.hold + EXPIRY_MARGIN + BILLING_TAIL

    def cost_of(self, work: float) -> float:
        """With Airflow down nobody sees the queue end, so all of it is taken to be billed."""
        return self.hourly * (work + self.overhead) / 3600

    @property
    def most(self) -> float:
        return self.cost_of(self.work)

    @property
    def least(self) -> float:
        return self.cost_of(min(self.work, MIN_WORK))

    def work_for(self, dollars: float | None) -> float | None:
        """The seconds of work that a sum pays for, or None if they are too few."""
        if dollars is None or not self.hourly:
            return self.work
        # Sums that were shared out and added up again differ in their last digits.
        if dollars < self.least - 1e-6:
            return None
        return 3600 * dollars / self.hourly - self.overhead


def attempt_limits(selection: Selection, settings: Settings) -> AttemptLimits:
    target = selection.target.with_hold(settings)
    return AttemptLimits.of(target, sum(target.timeout_of(w) for w in selection.workloads))


def cost_shares(selections: Mapping[str, Selection], settings: Settings) -> dict[str, float]:
    """Each running target's fraction of `max_cost`: enough to start, and the rest by its need."""
    least, most = {}, {}
    for label, selection in selections.items():
        if not selection.skipped:
            terms = attempt_limits(selection, settings)
            count = selection.target.shard_count(selection.workloads)
            least[label], most[label] = count * terms.least, count * terms.most
    floor, ceiling = sum(least.values()), sum(most.values())
    cap = FleetLimits.of(settings).max_cost
    if cap is None or cap >= ceiling:
        return {label: need / (ceiling or 1) for label, need in most.items()}
    if cap < floor:
        raise SpecError(
            f"max_cost of ${cap:,.2f} cannot pay for starting and stopping these "
            f"machines. Raise it to at least {floor + 0.5:,.0f}, or run fewer targets or shards."
        )
    part = (cap - floor) / (ceiling - floor)
    return {k: (least[k] + part * (most[k] - least[k])) / cap for k in most}

"""Decides where and when a shard's next attempt goes, and when to give up. Does no I/O.

A search is a series of attempts that got no machine. They share one `queue_timeout`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from accelbench_provider.lifecycle.budget import EXPIRY_MARGIN, AttemptLimits
from accelbench_provider.lifecycle.reservations import RemainingBudget
from accelbench_provider.lifecycle.steps import GiveUp, Open, ShardState, Step, Wait, backoff
from accelbench_provider.protocol.ledger import Ending, LedgerHistory
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.provisioners.base import Placement
from accelbench_provider.spec.values import format_duration

LOSSES = ("lost", "preempted")
_SHORTAGES = {
    "no_capacity": "no capacity",
    "no_quota": "no quota",
    "zero_quota": "no quota",
    "zone_refused": "no capacity",
    "slow_down": "no request was accepted",
}
# Asking again in the same place would get the same answer.
_PERMANENT_REFUSALS = {
    "zero_quota": "the quota is 0 or too small for one machine, and waiting will not help. "
    "Ask for more.",
    "zone_refused": "the project cannot have this machine there, and waiting will not help. "
    "Choose other `zones`, or another `capacity`.",
}
_MAX_NAMED = 5

_Ended = list[tuple[Attempt, Ending]]


@dataclass(frozen=True)
class FailoverPolicy:
    """What the decisions need to know about one target. Times are in seconds."""

    placements: tuple[Placement, ...]
    name_of: Callable[[int], str]
    price_of: Callable[[str], float]
    limits: AttemptLimits
    heartbeat_timeout: float
    poll_interval: float
    replacements: int


def why_give_up(
    history: LedgerHistory, state: ShardState, policy: FailoverPolicy, now: float
) -> str | None:
    """Return why a shard gets no further attempt, or None if it may have one."""
    if not (ended := _ended(history)):
        return None
    ending, search = ended[-1][1], _search(ended)
    if ending.cause in ("fatal", "stopped"):
        return ending.detail
    if (losses := sum(end.cause in LOSSES for _, end in ended)) > policy.replacements:
        lost = "the machine was lost:" if losses == 1 else f"{losses} machines were lost. The last:"
        return f"{lost} {ending.detail}"
    if not _usable_placements(ended, policy):
        refusals = {end.cause: end.detail for _, end in ended if end.cause in _PERMANENT_REFUSALS}
        return " ".join(f"{_PERMANENT_REFUSALS[why]} {detail}" for why, detail in refusals.items())
    if ending.cause in _SHORTAGES and now >= _give_up_at(search, state, policy, now):
        # The deadline cuts the last attempt short, so the one before it says more.
        ending = (search[:-1] or ended)[-1][1]
        what, limit = _SHORTAGES[ending.cause], format_duration(policy.limits.queue)
        return f"{what} within queue_timeout ({limit}). The last answer: {ending.detail}"
    return None


def next_attempt(
    shard: int,
    history: LedgerHistory,
    budget: RemainingBudget,
    shards_needing: int,
    state: ShardState,
    policy: FailoverPolicy,
    now: float,
) -> Step:
    """Open a shard's next attempt, or wait for the rate limit, a backoff or the budget."""
    if state.turn is not None and now < state.turn:
        return Wait("waiting for a turn to ask the cloud", state.turn)
    if budget.reserved and budget.reserved.shard == shard:
        return Open(budget.reserved)
    ended, limits = _ended(history), policy.limits
    search, usable = _search(ended), _usable_placements(ended, policy)
    give_up_at = _give_up_at(search, state, policy, now)

    def usable_after(attempt: Attempt) -> list[Placement]:
        index = policy.placements.index(_placement(attempt, policy))
        return [placement for placement in policy.placements[index + 1 :] if placement in usable]

    untried = usable_after(search[-1][0]) if search else usable
    if ended and ended[-1][1].before_start:
        # That placement could not keep a machine until its runner started, so try the next.
        untried = usable_after(ended[-1][0]) or usable
    if not untried:
        laps = sum(_placement(attempt, policy) == usable[-1] for attempt, _ in search)
        last, ending = search[-1]
        again = min(ending.time + backoff(laps, 3 * policy.poll_interval, last.name), give_up_at)
        if now < again:
            return Wait(f"{_SHORTAGES[ending.cause]} anywhere; trying again shortly", again)
        untried = usable

    if budget.full_until is not None:
        return Wait(_why_full(budget, budget.full_until), budget.full_until, "waiting")
    work = limits.work_for(budget.dollars and budget.dollars / shards_needing)
    if work is None and budget.dollars is not None:
        # Too little for all the shards that need a machine may still be enough for one.
        work = limits.work_for(min(budget.dollars, limits.start_cost))
    if work is None:
        if budget.refunds_until is not None:
            reason = "the rest of max_cost is reserved for other machines"
            return Wait(reason, budget.refunds_until, "waiting")
        return GiveUp(
            f"max_cost is used up: ${max(budget.dollars or 0, 0):,.2f} is left for this target, "
            f"and a start needs ${limits.start_cost:,.2f}. Set a higher max_cost, and clear `run` "
            "to measure the rest."
        )

    full_stop_by = give_up_at + limits.boot + limits.measuring
    stop_by = min(full_stop_by, now + work) if budget.dollars is not None else full_stop_by
    is_capped = stop_by < full_stop_by - 1
    # A shortage mostly shows as a queue that does not move, so each placement gets a share of time.
    move_on_times = [now + (give_up_at - now) / len(untried)] if len(untried) > 1 else []
    if is_capped:
        # Queueing uses up a capped attempt's time but costs nothing, so a new request regains it.
        move_on_times.append(min((now + stop_by) / 2, give_up_at))
    return Open(
        Attempt(
            number=history.next_number,
            round=history.round,
            name=policy.name_of(history.next_number),
            zone=untried[0].zone,
            capacity=untried[0].capacity,
            workers=untried[0].workers,
            shard=shard,
            created=now,
            queue_deadline=min(give_up_at, stop_by),
            move_on_at=min(move_on_times, default=None),
            give_up_at=give_up_at,
            stop_by=stop_by,
            capped=is_capped,
            hold=limits.hold,
            expires=stop_by + limits.hold + EXPIRY_MARGIN,
            price=policy.price_of(untried[0].capacity),
        )
    )


def _why_full(budget: RemainingBudget, until: float) -> str:
    named = [f"{a.attempt.name} ({a.target} of run {a.run})" for a in budget.active[:_MAX_NAMED]]
    if len(budget.active) > _MAX_NAMED:
        named.append(f"{len(budget.active) - _MAX_NAMED} more")
    return (
        f"the fleet holds max_machines: {', '.join(named)}. A place comes free when one of them is "
        f"gone, and by {timestamp(until)} at the latest"
    )


def _ended(history: LedgerHistory) -> _Ended:
    return [(entry.attempt, entry.ending) for entry in history.this_round if entry.ending]


def _search(ended: _Ended) -> _Ended:
    """Return the current search: the attempts since the last one that got a machine."""
    served = [index for index, (_, end) in enumerate(ended) if end.cause not in _SHORTAGES]
    return ended[served[-1] + 1 :] if served else ended


def _give_up_at(search: _Ended, state: ShardState, policy: FailoverPolicy, now: float) -> float:
    if not search:
        return now + policy.limits.queue
    last = search[-1][0]
    # Time spent waiting for the fleet's own limits does not count against `queue_timeout`.
    return (last.give_up_at or last.queue_deadline) + state.stalled


def _placement(attempt: Attempt, policy: FailoverPolicy) -> Placement:
    used = attempt.zone, attempt.capacity
    matching = (p for p in policy.placements if (p.zone, p.capacity) == used)
    return next(matching, policy.placements[-1])


def _usable_placements(ended: _Ended, policy: FailoverPolicy) -> list[Placement]:
    refused = {_placement(a, policy) for a, end in ended if end.cause in _PERMANENT_REFUSALS}
    return [placement for placement in policy.placements if placement not in refused]

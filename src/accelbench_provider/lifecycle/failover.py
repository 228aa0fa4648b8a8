"""Where and when a shard's next attempt goes, and when there is to be none. Pure."""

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
_LASTING_REFUSALS = {
    "zero_quota": "the quota is 0 or too small for one machine, and waiting will not help. "
    "Ask for more.",
    "zone_refused": "the project cannot have this machine there, and waiting will not help. "
    "Choose other `zones`, or another `capacity`.",
}

_MAX_NAMED = 5

_Tried = list[tuple[Attempt, Ending]]


@dataclass(frozen=True)
class FailoverPolicy:
    placements: tuple[Placement, ...]
    name: Callable[[int], str]
    price: Callable[[str], float]
    terms: AttemptLimits
    silence: float
    pause: float
    replacements: int


def why_no_more(
    history: LedgerHistory, track: ShardState, policy: FailoverPolicy, now: float
) -> str | None:
    tried = _tried(history)
    if not tried:
        return None
    ending = tried[-1][1]
    if ending.cause in ("fatal", "stopped"):
        return ending.detail
    if (losses := sum(end.cause in LOSSES for _, end in tried)) > policy.replacements:
        lost = "the machine was lost:" if losses == 1 else f"{losses} machines were lost. The last:"
        return f"{lost} {ending.detail}"
    if not _open_placements(tried, policy):
        refusals = {end.cause: end.detail for _, end in tried if end.cause in _LASTING_REFUSALS}
        return " ".join(f"{_LASTING_REFUSALS[why]} {said}" for why, said in refusals.items())
    if ending.cause in _SHORTAGES and now >= _give_up_at(_search(tried), track, policy, now):
        # The deadline cuts the last attempt short, so the one before it says more.
        ending = (_search(tried)[:-1] or tried)[-1][1]
        what, limit = _SHORTAGES[ending.cause], format_duration(policy.terms.queue)
        return f"{what} within queue_timeout ({limit}). The last answer: {ending.detail}"
    return None


def next_attempt(
    shard: int,
    history: LedgerHistory,
    room: RemainingBudget,
    askers: int,
    track: ShardState,
    policy: FailoverPolicy,
    now: float,
) -> Step:
    if track.turn is not None and now < track.turn:
        return Wait("waiting for a turn to ask the cloud", track.turn)
    if room.booked and room.booked.shard == shard:
        return Open(room.booked)
    tried, terms = _tried(history), policy.terms
    search, places = _search(tried), _open_placements(tried, policy)
    give_up_at = _give_up_at(search, track, policy, now)
    after = policy.placements.index(_placement(search[-1][0], policy)) + 1 if search else 0
    untried = [place for place in policy.placements[after:] if place in places]
    if tried and tried[-1][1].before_start:
        # A place that cannot keep a machine until its runner starts gives way to the next.
        after = policy.placements.index(_placement(tried[-1][0], policy)) + 1
        untried = [place for place in policy.placements[after:] if place in places] or places
    if not untried:
        laps = sum(_placement(attempt, policy) == places[-1] for attempt, _ in search)
        last, ending = search[-1]
        again = min(ending.time + backoff(laps, 3 * policy.pause, last.name), give_up_at)
        if now < again:
            return Wait(f"{_SHORTAGES[ending.cause]} anywhere; trying again shortly", again)
        untried = places

    if room.full_until is not None:
        return Wait(_why_full(room, room.full_until), room.full_until, "waiting")
    # Too little for all the shards that need a machine may still be enough for one.
    work = terms.work_for(room.dollars and room.dollars / askers)
    if work is None and room.dollars is not None:
        work = terms.work_for(min(room.dollars, terms.least))
    if work is None:
        if room.owed_until is not None:
            reason = "the rest of max_cost is reserved for other machines"
            return Wait(reason, room.owed_until, "waiting")
        return GiveUp(
            f"max_cost is used up: ${max(room.dollars or 0, 0):,.2f} is left for this target, and "
            f"a start needs ${terms.least:,.2f}. Set a higher max_cost, and clear `run` to measure "
            "the rest."
        )

    wanted = give_up_at + terms.boot + terms.measuring
    stop_by = min(wanted, now + work) if room.dollars is not None else wanted
    # Short capacity mostly shows as a queue that does not move, so each place gets a share.
    leaving = [now + (give_up_at - now) / len(untried)] if len(untried) > 1 else []
    if stop_by < wanted - 1:
        # A new request has all its time before it again, since a queue costs nothing.
        leaving.append(min((now + stop_by) / 2, give_up_at))
    return Open(
        Attempt(
            number=history.next_number,
            round=history.round,
            name=policy.name(history.next_number),
            zone=untried[0].zone,
            capacity=untried[0].capacity,
            workers=untried[0].workers,
            shard=shard,
            created=now,
            queue_deadline=min(give_up_at, stop_by),
            move_on_at=min(leaving, default=None),
            give_up_at=give_up_at,
            stop_by=stop_by,
            capped=stop_by < wanted - 1,
            hold=terms.hold,
            expires=stop_by + terms.hold + EXPIRY_MARGIN,
            price=policy.price(untried[0].capacity),
        )
    )


def _why_full(room: RemainingBudget, until: float) -> str:
    named = [f"{h.attempt.name} ({h.target} of run {h.run})" for h in room.holders[:_MAX_NAMED]]
    if len(room.holders) > _MAX_NAMED:
        named.append(f"{len(room.holders) - _MAX_NAMED} more")
    return (
        f"the fleet holds max_machines: {', '.join(named)}. A place comes free when one of them is "
        f"gone, and by {timestamp(until)} at the latest"
    )


def _tried(history: LedgerHistory) -> _Tried:
    return [(entry.attempt, entry.ending) for entry in history.this_round if entry.ending]


def _search(tried: _Tried) -> _Tried:
    """The tries since a machine was last held. One queue deadline covers them all."""
    held = [index for index, (_, end) in enumerate(tried) if end.cause not in _SHORTAGES]
    return tried[held[-1] + 1 :] if held else tried


def _give_up_at(search: _Tried, track: ShardState, policy: FailoverPolicy, now: float) -> float:
    if not search:
        return now + policy.terms.queue
    last = search[-1][0]
    # Waiting on the fleet's own limits is not queueing.
    return (last.give_up_at or last.queue_deadline) + track.stalled


def _placement(attempt: Attempt, policy: FailoverPolicy) -> Placement:
    same = (
        p for p in policy.placements if (p.zone, p.capacity) == (attempt.zone, attempt.capacity)
    )
    return next(same, policy.placements[-1])


def _open_placements(tried: _Tried, policy: FailoverPolicy) -> list[Placement]:
    shut = {_placement(a, policy) for a, end in tried if end.cause in _LASTING_REFUSALS}
    return [place for place in policy.placements if place not in shut]

"""What to do next about a group's machine. Pure: the same for every cloud, and for every task."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from accelbench_provider.lifecycle.steps import (
    End,
    GiveUp,
    Goal,
    Reached,
    Release,
    Start,
    Step,
    Wait,
    Watch,
    backoff,
    next_action_at,
)
from accelbench_provider.provisioners.base import Observation, Placement
from accelbench_provider.spec.values import format_duration
from accelbench_provider.wire.ledger import Entry, History
from accelbench_provider.wire.markers import Attempt

# The runner stops at its `stop_by`; the machine's expiry comes this much later.
EXPIRY_MARGIN = 600.0
# How long a machine may take to go. A TPU that is being provisioned cannot be deleted, and that
# has been seen to last two hours.
RELEASE_TIMEOUT = 3 * 3600.0

# How many lost machines are replaced in one round.
REPLACEMENTS = 2

_UNHEARD = "If that happens again, check that the machine may write to the results location."
_SHORTAGES = ("no_capacity", "no_quota")


@dataclass(frozen=True)
class Policy:
    placements: tuple[Placement, ...]
    name: Callable[[int], str]
    queue_timeout: float
    boot_timeout: float
    measuring_timeout: float
    silence: float
    pause: float
    replacements: int = REPLACEMENTS


@dataclass(frozen=True)
class Sight:
    """The ledger, and what can be seen of its last attempt."""

    history: History
    machine: Observation
    started: bool = False
    # The detail of the runner's done or failed marker, if there is one.
    done: str | None = None
    failed: str | None = None
    # When the quietest worker that has work left was last heard from.
    silent_since: float | None = None
    # Whether any experiment is left for this round. Known only when no attempt is live.
    pending: bool = True


def longest_attempt(queue_timeout: float, boot_timeout: float, measuring_timeout: float) -> float:
    """The seconds from an attempt's start to its expiry, which bound what it can be billed for."""
    return queue_timeout + boot_timeout + measuring_timeout + EXPIRY_MARGIN


def decide(goal: Goal, sight: Sight, watch: Watch, policy: Policy, now: float) -> Step:
    history = sight.history
    if history.round != watch.round:
        return GiveUp("the task was cleared, and a newer try has taken over")
    last = history.last
    if last and last.ending is None:
        return _about_live(goal, last, sight, watch, policy, now)
    return _about_next(sight, watch, policy, now)


def _why_stopped(history: History) -> str | None:
    if "cancelled" in history.notes:
        return "the run was cancelled"
    return "the group is being torn down" if "closing" in history.notes else None


def _about_live(
    goal: Goal, entry: Entry, sight: Sight, watch: Watch, policy: Policy, now: float
) -> Step:
    attempt, machine = entry.attempt, sight.machine
    # The runner's last word outranks whatever became of its machine afterwards.
    if sight.failed is not None:
        return End(attempt, "fatal", sight.failed)
    if sight.done is not None:
        return End(attempt, "done", sight.done)
    if attempt.round != watch.round:
        return End(attempt, "stopped", "its round is over")
    if reason := _why_stopped(sight.history):
        return End(attempt, "stopped", reason)
    if now >= attempt.expires:
        return End(attempt, "fatal", "the attempt reached its expiry unfinished")

    if not entry.requested:
        if now >= attempt.queue_deadline and not sight.started:
            return End(attempt, "no_capacity", watch.trouble or "the request was never accepted")
        again = next_action_at(watch, policy.pause)
        return Start(attempt) if now >= again else Wait("asking again shortly", again)
    if machine.phase == "broken":
        return End(attempt, machine.cause, machine.detail)
    if machine.phase in ("absent", "deleting"):
        hint = "" if sight.started else f" before its runner started. {_UNHEARD}"
        return End(attempt, "lost", f"{machine.detail or 'the machine disappeared'}{hint}")

    note = f": {machine.detail}" if machine.detail else ""
    if sight.started:
        if sight.silent_since is not None and now - sight.silent_since >= policy.silence:
            return End(attempt, "lost", f"no heartbeat for {format_duration(policy.silence)}")
        return Reached() if goal == "started" else Wait("measuring", attempt.expires)
    if watch.allocated_at is None:
        may_move_on = machine.phase == "queued" and machine.releasable and attempt.move_on_at
        if now >= (may_move_on or attempt.queue_deadline):
            return End(attempt, "no_capacity", f"still queued in {attempt.zone}{note}")
        return Wait(f"queued{note}", attempt.queue_deadline)
    if now - watch.allocated_at >= policy.boot_timeout:
        limit = format_duration(policy.boot_timeout)
        return End(
            attempt, "fatal", f"the runner did not start within boot_timeout ({limit}){note}"
        )
    return Wait(f"booting{note}", watch.allocated_at + policy.boot_timeout)


def _about_next(sight: Sight, watch: Watch, policy: Policy, now: float) -> Step:
    history = sight.history
    tried = [(entry.attempt, entry.ending) for entry in history.this_round if entry.ending]
    ending = tried[-1][1] if tried else None
    if not sight.pending or (ending and ending.cause == "done"):
        return Reached()
    if reason := _why_stopped(history):
        return GiveUp(reason)
    if ending and ending.cause in ("fatal", "stopped"):
        return GiveUp(ending.detail)
    losses = sum(end.cause == "lost" for _, end in tried)
    if ending and losses > policy.replacements:
        return GiveUp(f"{losses} machines were lost. The last: {ending.detail}")

    # One queue deadline covers all the tries since a machine was last held.
    short = []
    while tried and tried[-1][1].cause in _SHORTAGES:
        short.append(tried.pop()[0])
    queue_deadline = short[0].queue_deadline if short else now + policy.queue_timeout
    if ending and now >= queue_deadline:
        limit = format_duration(policy.queue_timeout)
        what = "quota" if ending.cause == "no_quota" else "capacity"
        return GiveUp(f"no {what} within queue_timeout ({limit}). The last answer: {ending.detail}")

    if history.last and history.last.ending and sight.machine.phase != "absent":
        limit_at = max(history.last.ending.time, watch.since) + RELEASE_TIMEOUT
        if now >= limit_at:
            return GiveUp(f"{history.last.attempt.name} could not be released. {watch.trouble}")
        if sight.machine.releasable and now >= next_action_at(watch, policy.pause):
            return Release()
        return Wait(f"releasing {history.last.attempt.name}", limit_at)

    laps, place = divmod(len(short), len(policy.placements))
    if ending and laps and not place:
        again = min(ending.time + backoff(laps, 3 * policy.pause), queue_deadline)
        if now < again:
            return Wait("no capacity anywhere; trying again shortly", again)
    number = history.last.attempt.number + 1 if history.last else 1
    placement = policy.placements[place]
    # Short capacity mostly shows as a queue that does not move, so each place gets a share.
    untried = len(policy.placements) - place
    stop_by = queue_deadline + policy.boot_timeout + policy.measuring_timeout
    return Start(
        Attempt(
            number=number,
            round=history.round,
            name=policy.name(number),
            zone=placement.zone,
            capacity=placement.capacity,
            workers=placement.workers,
            created=now,
            queue_deadline=queue_deadline,
            move_on_at=now + (queue_deadline - now) / untried if untried > 1 else None,
            stop_by=stop_by,
            expires=stop_by + EXPIRY_MARGIN,
        )
    )

"""What to do next about a group's machines. Pure: the same for every cloud, and for every task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from accelbench_provider.lifecycle.failover import LOSSES, FailoverPolicy, next_attempt, why_no_more
from accelbench_provider.lifecycle.reservations import RemainingBudget
from accelbench_provider.lifecycle.steps import (
    End,
    GiveUp,
    Goal,
    Pause,
    Reached,
    RecordUsage,
    Release,
    ShardState,
    Start,
    Step,
    Wait,
    WatchState,
    next_action_at,
)
from accelbench_provider.protocol.ledger import Cause, Ending, LedgerEntry, LedgerHistory
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.provisioners.base import Observation
from accelbench_provider.spec.values import format_duration

# How long a machine may take to go. A TPU that is being provisioned cannot be deleted, and that
# has been seen to last two hours.
RELEASE_TIMEOUT = 3 * 3600.0

_UNHEARD = "If that happens again, check that the machine may write to the results location."


@dataclass(frozen=True)
class ShardObservation:
    """One shard's part of the ledger, and what can be seen of its last attempt."""

    history: LedgerHistory
    machine: Observation
    started: bool = False
    done: Marker | None = None
    failed: Marker | None = None
    # When the quietest worker that has work left was last heard from.
    silent_since: float | None = None
    # Whether any experiment is left for this round. Known only when no attempt is live.
    pending: bool = True


def decide(
    goal: Goal,
    sights: Sequence[ShardObservation],
    room: RemainingBudget,
    watch: WatchState,
    policy: FailoverPolicy,
    now: float,
) -> Step:
    """One step for the whole group. A shard that gives up does not stop the others."""
    tracks = [watch.track(shard) for shard in range(len(sights))]
    verdicts = [_verdict(s, track, policy, now) for s, track in zip(sights, tracks, strict=True)]
    # What is left of the money is for all the shards that still need a machine.
    askers = sum(not (v or s.history.live) for v, s in zip(verdicts, sights, strict=True))
    # Teardown knows nothing of holds. They are waited out here, in a task that Airflow ends when
    # its run is marked failed, which it never does to a teardown task.
    is_holding = any(
        s.history.last and is_held(s.history.last, s.history, s.machine, now) for s in sights
    )
    if all(verdicts):
        conclusion = _conclusion(verdicts)
        if not is_holding or (goal == "started" and isinstance(conclusion, Reached)):
            return conclusion
    waits = []
    for shard, (sight, track) in enumerate(zip(sights, tracks, strict=True)):
        history, step = sight.history, None
        if history.live:
            step = _about_live(history.live, sight, track, policy, now)
        elif history.last and history.last.usage is None:
            step = _about_ended(history.last, sight, track, watch.since, policy, now)
        elif not verdicts[shard]:
            step = next_attempt(shard, history, room, askers, track, policy, now)
        if isinstance(step, GiveUp):
            verdicts[shard] = verdicts[shard] or step
        elif isinstance(step, Wait):
            waits.append(step)
        elif step:
            return step
    if all(verdicts) and not is_holding:
        return _conclusion(verdicts)
    if goal == "started" and any(sight.started for sight in sights):
        return Reached()
    reasons = dict.fromkeys(wait.reason for wait in waits)
    note = "holding" if all(verdicts) else next((wait.note for wait in waits if wait.note), None)
    return Wait("; ".join(reasons), min(wait.until for wait in waits), note)


def is_held(entry: LedgerEntry, history: LedgerHistory, machine: Observation, now: float) -> bool:
    """Whether a failed machine is being kept. Cancelling, clearing and teardown end that."""
    until = entry.ending.held_until if entry.ending else None
    is_wanted = entry.attempt.round == history.round and not why_stopped(history)
    return until is not None and now < until and is_wanted and machine.may_be_up


def why_stopped(history: LedgerHistory) -> str | None:
    if "cancelled" in history.notes:
        return "the run was cancelled"
    return "the group is being torn down" if "closing" in history.notes else None


def _conclusion(verdicts: Sequence[Pause | None]) -> Pause:
    reasons = {shard: v.reason for shard, v in enumerate(verdicts, 1) if isinstance(v, GiveUp)}
    if len(verdicts) > 1:
        reasons = {shard: f"shard {shard}: {reason}" for shard, reason in reasons.items()}
    return GiveUp("\n".join(reasons.values())) if reasons else Reached()


def _verdict(
    sight: ShardObservation, track: ShardState, policy: FailoverPolicy, now: float
) -> Pause | None:
    """How the shard came out, or None while it has or needs a machine."""
    history = sight.history
    if history.live:
        return None
    ending = history.this_round[-1].ending if history.this_round else None
    if not sight.pending or (ending and ending.cause == "done"):
        return Reached()
    reason = why_stopped(history) or why_no_more(history, track, policy, now)
    return GiveUp(reason) if reason else None


def _about_live(
    entry: LedgerEntry,
    sight: ShardObservation,
    track: ShardState,
    policy: FailoverPolicy,
    now: float,
) -> Step:
    attempt, machine, terms = entry.attempt, sight.machine, policy.terms
    # A create can take effect though its reply was lost, or could not be read.
    has_failed = machine.phase == "broken" and machine.cause != "lost"
    exists = entry.requested or sight.started or machine.is_up or has_failed

    def end(cause: Cause, detail: str, troubled: bool = False) -> End:
        is_kept = (troubled or cause == "fatal") and attempt.hold and machine.may_be_up
        until = min(now + attempt.hold, attempt.self_delete_at)
        held_until = until if is_kept and exists and until > now else None
        before_start = cause in LOSSES and not sight.started
        ending = Ending(cause, detail, now, machine.is_up, held_until, before_start=before_start)
        return End(attempt, ending)

    def wait(reason: str, until: float) -> Step:
        """A create that was not confirmed may have been done in part, so it is repeated."""
        if entry.requested:
            return Wait(reason, until)
        again = max(next_action_at(track, policy.pause, attempt.name), track.turn or 0)
        return Start(attempt) if now >= again else Wait(reason, min(again, until))

    # The runner's last word outranks whatever became of its machine afterwards.
    if sight.failed is not None:
        return end("fatal", sight.failed.detail)
    if sight.done is not None:
        return end("done", sight.done.detail, sight.done.troubled)
    if attempt.round != sight.history.round:
        return end("stopped", "its round is over")
    if reason := why_stopped(sight.history):
        return end("stopped", reason)
    if now >= attempt.expires:
        # Airflow was down. If nothing is up, that says nothing against another machine.
        return end(
            "fatal" if machine.is_up else "lost", "the attempt reached its expiry unfinished"
        )

    if not exists:
        if now >= attempt.queue_deadline:
            return end("slow_down", track.trouble or "the request was never accepted")
        return wait("asking again shortly", attempt.queue_deadline)
    # One that never came up may turn out to be a stockout, which its next state will tell.
    if machine.phase == "suspending" and (sight.started or track.allocated_at is not None):
        return end("preempted", "the machine was preempted")
    if machine.phase in ("absent", "deleting", "broken"):
        is_unexplained = machine.cause == "lost" and not sight.started
        hint = f" before its runner started. {_UNHEARD}" if is_unexplained else ""
        return end(machine.cause, f"{machine.detail or 'the machine disappeared'}{hint}")

    note = f": {machine.detail}" if machine.detail else ""
    if sight.started:
        if sight.silent_since is not None and now - sight.silent_since >= policy.silence:
            return end("lost", f"no heartbeat for {format_duration(policy.silence)}")
        return wait("measuring", attempt.expires)
    if track.allocated_at is None:
        may_move_on = machine.phase == "queued" and machine.releasable and attempt.move_on_at
        if now >= (may_move_on or attempt.queue_deadline):
            return end("no_capacity", f"still queued in {attempt.zone}{note}")
        return wait(f"queued{note}", attempt.queue_deadline)
    if now - track.allocated_at >= terms.boot:
        limit = format_duration(terms.boot)
        return end("fatal", f"the runner did not start within boot_timeout ({limit}){note}")
    return wait(f"booting{note}", track.allocated_at + terms.boot)


def _about_ended(
    entry: LedgerEntry,
    sight: ShardObservation,
    track: ShardState,
    since: float,
    policy: FailoverPolicy,
    now: float,
) -> Step:
    """An attempt's machine is seen gone before the shard's next is asked for."""
    attempt, ending = entry.attempt, entry.ending
    assert ending is not None
    if sight.machine.phase == "absent":
        return RecordUsage(entry)
    if ending.held_until and is_held(entry, sight.history, sight.machine, now):
        return Wait(f"holding {attempt.name} for debugging", ending.held_until)
    limit_at = max(ending.held_until or ending.time, since) + RELEASE_TIMEOUT
    if now >= limit_at:
        return GiveUp(f"{attempt.name} could not be released. {track.trouble}")
    if sight.machine.releasable and now >= next_action_at(track, policy.pause, attempt.name):
        return Release(attempt.shard)
    return Wait(f"releasing {attempt.name}", limit_at)

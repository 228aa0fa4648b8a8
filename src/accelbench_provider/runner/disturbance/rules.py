"""Deciding from the machine's counters whether a timing was disturbed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from accelbench_provider.runner.disturbance.counters import Interval

# Other processes that use fewer cores than this are a machine's ordinary background.
MAX_BACKGROUND_CORES = 0.4
# Load is averaged over this many seconds, so that short and regular bursts count as background.
AVERAGING_TIME = 2.0
# A timing is disturbed when one cause affects more than this share of it.
MAX_AFFECTED_SHARE = 0.1
# The kernel counts CPU time in hundredths of a second, so smaller amounts are rounding.
MIN_AFFECTED_TIME = 0.03
MIN_LOAD_TIME = 0.2
# Others that use this share of the CPUs slow CPU work through the caches and the memory bus.
MAX_CROWDING = 0.4
# A workload that uses fewer cores than this is mostly waiting for something else.
MIN_WORKING_CORES = 0.25


def background_load(intervals: Sequence[Interval]) -> float | None:
    """Return how many cores other processes kept busy, or None if the time is too short to say."""
    whole = _joined(intervals)
    return round(_others(whole), 2) if _length(whole) >= MIN_LOAD_TIME else None


def crowding_limit(cpus: int, has_hyper_threading: bool) -> float:
    """Return how many cores others may use before they slow CPU work that never waits for one."""
    # Without hyper-threading, one busy process on a core of its own does little harm.
    return max(MAX_CROWDING * cpus, 0.0 if has_hyper_threading else 1.5)


def cpu_reasons(intervals: Sequence[Interval], crowded_at: float) -> list[str]:
    """Return why the timing that these intervals cover is doubtful, or nothing if it is not."""
    whole, parts = _joined(intervals), list(_averaged(intervals))
    length, reasons = _length(whole), []
    limit = max(MAX_AFFECTED_SHARE * length, MIN_AFFECTED_TIME)
    load = f"other processes kept {max(map(_others, parts)):.1f} cores busy"
    crowded = (
        _length(part)
        for part in parts
        if _others(part) >= crowded_at and part.own >= MIN_WORKING_CORES * _length(part)
    )
    if (lost := sum(map(_lost_to_others, parts))) > limit:
        reasons.append(f"{load}, and it waited for a CPU {lost / length:.0%} of the time")
    elif sum(crowded) > max(limit, MIN_LOAD_TIME):
        reasons.append(f"{load} while it was timed")
    if (lost := sum(map(_lost_to_steal, parts))) > limit:
        reasons.append(f"the hypervisor took its CPUs away {lost / length:.0%} of the time (steal)")
    return reasons


def gpu_reasons(readings: Sequence[Sequence[str]]) -> list[str]:
    """Return the problems that enough of the readings show. Each reading lists its problems."""
    counts = Counter(problem for problems in readings for problem in problems)
    return [
        f"{problem} in {count} of {len(readings)} readings"
        for problem, count in counts.items()
        if count > MAX_AFFECTED_SHARE * len(readings)
    ]


def _lost_to_others(part: Interval) -> float:
    """Return the seconds of an interval in which other processes kept the workload waiting."""
    others, length, waited = _others(part), _length(part), part.waited
    if others < MAX_BACKGROUND_CORES:
        return 0.0
    if part.container - part.own < MAX_BACKGROUND_CORES * length:
        # The workload used up its container's quota by itself, as it does every time.
        waited = max(waited - part.throttled, 0.0)
    if waited > 3 * others * length:
        # Its threads mostly waited for one another, so it lost only the others' share of the CPUs.
        return length * (part.busy - part.own) / part.busy
    return min(waited, length)


def _lost_to_steal(part: Interval) -> float:
    """Return the seconds of an interval that the hypervisor took from the workload."""
    working = min(part.own + part.stolen, _length(part), 2 * part.own)
    return working * part.stolen / (part.busy + part.stolen) if part.stolen > 0 else 0.0


def _others(part: Interval) -> float:
    """Return the average number of cores that other processes used."""
    return max(part.busy - part.own, 0.0) / _length(part)


def _length(part: Interval) -> float:
    return max(part.ended - part.began, 1e-9)


def _averaged(intervals: Sequence[Interval]) -> Iterator[Interval]:
    """Join the intervals into parts of at least AVERAGING_TIME, or into one if they are shorter."""
    first = 0
    for last, interval in enumerate(intervals):
        before = interval.ended - intervals[first].began
        after = intervals[-1].ended - interval.ended
        if min(before, after) >= AVERAGING_TIME:
            yield _joined(intervals[first : last + 1])
            first = last + 1
    yield _joined(intervals[first:])


def _joined(intervals: Sequence[Interval]) -> Interval:
    totals = map(sum, zip(*(interval[2:] for interval in intervals), strict=True))
    return Interval(intervals[0].began, intervals[-1].ended, *totals)

"""Reads what past runs used: their machines' time and cost, and each experiment's duration."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.durations import duration_key
from accelbench_provider.protocol.layout import GroupFiles, OutcomeName, latest_outcomes
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.protocol.records import (
    NOT_READY,
    OUT_OF_TIME,
    UNTRUSTED,
    Outcome,
    timestamp,
)
from accelbench_provider.results.repository import earlier_groups
from accelbench_provider.results.storage.damage import ledger_gaps

# How many earlier runs are searched for durations.
MAX_EARLIER_RUNS = 10


@dataclass(frozen=True)
class AttemptUsage:
    """One row of `accelbench costs`. The times and the cost are None until the machine is gone."""

    run: str
    fleet: str
    target: str
    emulated: bool
    attempt: int
    shard: int
    zone: str
    capacity: str
    time: str
    ended: str | None
    queue: float | None = None
    boot: float | None = None
    running: float | None = None
    idle: float | None = None
    cost: float | None = None


def attempts_of(groups: Iterable[GroupFiles], warn: Callable[[str], None]) -> list[AttemptUsage]:
    """List the attempts of these groups. A group whose ledger is damaged is skipped."""
    found = []
    for files in groups:
        for gap in ledger_gaps(files):
            warn(gap)
        try:
            entries = Ledger(files).read().entries
            emulated = bool(entries) and files.plan().emulated
        except FormatError as error:
            warn(f"Left out: {error}")
            continue
        for entry in entries:
            attempt, usage = entry.attempt, asdict(entry.usage) if entry.usage else {}
            usage["running"] = usage.pop("run", None)
            where = (attempt.number, attempt.shard + 1, attempt.zone, attempt.capacity)
            how = (timestamp(attempt.created), entry.ending.cause if entry.ending else None)
            found.append(
                AttemptUsage(files.run, files.fleet, files.target, emulated, *where, *how, **usage)
            )
    return found


def earlier_durations(files: GroupFiles, plan: Plan) -> dict[str, float]:
    """Return each experiment's last duration on this target.

    They balance the shards, and say how much time is left. A comparison needs them for neither.
    """
    if plan.contest:
        return {}
    wanted = {duration_key(e.label, e.device is not None) for e in plan.experiments()}
    # An emulated accelerator is a CPU too, so its records do not tell the two apart.
    has_accelerator = plan.device != "cpu" and not plan.emulated
    durations, seen = dict[str, float](), set[str]()
    for group in itertools.islice(earlier_groups(files), MAX_EARLIER_RUNS):
        for key, outcome in _outcomes(group, seen):
            record = outcome.records[0]
            is_comparable = (record.smoke, record.emulated) == (plan.smoke, plan.emulated)
            is_comparable &= record.target == plan.target and record.side != UNTRUSTED
            if not is_comparable or {OUT_OF_TIME, NOT_READY} & record.details.keys():
                continue
            seen.add(key)
            is_on_host_cpu = has_accelerator and record.device == "cpu"
            name = duration_key(outcome.name or record.name, is_on_host_cpu)
            if name in wanted or not plan.is_resolved:
                durations.setdefault(name, round(outcome.duration, 3))
        if plan.is_resolved and wanted <= set(durations):
            break
    return durations


def _outcomes(files: GroupFiles, seen: Set[str]) -> list[tuple[str, Outcome]]:
    """Read a group's outcomes with their keys, but for those that a later run has given."""

    def fetch(name: OutcomeName) -> Outcome | None:
        with contextlib.suppress(FormatError):
            return files.get(name.path, Outcome)
        return None

    names = [name for key, name in latest_outcomes(files.outcomes()).items() if key not in seen]
    with ThreadPoolExecutor(8) as pool:
        outcomes = zip(names, pool.map(fetch, names), strict=True)
        return [(name.key, outcome) for name, outcome in outcomes if outcome and outcome.records]

"""Telling what a group has lost, from the traces that it left in the store."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.layout import PLAN, RUNS, GroupFiles, OutcomeName
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.ledger_gaps import attempt_numbers, missing_paths
from accelbench_provider.protocol.sharding import shards_of

_LOG = re.compile(r"logs/([^./]+)\.a(\d+)\.(\w+)\.log")


class Loss(str):
    """A warning that records are gone with no other copy, so that a verdict would lack them."""

    files: GroupFiles
    # The keys of the experiments that they were of. An import has none.
    keys: frozenset[str]

    def __new__(cls, text: str, files: GroupFiles, keys: Iterable[str] = ()) -> Loss:
        loss = super().__new__(cls, text)
        loss.files, loss.keys = files, frozenset(keys)
        return loss


class Losses:
    """Takes warnings, passes each on, and keeps those that are losses."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.found: list[Loss] = []

    def __call__(self, text: str) -> None:
        if isinstance(text, Loss):
            self.found.append(text)
        self._warn(text)

    @property
    def keys(self) -> set[str]:
        return {key for loss in self.found for key in loss.keys}


def outcome_loss(files: GroupFiles, problem: str, keys: Iterable[str]) -> Loss:
    remedy = f"Restore it, or delete {files.url()} to do without that target's part of the run."
    return Loss(f"{problem} {remedy}", files, keys)


def say_missing(files: GroupFiles, names: Sequence[OutcomeName]) -> str:
    """Name the first of some missing outcomes. One that is only traced has no status."""
    first = names[0].path if names[0].status else f"outcomes/{names[0].key}.*"
    more = f", and {len(names) - 1:,} more" if len(names) > 1 else ""
    return f"{files.url(first)} is missing{more}."


def traced_outcomes(files: GroupFiles) -> list[OutcomeName]:
    """List the outcomes that other files show to have been written. They have no status or round.

    Call this before listing the outcomes, which a running machine writes before these traces.
    """
    logs = filter(None, map(_LOG.fullmatch, files.paths("logs")))
    traced = [OutcomeName(match[1], 0, int(match[2]), match[3], "") for match in logs]
    begun = files.begun()
    markers = ((n, marker) for n in {name.attempt for name in begun} for marker in files.markers(n))
    done = {(number, marker.boot) for number, marker in markers if marker.kind == "done"}
    traced += (name for name in begun if (name.attempt, name.boot) in done)
    # Whoever needs the plan or the ledger names its damage.
    with contextlib.suppress(FormatError):
        entries = Ledger(files).read().entries
        shards = {e.attempt.shard for e in entries if e.ending and e.ending.cause == "done"}
        if shards and (plan := files.plan()).is_resolved and not plan.contest:
            shares = (share for n, share in enumerate(shards_of(plan)) if n in shards)
            # Attempt 0 gives way to any outcome of the same experiment.
            traced += (OutcomeName(e.key, 0, 0, "", "") for share in shares for e in share)
    return traced


def ledger_gaps(files: GroupFiles) -> list[str]:
    """Name each file that the group's ledger has lost."""
    traced = _traced_attempts(files)
    paths = set(files.paths("ledger"))
    consequence = "that attempt's times and cost may be left out"
    return [
        Loss(f"{files.url(path)} is missing, so {consequence}.", files)
        for path in missing_paths(paths, traced)
    ]


def missing_plan(files: GroupFiles) -> str | None:
    """Name the plan if it is gone. No machine is asked for before there is one."""
    was_planned = attempt_numbers(files.paths("ledger")) or _traced_attempts(files)
    is_missing = was_planned and files.read(PLAN) is None
    return Loss(f"{files.url(PLAN)} is missing.", files) if is_missing else None


def _traced_attempts(files: GroupFiles) -> Collection[int]:
    folders = files.store.folders(f"{RUNS}/{files.fleet}/{files.run}/{files.target}/attempts")
    numbers = {int(name) for name in folders if name.isdecimal()}
    # Listing the outcomes costs more, and each machine that left one has left a folder too.
    return numbers or {name.attempt for name in files.outcomes()}

"""Detects the files that a group has lost, from other files that show they once existed.

- An outcome: `records.parquet`, the experiment's log, or a machine that finished its shard.
- `records.parquet`: `collected.json`, or `source.json` for an import.
- A ledger entry: its notes, the next entry, or what its machine wrote.
- `plan.json`: any attempt.

A run's or target's folder that is gone altogether is taken to be deleted on purpose.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.layout import PLAN, GroupFiles, OutcomeName
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.ledger_gaps import attempt_numbers, missing_paths
from accelbench_provider.protocol.sharding import shards_of

# Receives one warning about a damaged or missing file. The reader then goes on without that file.
Warn = Callable[[str], None]

_LOG = re.compile(r"logs/([^./]+)\.a(\d+)\.(\w+)\.log")


class Loss(str):
    """A warning that data is gone and has no copy. No verdict may pass without it."""

    files: GroupFiles
    # The keys of the experiments whose records are lost. An import has none.
    keys: frozenset[str]

    def __new__(cls, text: str, files: GroupFiles, keys: Iterable[str] = ()) -> Loss:
        loss = super().__new__(cls, text)
        loss.files, loss.keys = files, frozenset(keys)
        return loss


class Notice(str):
    """A warning that affects no result, such as of a damaged index. Reports leave it out."""


class Losses:
    """A `Warn` that passes each warning on, and keeps those that are a `Loss`."""

    def __init__(self, warn: Warn) -> None:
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


def describe_missing(files: GroupFiles, names: Sequence[OutcomeName]) -> str:
    """Describe missing outcomes by the first one's URL. A traced outcome has no exact name."""
    first = names[0].path if names[0].status else f"outcomes/{names[0].key}.*"
    more = f", and {len(names) - 1:,} more" if len(names) > 1 else ""
    return f"{files.url(first)} is missing{more}."


def traced_outcomes(files: GroupFiles) -> list[OutcomeName]:
    """List the outcomes that other files show were written. Their status and round are unknown.

    Call this before listing the outcomes: a running machine writes an outcome first, so the other
    order would report a new outcome as lost.
    """
    logs = filter(None, map(_LOG.fullmatch, files.paths("logs")))
    traced = [OutcomeName(match[1], 0, int(match[2]), match[3], "") for match in logs]
    begun = files.begun()
    markers = ((n, marker) for n in {name.attempt for name in begun} for marker in files.markers(n))
    done = {(number, marker.boot) for number, marker in markers if marker.kind == "done"}
    traced += (name for name in begun if (name.attempt, name.boot) in done)
    # Damage to the plan or the ledger is reported by the code that depends on it.
    with contextlib.suppress(FormatError):
        entries = Ledger(files).read().entries
        shards = {e.attempt.shard for e in entries if e.ending and e.ending.cause == "done"}
        if shards and (plan := files.plan()).is_resolved and not plan.contest:
            shares = (share for n, share in enumerate(shards_of(plan)) if n in shards)
            # With attempt 0, any real outcome of the same experiment takes precedence.
            traced += (OutcomeName(e.key, 0, 0, "", "") for share in shares for e in share)
    return traced


def ledger_gaps(files: GroupFiles) -> list[str]:
    """Return a `Loss` for each file that is missing from the group's ledger."""
    traced = _traced_attempts(files)
    paths = set(files.paths("ledger"))
    consequence = "that attempt's times and cost may be left out"
    return [
        Loss(f"{files.url(path)} is missing, so {consequence}.", files)
        for path in missing_paths(paths, traced)
    ]


def missing_plan(files: GroupFiles) -> str | None:
    """Return a `Loss` if the plan is gone. Any attempt proves that there was one."""
    was_planned = attempt_numbers(files.paths("ledger")) or _traced_attempts(files)
    is_missing = was_planned and files.read(PLAN) is None
    return Loss(f"{files.url(PLAN)} is missing.", files) if is_missing else None


def _traced_attempts(files: GroupFiles) -> Collection[int]:
    folders = files.folders("attempts")
    numbers = {int(name) for name in folders if name.isdecimal()}
    # Listing outcomes is slower, and a machine that wrote one has also written such a folder.
    return numbers or {name.attempt for name in files.outcomes()}

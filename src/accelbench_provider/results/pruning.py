"""Finds and deletes the raw data of old runs: what is large, and what no verdict depends on."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.layout import ReportFiles, run_folder
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.pruned import Kind, note_pruned
from accelbench_provider.results.repository import open_run, run_time
from accelbench_provider.results.run_status import (
    is_being_planned,
    run_ids,
    unfinished_state,
)
from accelbench_provider.results.storage.derived import INDEX
from accelbench_provider.stores import ObjectInfo, Store

_THREADS = 8
# Paths within a run's folder. Whatever matches none of these is kept.
_PATTERNS: dict[Kind, re.Pattern[str]] = {
    "heartbeats": re.compile(r"[^/]+/attempts/\d+/heartbeats/.+"),
    "logs": re.compile(r"[^/]+/(logs|attempts/\d+)/[^/]+\.log"),
    "artifacts": re.compile(r"[^/]+/artifacts/.+"),
    # Each run has its own copy, so no other run can need it.
    "bundles": re.compile(r"bundle-[0-9a-f]+\.tar\.gz\.\d+"),
}


@dataclass(frozen=True)
class Expired:
    """The objects of one run that may be deleted."""

    fleet: str
    run: str
    objects: dict[Kind, list[ObjectInfo]]


def kind_of(path: str) -> Kind | None:
    """Return the kind of a path within a run's folder, or None if it is never pruned."""
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(path)), None)


def find_expired(
    store: Store,
    fleet: str,
    kinds: Collection[Kind],
    before: float,
    now: float,
    warn: Callable[[str], None],
) -> Iterator[Expired]:
    """Yield what may be deleted of each run that ended by `before`, oldest first.

    A run with a damaged ledger may be live, so it is passed to `warn` and kept.
    """
    reports = ReportFiles(store, fleet)
    listed = {info.name: info for info in store.walk(f"{reports.folder}/runs")}
    # The newest page stays, since it keeps an older run's report from replacing the fleet's.
    pages = {run: listed.get(reports.of_run(run)) for run in reports.runs()[:-1]}

    def examine(run: str) -> Expired | None:
        started, folder = run_time(run), run_folder(fleet, run)
        if started is None or started.timestamp() > before:
            return None
        found = [(kind_of(info.name[len(folder) + 1 :]), info) for info in store.walk(folder)]
        found += [("reports", page)] if (page := pages.get(run)) else []
        objects = {kind: [info for its, info in found if its == kind] for kind in kinds}
        objects = {kind: infos for kind, infos in objects.items() if infos}
        try:
            is_expired = bool(objects) and has_ended(store, fleet, run, before, now)
        except FormatError as error:
            warn(f"{error} Run {run} is kept.")
            return None
        return Expired(fleet, run, objects) if is_expired else None

    with ThreadPoolExecutor(_THREADS) as pool:
        yield from filter(None, pool.map(examine, sorted({*run_ids(store, fleet), *pages})))


def unused_indexes(store: Store, fleet: str, before: float) -> list[ObjectInfo]:
    """List a fleet's index files that were last used by `before`. Each use rewrites its file."""
    return [info for info in store.walk(f"{INDEX}/history/{fleet}") if info.modified <= before]


def has_ended(store: Store, fleet: str, run: str, before: float, now: float) -> bool:
    """Tell whether a run is not live, and its last machine ended by `before`.

    Times come from the ledgers, so a rerun makes a run young again and a copy does not.
    """
    groups = open_run(store, fleet, run)
    if not groups:
        return not is_being_planned(store, fleet, run, now)
    for files in groups:
        history = Ledger(files).read()
        if unfinished_state(files, history, now) == "running":
            return False
        if any(not (e.usage and e.ending and e.ending.time <= before) for e in history.entries):
            return False
    return True


def delete_expired(store: Store, expired: Expired, now: float) -> None:
    """Delete a run's expired objects. If this is interrupted, what is gone is still explained."""
    note_pruned(store, expired.fleet, expired.run, set(expired.objects), now)
    names = [info.name for infos in expired.objects.values() for info in infos]
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(store.delete, names))

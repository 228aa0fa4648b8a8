"""Finding runs in a results location."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from accelbench_provider.errors import SpecError
from accelbench_provider.results.compaction import Warn, read_outcomes
from accelbench_provider.spec.names import quoted, suggest
from accelbench_provider.wire.layout import RUNS, GroupFiles
from accelbench_provider.wire.records import Record
from accelbench_provider.wire.stores import Store


def find_groups(store: Store, run: str | None = None) -> list[GroupFiles]:
    """The groups of every run, oldest first; or of one run, which may be `latest`."""
    runs = sorted(
        (name, fleet) for fleet in store.folders(RUNS) for name in store.folders(f"{RUNS}/{fleet}")
    )
    if not runs:
        raise SpecError(
            f"{store.url} holds no runs. Give the location that a fleet's results go to."
        )
    if run is not None:
        ids = [name for name, _ in runs]
        wanted = ids[-1] if run.lower() == "latest" else run
        if wanted not in ids:
            remedy = suggest(run, ["latest", *reversed(ids)])
            raise SpecError(f"{store.url} holds no run {quoted(run)}. {remedy}")
        runs = [(name, fleet) for name, fleet in runs if name == wanted]
    return [
        GroupFiles(store, fleet, name, target)
        for name, fleet in runs
        for target in store.folders(f"{RUNS}/{fleet}/{name}")
    ]


def earlier_groups(files: GroupFiles) -> Iterator[GroupFiles]:
    """The same target in the fleet's earlier runs, newest first."""
    for run in reversed(files.store.folders(f"{RUNS}/{files.fleet}")):
        if run < files.run:
            yield GroupFiles(files.store, files.fleet, run, files.target)


def read_records(groups: Iterable[GroupFiles], warn: Warn) -> Iterator[Record]:
    for files in groups:
        for records in read_outcomes(files, warn).values():
            yield from records

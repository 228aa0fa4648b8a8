"""Lists and opens the runs in a results location. No other code does.

A run is a folder `runs/FLEET/RUN`, and opens as one group of files for each target. Run ids start
with their time, so sorted ids are oldest first. An excluded run can be listed and opened, but
is never the latest or an earlier one. Importing this module does not load pyarrow.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone

from accelbench_provider.errors import FormatError, SpecError
from accelbench_provider.protocol.layout import COMPACTED, PLAN, RUNS, GroupFiles, run_folder
from accelbench_provider.protocol.records import Record
from accelbench_provider.results.copies import is_copy, lasting_name
from accelbench_provider.results.storage.damage import Warn
from accelbench_provider.results.storage.exclusions import excluded_runs
from accelbench_provider.results.storage.import_layout import (
    CLAIM_NAME,
    CLAIMS,
    IMPORTED,
    import_loss,
    is_imported,
)
from accelbench_provider.results.storage.unplanned import UNPLANNED
from accelbench_provider.stores import Store

# A fleet and a run id.
RunKey = tuple[str, str]


def list_fleets(store: Store, *, with_unplanned: bool = False) -> list[str]:
    """List the fleets that have a run. `with_unplanned` adds those that never got a plan."""
    unplanned = store.folders(UNPLANNED) if with_unplanned else []
    return sorted({*store.folders(RUNS), *unplanned})


def list_run_ids(store: Store, fleet: str) -> list[str]:
    """List the ids of a fleet's runs, oldest first.

    Other tools also write to folders called `runs`, and what they leave must not be the latest run.
    """

    def is_run(name: str) -> bool:
        return run_time(name) is not None or any(map(_is_group, open_run(store, fleet, name)))

    return list(filter(is_run, store.folders(f"{RUNS}/{fleet}")))


def run_time(run: str) -> datetime | None:
    """Return the time with which a run's id starts."""
    with contextlib.suppress(ValueError):
        return datetime.strptime(run[:15], "%Y%m%d-%H%M%S").replace(tzinfo=timezone.utc)
    return None


def open_run(store: Store, fleet: str, run: str) -> list[GroupFiles]:
    """Return one group for each target of a run. A run that does not exist has none."""
    targets = store.folders(run_folder(fleet, run))
    return [GroupFiles(store, fleet, run, target) for target in targets]


def list_runs(
    store: Store,
    fleets: Sequence[str] = (),
    until: str | None = None,
    *,
    with_unplanned: bool = False,
) -> list[RunKey]:
    """List the runs of some fleets, or of all, oldest first, up to and including the id `until`.

    `with_unplanned` adds the runs in which no target got a plan. Those have no groups.
    """
    fleets = fleets or list_fleets(store, with_unplanned=with_unplanned)
    unplanned = {
        (run, fleet)
        for fleet in (fleets if with_unplanned else ())
        for run in store.folders(f"{UNPLANNED}/{fleet}")
    }
    planned = {(run, fleet) for fleet in fleets for run in list_run_ids(store, fleet)}
    found = sorted(planned | unplanned)
    return [(fleet, run) for run, fleet in found if until is None or run <= until]


def require_runs(store: Store) -> list[RunKey]:
    """List every run, oldest first. Raises `SpecError` if there is none."""
    if not (runs := list_runs(store)):
        usual = "Give the location that a fleet's results go to."
        raise SpecError(f"{store.url} holds no runs. {next(iter(deleted_imports(store)), usual)}")
    return runs


def excluded_among(store: Store, runs: Iterable[RunKey]) -> set[RunKey]:
    """Return those of the runs that are excluded from history and reports."""
    keys = set(runs)
    fleets = {fleet for fleet, _ in keys}
    return keys & {(fleet, run) for fleet in fleets for run in excluded_runs(store, fleet)}


def earlier_groups(files: GroupFiles) -> Iterator[GroupFiles]:
    """Yield the same target's group in each earlier run of the fleet, newest first."""
    excluded, name = excluded_runs(files.store, files.fleet), lasting_name(files)
    for run in reversed(list_run_ids(files.store, files.fleet)):
        if run < files.run and run not in excluded:
            copies = open_run(files.store, files.fleet, run) if is_copy(files) else []
            same = (copy for copy in copies if lasting_name(copy) == name)
            yield next(same, GroupFiles(files.store, files.fleet, run, files.target))


def deleted_imports(store: Store) -> list[str]:
    """Return a warning for each import whose claim remains but whose folder is gone.

    Deleting the folder is how a user withdraws an import, so these warnings are not a `Loss`.
    """
    kept = {run.rpartition("-")[2] for run in list_run_ids(store, IMPORTED)}
    return [
        f"{store.url}/{RUNS}/{IMPORTED}/*-{claim[1]} is missing. Import its file again, or if you "
        f"deleted it, delete {store.url}/{claim[0]} too."
        for claim in map(CLAIM_NAME.fullmatch, store.names(CLAIMS))
        if claim and claim[1] not in kept
    ]


def targets_of(files: GroupFiles) -> set[str]:
    """Return the names that a group goes by, or all the targets that an imported file names."""
    from accelbench_provider.results.storage.parquet import read_batches

    if is_imported(files.fleet, files.run):
        # The damage is reported when the records are read.
        with contextlib.suppress(FormatError):
            batches = read_batches(files, ["target"])
            return {name for batch in batches for name in batch[0].unique().to_pylist()}
    return {files.target, files.target.partition(".")[0], lasting_name(files)}


def read_records(groups: Iterable[GroupFiles], warn: Warn) -> Iterator[Record]:
    """Yield the groups' records. A damaged or missing file is passed to `warn` and skipped."""
    from accelbench_provider.results.storage.compaction import read_outcomes
    from accelbench_provider.results.storage.parquet import read_batches, records_of

    for files in groups:
        if is_imported(files.fleet, files.run):
            try:
                for batch in read_batches(files):
                    yield from records_of(batch)
            except FormatError as error:
                warn(import_loss(files, error))
        else:
            for records in read_outcomes(files, warn).values():
                yield from records


def _is_group(files: GroupFiles) -> bool:
    return bool(
        {PLAN, COMPACTED} & set(files.paths("")) or files.paths("ledger") or files.outcomes()
    )

"""Finding runs in a results location."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from accelbench_provider.errors import FormatError, NewerFormatError, SpecError
from accelbench_provider.protocol.layout import RUNS, GroupFiles
from accelbench_provider.protocol.records import Record
from accelbench_provider.results.compaction import Warn, read_outcomes
from accelbench_provider.results.damage import Loss
from accelbench_provider.results.import_layout import deleted_imports, import_loss, is_imported
from accelbench_provider.results.imports import read_imported, targets_in
from accelbench_provider.spec.names import quoted, suggest
from accelbench_provider.stores import Store


def find_groups(
    store: Store, run: str | None = None, *, own_latest: bool = False
) -> list[GroupFiles]:
    """The groups of every run, oldest first; or of one run, which may be `latest`.

    With `own_latest`, an imported run is the latest only if there are no others.
    """
    runs = sorted(
        (name, fleet) for fleet in store.folders(RUNS) for name in store.folders(f"{RUNS}/{fleet}")
    )
    if not runs:
        usual = "Give the location that a fleet's results go to."
        raise SpecError(f"{store.url} holds no runs. {next(iter(deleted_imports(store)), usual)}")
    if run is not None:
        ids = [name for name, _ in runs]
        own = [name for name, fleet in runs if own_latest and not is_imported(fleet, name)]
        wanted = (own or ids)[-1] if run.lower() == "latest" else run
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


def targets_of(files: GroupFiles) -> set[str]:
    """A group has one target, but an imported file may name several."""
    if is_imported(files.fleet, files.run):
        # Whoever reads the records will say that the file is damaged.
        with contextlib.suppress(FormatError):
            return targets_in(files)
    return {files.target}


def read_records(groups: Iterable[GroupFiles], warn: Warn) -> Iterator[Record]:
    for files in groups:
        if is_imported(files.fleet, files.run):
            try:
                yield from read_imported(files)
            except NewerFormatError as error:
                warn(Loss(str(error), files))
            except FormatError as error:
                warn(import_loss(files, str(error)))
        else:
            for records in read_outcomes(files, warn).values():
                yield from records

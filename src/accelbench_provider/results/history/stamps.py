"""Computes a stamp for each older run of a fleet, which differs once the run may have changed."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import COMPACTED, run_folder
from accelbench_provider.protocol.reopened import UNINDEXED_RUNS, reopenings
from accelbench_provider.stores import Store
from accelbench_provider.stores.folder import FolderStore


def run_stamps(store: Store, fleet: str, runs: Sequence[str]) -> dict[str, str]:
    """Return a stamp for each run that may be indexed. `runs` are all the fleet's, oldest first.

    Take the stamps before reading the runs, so that a change in between shows the next time.
    """
    markers = reopenings(store, fleet)
    return {
        # If the runs after it were deleted, it may have changed while it was among the newest.
        run: codec.digest(
            [runs[n + 1 : n + 1 + UNINDEXED_RUNS], markers.get(run), _file_times(store, fleet, run)]
        )
        for n, run in enumerate(runs[:-UNINDEXED_RUNS])
    }


def _file_times(store: Store, fleet: str, run: str) -> list[tuple[str, int, int, int]]:
    """In a folder, return what shows a change by hand. In a bucket it would cost many requests."""
    if not isinstance(store, FolderStore):
        return []
    found = []
    for target in store.folders(run_folder(fleet, run)):
        for part in ("", COMPACTED, "outcomes"):
            # A file that cannot be reached is reported when the run is read.
            with contextlib.suppress(OSError):
                stat = Path(store.root, run_folder(fleet, run), target, part).stat()
                found.append((f"{target}/{part}", stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return found

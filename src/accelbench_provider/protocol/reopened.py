"""Tells the index of history when an old run's records may have changed.

The index leaves out a fleet's newest runs, so a change to one of those needs no notice. Whatever
changes an older run then adds a marker under `reopened/FLEET/`. Readers remember a run's markers,
and read the run again when they differ.
"""

from __future__ import annotations

import secrets
import time
from collections import defaultdict

from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import RUNS, GroupFiles
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.stores import Store

REOPENED = "reopened"
# How many of a fleet's newest runs are always read from their own files.
UNINDEXED_RUNS = 8


def note_reopened(files: GroupFiles) -> None:
    """Make the index read this group's run again. Call it after the change, not before."""
    store = files.store
    if sum(run > files.run for run in store.folders(f"{RUNS}/{files.fleet}")) >= UNINDEXED_RUNS:
        name = f"{REOPENED}/{files.fleet}/{files.run}.{secrets.token_hex(8)}.json"
        store.create(name, codec.encode(Marker(time.time(), files.target)))


def reopenings(store: Store, fleet: str) -> dict[str, list[str]]:
    """List the markers of each run that has any."""
    markers = defaultdict(list)
    for name in store.names(f"{REOPENED}/{fleet}"):
        marker = name.rpartition("/")[2]
        markers[marker.rsplit(".", 2)[0]].append(marker)
    return dict(markers)

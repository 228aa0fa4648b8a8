"""Records what `accelbench prune` deleted from a run, so that its absence is not called damage."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from accelbench_provider.errors import FormatError, SpecError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.stores import Store

PRUNED = "pruned"

Kind = Literal["heartbeats", "logs", "artifacts", "bundles", "reports"]


@dataclass(frozen=True)
class Pruned:
    """`pruned/FLEET/RUN.json`: when each kind of file was last pruned."""

    times: dict[str, float] = field(default_factory=dict)


def read_pruned(store: Store, fleet: str, run: str) -> Pruned:
    """Return what was pruned. A damaged note counts as none, so missing files count as lost."""
    data = store.read(name := _name(fleet, run))
    try:
        return Pruned() if data is None else codec.decode(Pruned, data, name)
    except FormatError:
        return Pruned()


def note_pruned(store: Store, fleet: str, run: str, kinds: set[Kind], now: float) -> None:
    times = read_pruned(store, fleet, run).times | {str(kind): now for kind in sorted(kinds)}
    store.replace(_name(fleet, run), codec.encode(Pruned(times)))


def pruned_notice(store: Store, fleet: str, run: str, *kinds: Kind) -> str | None:
    """Return a sentence that says which of these kinds were pruned, or None if none was."""
    times = read_pruned(store, fleet, run).times
    if not (found := [kind for kind in kinds if kind in times]):
        return None
    day = timestamp(max(times[kind] for kind in found))[:10]
    return f"The {' and '.join(found)} of run {run} were pruned on {day}. Its records are kept."


def require_bundles(files: GroupFiles) -> None:
    """Raise `SpecError` if the run's source or data has been pruned, so that it cannot go on."""
    if notice := pruned_notice(files.store, files.fleet, files.run, "bundles"):
        raise SpecError(f"{notice} They held its source or data, so start a new run instead.")


def _name(fleet: str, run: str) -> str:
    return f"{PRUNED}/{fleet}/{run}.json"

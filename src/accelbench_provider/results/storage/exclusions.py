"""Stores which runs are excluded from history and reports, and why.

A run is excluded while `excluded/FLEET/RUN.json` exists, even if that file is damaged.
"""

from __future__ import annotations

from dataclasses import dataclass

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.stores import Store

EXCLUDED = "excluded"


@dataclass(frozen=True)
class Exclusion:
    reason: str
    time: float


def excluded_runs(store: Store, fleet: str) -> set[str]:
    """Return the ids of a fleet's excluded runs, from one listing."""
    names = (name.rpartition("/")[2] for name in store.names(f"{EXCLUDED}/{fleet}"))
    return {name.removesuffix(".json") for name in names if name.endswith(".json")}


def why_excluded(store: Store, fleet: str, run: str) -> str | None:
    """Return the reason for which a run is excluded, or None if it is not."""
    if (data := store.read(name := _name(fleet, run))) is None:
        return None
    try:
        return codec.decode(Exclusion, data, f"{store.url}/{name}").reason
    except FormatError as error:
        return str(error)


def exclude_run(store: Store, fleet: str, run: str, exclusion: Exclusion) -> None:
    """Exclude a run, or replace the reason of one that is excluded already."""
    store.replace(_name(fleet, run), codec.encode(exclusion))


def include_run(store: Store, fleet: str, run: str) -> None:
    store.delete(_name(fleet, run))


def _name(fleet: str, run: str) -> str:
    return f"{EXCLUDED}/{fleet}/{run}.json"

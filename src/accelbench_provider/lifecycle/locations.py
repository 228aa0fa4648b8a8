"""Keeps an index, in the store, of where machines were rented and which groups rented them.

With it the reaper need not read every past run, and still finds the machines of a target that was
removed from its fleet.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.stores import Store

T = TypeVar("T")

_PLACES = "rentals/places"
_GROUPS = "rentals/groups"
_REAPERS = "rentals/reapers"


@dataclass(frozen=True)
class RentalLocation:
    installation: str
    emulated: bool
    # The first target that rented there.
    target_spec: dict[str, Any]


@dataclass(frozen=True)
class _GroupFolder:
    fleet: str
    run: str
    target: str


def register(scope: Scope, plan: Plan) -> None:
    """Add a group, and the place where it rents, to the index."""
    files = scope.files
    key = codec.digest([scope.installation, plan.emulated, parse_target(plan.target_spec).place])
    # Read first: a bucket allows one write a second to a name, and many targets share this one.
    if files.store.read(name := f"{_PLACES}/{key}.json") is None:
        place = RentalLocation(scope.installation, plan.emulated, plan.target_spec)
        files.store.create(name, codec.encode(place))
    folder = _GroupFolder(files.fleet, files.run, files.target)
    files.store.create(f"{_GROUPS}/{scope.group}.json", codec.encode(folder))


def places(store: Store, warn: Callable[[str], None]) -> Iterator[tuple[str, RentalLocation]]:
    """Yield each registered place with the URL of its file. A damaged file is skipped."""
    for name in store.names(_PLACES):
        try:
            if place := _read(store, name, RentalLocation):
                yield f"{store.url}/{name}", place
        except FormatError as error:
            warn(str(error))


def note_reaping(store: Store, installation: str, now: float) -> None:
    store.replace(f"{_REAPERS}/{codec.digest(installation)}.json", codec.encode(Marker(now)))


def last_reaped(store: Store, installation: str) -> float | None:
    """Return when the reaper last ran for an installation, or None if it never has."""
    marker = _read(store, f"{_REAPERS}/{codec.digest(installation)}.json", Marker)
    return marker.time if marker else None


def group_files(store: Store, label: str) -> GroupFiles | None:
    """Find a group's files from the group label on one of its resources."""
    found = _read(store, f"{_GROUPS}/{label}.json", _GroupFolder) if label.isalnum() else None
    return GroupFiles(store, found.fleet, found.run, found.target) if found else None


def _read(store: Store, name: str, kind: type[T]) -> T | None:
    data = store.read(name)
    return None if data is None else codec.decode(kind, data, f"{store.url}/{name}")

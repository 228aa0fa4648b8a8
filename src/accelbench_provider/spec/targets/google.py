"""What the targets on Google Cloud have in common."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, TypeVar

from pydantic import Field

from accelbench_provider.errors import SpecError
from accelbench_provider.spec import catalog
from accelbench_provider.spec.catalog import Catalog
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.software import Build
from accelbench_provider.spec.targets.base import Target
from accelbench_provider.spec.values import (
    Duration,
    Image,
    Location,
    Project,
    Words,
    before,
    words,
)
from accelbench_provider.spec.workloads import Workload

T = TypeVar("T")

ANYWHERE = "*"
MOST_LABELS = 32

_ZONE = r"[a-z]+-[a-z]+\d+-[a-z][a-z0-9]*"
_REGION = r"[a-z]+-[a-z]+\d+"


def region_of(location: str) -> str:
    return "-".join(location.split("-")[:2])


def _zones(value: Any) -> list[str]:
    zones = [zone.lower() for zone in words(value)]
    for index, zone in enumerate(zones):
        if not re.fullmatch(_ZONE, zone):
            like = f"{zone}-a" if re.fullmatch(_REGION, zone) else "us-central1-a"
            raise SpecError(f"{quoted(zone)} is not a zone. Give one like {like}.", (index,))
    return list(dict.fromkeys(zones))


def _regional(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        value = {ANYWHERE: value}
    for place, name in value.items():
        if place != ANYWHERE and not re.fullmatch(f"{_REGION}|{_ZONE}", str(place).lower()):
            raise SpecError(f"{quoted(place)} is not a region or a zone.", (place,))
        if not isinstance(name, str) or not re.fullmatch(r"[\w./:-]+", name):
            raise SpecError(f"{quoted(name)} is not the name of a resource.", (place,))
    return {place.lower(): str(name) for place, name in value.items()}


def _labels(value: Any) -> Any:
    for key, text in value.items() if isinstance(value, Mapping) else ():
        if not re.fullmatch(
            r"(?!accelbench)[a-z][a-z0-9_-]{0,62}(?<![_-])=(?![_-])[a-z0-9_-]{0,63}(?<![_-])",
            f"{key}={text}",
        ):
            raise SpecError(
                f"{quoted(key)}: {quoted(text)} cannot be a label. Use up to 63 of a-z, 0-9, '_' "
                "and '-', but neither of those at an end, and a key that starts with a letter "
                "and not with accelbench.",
                (key,),
            )
    return value


Zones = Annotated[tuple[str, ...], before(_zones)]
# One name for everywhere, or a name for each region or zone.
Regional = Annotated[dict[str, str], before(_regional)]


def in_zone(regional: Mapping[str, str] | None, zone: str) -> str | None:
    places = (zone, region_of(zone), ANYWHERE)
    return next((regional[place] for place in places if regional and place in regional), None)


def _agreed(values: Iterable[T | None], what: str) -> T | None:
    distinct = list(dict.fromkeys(value for value in values if value is not None))
    if len(distinct) > 1:
        raise SpecError(
            f"workloads that share a machine share its {what}, and these ask for {distinct[0]} and "
            f"{distinct[1]}. Set `{what}` on the target, or split them into two fleets."
        )
    return distinct[0] if distinct else None


class GoogleTarget(Target):
    project: Project | None = None
    connection: str | None = None
    impersonation_chain: Words | None = None
    image: Image | None = None
    max_image_age: Duration = timedelta(hours=36)
    zones: Zones = ()
    capacity: tuple[str, ...] = ("on-demand",)
    reservation: Regional | None = None
    labels: Annotated[dict[str, str], Field(max_length=MOST_LABELS), before(_labels)] = Field(
        default_factory=dict
    )
    catalog: Location | None = None

    def build(self, workloads: Sequence[Workload]) -> Build | None:
        """The build that the workloads need here. None if a named image decides that."""
        release = self._release(workloads)
        if self._image(workloads):
            return None
        return self._build(catalog.load(self.catalog), release, workloads)

    def check(self, workloads: Sequence[Workload]) -> None:
        self.build(workloads)

    def resolved(self, settings: Settings, workloads: Sequence[Workload]) -> GoogleTarget:
        if settings.results and not settings.results.startswith("gs://"):
            raise SpecError(
                f"{self.label} cannot write to the folder {settings.results}. "
                "Set `results` to a gs:// URL."
            )
        image = self._image(workloads)
        if build := self.build(workloads):
            image = build.image(settings.require("image_repository"), image_name(workloads))
        return self.changed(
            hold=self.with_hold(settings).hold,
            project=self.project or settings.require("project"),
            connection=self.connection or settings.connection,
            impersonation_chain=self.impersonation_chain or settings.impersonation_chain,
            release=self._release(workloads) or (build and build.release),
            image=image,
        )

    def describe(self) -> dict[str, str | None]:
        return {
            "where": ", ".join(self.zones) or "any zone of the cluster that has the GPU",
            "capacity": ", then ".join(self.capacity),
            "project": self.project,
            "image": self.image,
            "price": f"${self.hourly_price:,.2f} an hour on demand, at the list prices of "
            f"{catalog.load(self.catalog).prices_as_of}",
        }

    def _check_regional(self, key: str) -> None:
        regional = getattr(self, key)
        for zone in self.zones if regional else ():
            if in_zone(regional, zone) is None:
                raise SpecError(f"{key} has none for {zone}. Add {region_of(zone)} to it.", (key,))

    def _check_reservation(self) -> None:
        if self.reservation and "reserved" not in self.capacity:
            message = "a reservation is used only with `capacity: reserved`. Add that."
            raise SpecError(message, ("reservation",))
        if self.capacity == ("reserved",):
            self._check_regional("reservation")
        if self.reservation and not self.zones and ANYWHERE not in self.reservation:
            raise SpecError("reservations for each place need `zones`. Add them.", ("reservation",))

    def _release(self, workloads: Sequence[Workload]) -> str | None:
        return self.release or _agreed((workload.release for workload in workloads), "release")

    def _image(self, workloads: Sequence[Workload]) -> str | None:
        return self.image or _agreed((workload.image for workload in workloads), "image")

    def _build(self, known: Catalog, release: str | None, workloads: Sequence[Workload]) -> Build:
        raise NotImplementedError


def image_name(workloads: Sequence[Workload]) -> str:
    """Every image can run the built-in models, so a workload that needs more decides."""
    special = (w.image_name for w in workloads if w.image_name != Workload.image_name)
    return _agreed(special, "image") or Workload.image_name

"""What the targets on Google Cloud have in common."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field
from typing_extensions import Self

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.options import Tuning
from accelbench_provider.protocol.secret_references import SECRET_MANAGER
from accelbench_provider.spec.base import Converted, field
from accelbench_provider.spec.catalog.hardware import load_catalog
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets.images import ImageTarget
from accelbench_provider.spec.values import Project, Strings, Words, before, words
from accelbench_provider.spec.workloads import Workload

ANYWHERE = "*"
MAX_LABELS = 32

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
# One name for all zones, or a name for each region or zone.
Regional = Annotated[dict[str, str], before(_regional)]


def in_zone(regional: Mapping[str, str] | None, zone: str) -> str | None:
    """Return the value for a zone: its own, or else its region's, or else the one for all."""
    places = (zone, region_of(zone), ANYWHERE)
    return next((regional[place] for place in places if regional and place in regional), None)


class GoogleTarget(ImageTarget):
    """A target on Google Cloud."""

    stores: ClassVar[tuple[str, ...]] = ("gs",)
    secret_schemes: ClassVar[tuple[str, ...]] = (SECRET_MANAGER,)

    project: Project | None = None
    """The Google Cloud project. The default is the fleet's."""
    connection: str | None = None
    """The Airflow connection to Google Cloud. The default is the fleet's."""
    impersonation_chain: Converted[Words | None, Strings] = field(default=None)
    """A service account to act as, or a chain of them. The default is the fleet's."""
    zones: Converted[Zones, Strings] = field(default=())
    """The zones to try, in order.

    A TPU VM needs at least one. On GKE the default is the cluster's zones that have the chips.
    """
    capacity: Converted[tuple[str, ...], Strings] = field(default=("on-demand",))
    """The kinds of capacity to try, in order."""
    reservation: Converted[Regional | None, str | Mapping[str, str]] = field(default=None)
    """The reservation for `capacity: reserved`: one name, or a name for each region or zone."""
    labels: Converted[
        Annotated[dict[str, str], Field(max_length=MAX_LABELS), before(_labels)], Mapping[str, str]
    ] = field(default={})
    """Up to 32 labels for the machine, which show in the billing report."""

    def resolved(self, settings: Settings, workloads: Sequence[Workload]) -> Self:
        self.check_store(settings)
        return self.changed(
            **self.image_fields(settings, workloads),
            hold=self.with_hold(settings).hold,
            project=self.project or settings.require("project"),
            connection=self.connection or settings.connection,
            impersonation_chain=self.impersonation_chain or settings.impersonation_chain,
        )

    def describe(self) -> dict[str, str | None]:
        return {
            "where": ", ".join(self.zones) or "any zone of the cluster that has the GPU",
            "capacity": ", then ".join(self.capacity),
            "project": self.project,
            "image": self.image,
            "price": f"${self.hourly_price:,.2f} an hour on demand, at the list prices of "
            f"{load_catalog(self.catalog).prices_as_of}",
        }

    def _why_not_tuned(self, kind: Tuning) -> str | None:
        if kind == "require":
            return "Google's machines have hyper-threading on"
        # A workload's `lock` is for its GPU targets, so a TPU refuses only its own `tuning`.
        return "a TPU has no clock that can be locked" if self.tuning else None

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

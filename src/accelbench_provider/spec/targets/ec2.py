"""A GPU instance on Amazon EC2."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import Field, model_validator

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.plan import XLA_BACKENDS, Device, Tuning
from accelbench_provider.protocol.secret_references import AWS_SECRETS_MANAGER, SECRET_MANAGER
from accelbench_provider.spec import catalog
from accelbench_provider.spec.base import Spec, inside, validator
from accelbench_provider.spec.catalog import Catalog
from accelbench_provider.spec.catalog.instances import InstanceType
from accelbench_provider.spec.names import quoted, suggest
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.software import Build, cuda_build, parse_cuda
from accelbench_provider.spec.targets.images import ImageTarget
from accelbench_provider.spec.values import Gigabytes, before, some_of, some_words, text
from accelbench_provider.spec.workloads import Workload

T = TypeVar("T")

Ec2Capacity = Literal["on-demand", "spot", "reserved"]

ANYWHERE = "*"
# EC2 allows 50, and some are accelbench's own.
_HYPER_THREADED = ("g4dn", "g5", "g6", "g6e", "p3", "p3dn", "p4d", "p4de", "p5", "p5e", "p5en")
MAX_TAGS = 40
MAX_DISK = 16_384

_PLACE = re.compile(r"([a-z]{2,4}(?:-[a-z]+)+-\d+)[a-z]?", re.ASCII)
_PROFILE = re.compile(r"(arn:aws[a-z-]*:iam::\d{12}:instance-profile/[!-~]*)?[\w+=,.@-]{1,128}")


def region_of(place: str) -> str:
    return place.rstrip("abcdefghijklmnopqrstuvwxyz")


def at(regional: Mapping[str, T] | None, place: str) -> T | None:
    keys = (place, region_of(place), ANYWHERE)
    return next((regional[key] for key in keys if regional and key in regional), None)


def _place(value: object) -> str:
    if not _PLACE.fullmatch(place := str(value).strip().lower()):
        raise SpecError(
            f"{quoted(value)} is not an AWS region. Give one like us-east-1, or one of its zones, "
            "like us-east-1a."
        )
    return place


def _places(value: Any) -> list[str]:
    places = []
    for index, word in enumerate(some_words(value)):
        with inside(index):
            places.append(_place(word))
    return list(dict.fromkeys(places))


def _id(prefix: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        if not re.fullmatch(prefix + r"-([0-9a-f]{8}|[0-9a-f]{17})", str(value).strip()):
            raise SpecError(f"{quoted(value)} is not an id like {prefix}-0123456789abcdef0.")
        return str(value).strip()

    return check


def _groups(value: Any) -> list[str]:
    return [_id("sg")(word) for word in some_words(value)]


def _regional(convert: Callable[[Any], Any]) -> Any:
    """One value where there is one region, or a value for each region or zone."""

    def check(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            return {ANYWHERE: convert(value)}
        found = {}
        for place, item in value.items():
            with inside(place):
                found[place if place == ANYWHERE else _place(place)] = convert(item)
        return found

    return before(check)


def _profile(value: Any) -> str:
    if isinstance(value, str) and value.isascii() and _PROFILE.fullmatch(value.strip()):
        return value.strip()
    hint = " That is its role." if ":role/" in str(value) else ""
    raise SpecError(f"{quoted(value)} is not an instance profile.{hint} Give its name or its ARN.")


def _tags(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    tags = {}
    for key, item in value.items():
        with inside(key):
            key, item = text(key), "" if item is None else text(item)
            is_taken = key.lower().startswith(("aws:", "accelbench"))
            if is_taken or not (0 < len(key) <= 128 and len(item) <= 256):
                raise SpecError(
                    f"{quoted(key)}: {quoted(item)} cannot be a tag. A key has up to 128 "
                    "characters and starts with neither aws: nor accelbench; a value has up to 256."
                )
            if not f"{key}{item}".isprintable():
                raise SpecError(f"the tag {quoted(key)} has a control character. Remove it.")
            tags[key] = item
    return tags


class LaunchConfig(Spec):
    """What `plan` found in one region, so that every attempt there boots the same way."""

    ami: str
    # The AMI's volumes, its root first.
    devices: tuple[str, ...]
    disk_size: int
    reservation_zone: str | None = None
    is_capacity_block: bool = False


class Ec2(ImageTarget):
    """An instance: `Ec2("g6.xlarge", regions=["us-east-1"], instance_profile="accelbench")`."""

    positional: ClassVar[str] = "ec2"
    place_keys: ClassVar[tuple[str, ...]] = ("connection", "regions")
    stores: ClassVar[tuple[str, ...]] = ("s3",)
    # Here `secret-manager:NAME` is in AWS too, so that one workload can run on both clouds.
    secret_keepers: ClassVar[tuple[str, ...]] = (AWS_SECRETS_MANAGER, SECRET_MANAGER)

    ec2: str
    regions: Annotated[tuple[str, ...], before(_places)] = ()
    capacity: Annotated[tuple[Ec2Capacity, ...], some_of(Ec2Capacity, "capacity")] = ("on-demand",)
    instance_profile: Annotated[str, before(_profile)] | None = None
    connection: str | None = None
    ami: Annotated[dict[str, str], _regional(_id("ami"))] | None = None
    subnet: Annotated[dict[str, str], _regional(_id("subnet"))] | None = None
    security_groups: Annotated[dict[str, tuple[str, ...]], _regional(_groups)] | None = None
    reservation: Annotated[dict[str, str], _regional(_id("cr"))] | None = None
    disk_size: Annotated[Gigabytes, Field(le=MAX_DISK)] | None = None
    tags: Annotated[dict[str, str], Field(max_length=MAX_TAGS), before(_tags)] = Field(
        default_factory=dict
    )
    cuda: Annotated[str, before(parse_cuda)] | None = None
    # From the catalog. A plan carries it, because the triggerer cannot read a user's catalog.
    shape: InstanceType | None = None
    # From `plan`, for each of `regions`.
    footings: dict[str, LaunchConfig] | None = None

    @model_validator(mode="before")
    @classmethod
    @validator
    def _look_up(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping) or fields.get("shape") or fields.get("ec2") is None:
            return fields
        known = catalog.load(fields.get("catalog"))
        with inside("ec2"):
            name, shape = _instance_type(known, str(fields["ec2"]).strip().lower())
        return {**fields, "ec2": name, "shape": shape}

    @model_validator(mode="after")
    @validator
    def _check(self) -> Ec2:
        if not self.regions:
            raise SpecError("an instance needs `regions`, such as [us-east-1]. Add them.")
        if not self.instance_profile:
            raise SpecError(
                "an instance needs an `instance_profile`, or it cannot store its results. "
                "Name one whose role may read and write them."
            )
        if self.reservation and "reserved" not in self.capacity:
            message = "a reservation is used only with `capacity: reserved`. Add that."
            raise SpecError(message, ("reservation",))
        if "reserved" in self.capacity and not any(at(self.reservation, p) for p in self.regions):
            message = f"reserved capacity needs its `reservation` in {self.regions[0]}. Name it."
            raise SpecError(message, ("capacity",))
        for key in ("ami", "subnet", "security_groups", "reservation"):
            with inside(key):
                self._check_regional(key)
        return self

    @property
    def hardware(self) -> InstanceType:
        assert self.shape is not None
        return self.shape

    @property
    def default_name(self) -> str:
        return f"ec2-{self.ec2.replace('.', '-')}"

    @property
    def device(self) -> Device:
        return "cuda"

    @property
    def machine(self) -> str:
        return self.ec2

    @property
    def hourly_price(self) -> float:
        return self.hardware.price

    def price_of(self, capacity: str) -> float:
        return (self.hardware.spot_price if capacity == "spot" else None) or self.hourly_price

    @property
    def chips_per_host(self) -> int:
        return self.hardware.count

    def describe(self) -> dict[str, str | None]:
        return {
            "machine": f"{self.hardware.count} {self.hardware.gpu} on {self.ec2}",
            "where": ", ".join(self.regions),
            "capacity": ", then ".join(self.capacity),
            "image": self.image,
            "price": f"about ${self.hourly_price:,.2f} an hour on demand in us-east-1, "
            "without its disk",
        }

    def resolved(self, settings: Settings, workloads: Sequence[Workload]) -> Ec2:
        self.check_store(settings)
        return self.changed(
            hold=self.with_hold(settings).hold,
            connection=self.connection or settings.aws_connection,
            **self.image_fields(settings, workloads),
        )

    def within(self, footings: Mapping[str, LaunchConfig]) -> Ec2:
        """In these places alone, and so perhaps without its reservation."""
        if any(at(self.reservation, place) for place in footings):
            return self.changed(regions=list(footings), footings=footings)
        capacity = [kind for kind in self.capacity if kind != "reserved"]
        return self.changed(
            regions=list(footings), footings=footings, capacity=capacity, reservation=None
        )

    def _why_not_tuned(self, kind: Tuning) -> str | None:
        # The user's own AMI may boot with hyper-threading off.
        if kind == "require" and not self.ami and self.ec2.partition(".")[0] in _HYPER_THREADED:
            return f"a {self.ec2} has hyper-threading on, unless its `ami` turns that off"
        return None

    def _keys_for(self, machine: str) -> dict[str, object]:
        return {"ec2": machine, "shape": None}

    def _build(self, known: Catalog, release: str | None, workloads: Sequence[Workload]) -> Build:
        xla = any(b in XLA_BACKENDS for workload in workloads for b in workload.named_backends)
        return cuda_build(known, release, self.hardware.gpu, self.cuda, xla)

    def _check_regional(self, key: str) -> None:
        if not (regional := getattr(self, key)):
            return
        is_zonal = key in ("subnet", "reservation")
        homes: dict[object, str] = {}
        for place in self.regions:
            if (value := at(regional, place)) is None:
                if key != "reservation" or self.capacity == ("reserved",):
                    raise SpecError(f"{key} has none for {place}. Add it.")
                continue
            home = place if is_zonal else region_of(place)
            if (other := homes.setdefault(value, home)) != home:
                raise SpecError(
                    f"the same {key} cannot be in both {other} and {home}. Give one for each: "
                    f"{key}: {{{other}: ..., {home}: ...}}."
                )


def _instance_type(known: Catalog, name: str) -> tuple[str, InstanceType]:
    types = {type_.lower(): entry for type_, entry in known.data["instances"].items()}
    if name in types:
        shape = InstanceType.parse(types[name])
        return name, shape.changed(gpu=known.gpu(shape.gpu)[0])
    family = name.partition(".")[0]
    if sizes := [type_ for type_ in types if type_.startswith(f"{family}.")]:
        raise SpecError(f"unknown instance type {quoted(name)}. Use one of: {', '.join(sizes)}.")
    if fitting := [type_ for type_, entry in types.items() if entry["gpu"].lower() == name]:
        raise SpecError(f"{name.upper()} is a GPU. Name an instance type with it: {fitting[0]}.")
    raise SpecError(
        f"unknown instance type {quoted(name)}. {suggest(name, types)} "
        "Another type with NVIDIA GPUs can be added under `instances` in a `catalog` file."
    )

"""A machine that the team owns, reached through an Airflow SSH connection."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import model_validator

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.plan import XLA_BACKENDS, Device
from accelbench_provider.protocol.secret_names import credentials_in
from accelbench_provider.protocol.secret_references import ENVIRONMENT, SECRET_MANAGER, split
from accelbench_provider.spec import catalog
from accelbench_provider.spec.base import validator
from accelbench_provider.spec.catalog import Catalog
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.software import Build, cuda_build, parse_cuda, torch_packages
from accelbench_provider.spec.targets.images import ImageTarget
from accelbench_provider.spec.values import (
    Count,
    Dollars,
    Words,
    before,
    many,
    one_of,
    parse_size,
    text,
)
from accelbench_provider.spec.workloads import Workload

Runtime = Literal["container", "docker", "podman", "venv"]

_OF_A_VENV = ("python", "system_packages", "packages", "index_url")
_OF_A_CONTAINER = ("image", "keep_image")
# A GPU that the catalog lacks gets the build of one that every build supports.
_ANY_GPU = "H100"


def _connection(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z0-9][\w.-]{0,199}", value, re.ASCII):
        return value
    # Not quoted: an address may hold a password.
    raise SpecError(
        "give the id of an Airflow SSH connection, such as lab-t4. The address and the user go in "
        "that connection."
    )


def _gpu(value: Any) -> str:
    name = text(value).strip()
    if not re.fullmatch(r"[A-Za-z0-9][\w ().-]{0,62}", name, re.ASCII):
        raise SpecError(f"{quoted(value)} is not a GPU. Give one like T4, as nvidia-smi names it.")
    return name


def _path(value: Any) -> str:
    path = text(value)
    if not path.isprintable() or not re.match(r"/|~/", path):
        raise SpecError(f"{quoted(value)} is not a path on the host. Start it with / or ~/.")
    return path


def _python(value: Any) -> str:
    return text(value) if re.fullmatch(r"\w[\w.+-]*", text(value)) else _path(value)


def _without_login(value: Any) -> str:
    if re.search(r"(?<!\+ssh)://[^/]*@", text(value)) or credentials_in(text(value)):
        raise SpecError(
            "a URL with a login would show in the plan and among the host's processes. Put the "
            "login in ~/.netrc on the host."
        )
    return text(value).strip()


def _index(value: Any) -> str:
    if not re.fullmatch(r"(https?|file)://\S+", url := _without_login(value)):
        raise SpecError(f"{quoted(value)} is not a package index. Give an https:// or file:// URL.")
    return url


def _packages(value: Any) -> list[str]:
    packages = [_without_login(item) for item in many(value)]
    for index, package in enumerate(packages):
        if not re.match(r"[\w/]", package) or not package.isprintable():
            message = f"{quoted(package)} is not a requirement. Give one like einops>=0.8."
            raise SpecError(message, (index,))
    return packages


class SshHost(ImageTarget):
    """A Linux machine of your own, by its Airflow connection: `SshHost("lab-t4", gpu="T4")`."""

    positional: ClassVar[str] = "host"
    place_keys: ClassVar[tuple[str, ...]] = ("host",)
    is_rented: ClassVar[bool] = False
    secret_keepers: ClassVar[tuple[str, ...]] = (SECRET_MANAGER, ENVIRONMENT)

    host: Annotated[str, before(_connection)]
    # Without one, its CPU is measured.
    gpu: Annotated[str, before(_gpu)] | None = None
    count: Count | None = None
    cuda: Annotated[str, before(parse_cuda)] | None = None
    # US dollars an hour.
    price: Dollars | None = None
    runtime: Annotated[Runtime, one_of(Runtime, "runtime", {"virtualenv": "venv"})] = "container"
    scratch: Annotated[str, before(_path)] | None = None
    free_disk: Annotated[int, before(parse_size)] | None = None
    keep_image: bool = False
    python: Annotated[str, before(_python)] | None = None
    system_packages: bool = False
    packages: Annotated[tuple[str, ...], before(_packages)] = ()
    index_url: Annotated[str, before(_index)] | None = None
    # From the catalog. A plan carries it, because the triggerer cannot read a user's catalog.
    torch: Annotated[tuple[str, ...], before(_packages)] = ()
    # From the workloads: the host's variables that hold their secrets.
    secret_variables: Words = ()
    # From the settings: who looks up an image in one of Google's registries.
    registry_connection: str | None = None
    impersonation_chain: Words | None = None

    @model_validator(mode="before")
    @classmethod
    @validator
    def _look_up(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping) or not fields.get("gpu") or fields.get("catalog"):
            return fields
        return {**fields, "gpu": _known(catalog.load(), fields["gpu"]) or fields["gpu"]}

    @model_validator(mode="after")
    @validator
    def _check(self) -> SshHost:
        def refuse(keys: Sequence[str], why: str) -> None:
            for key in keys:
                if getattr(self, key):
                    raise SpecError(f"{key} {why}", (key,))

        if not self.gpu:
            refuse(("count", "cuda"), "is about GPUs. Add `gpu`, or remove it.")
        if self.is_venv:
            refuse(_OF_A_CONTAINER, "is for a container, and runtime is venv. Remove one.")
        else:
            refuse(_OF_A_VENV, "is for a virtual environment. Add `runtime: venv`, or remove it.")
        if self.system_packages:
            refuse(("cuda", "index_url"), "picks a torch, and system_packages has one. Remove one.")
        if self.shards and self.shards > 1:
            message = "a host takes one run at a time. Remove shards, and `pack` its GPUs."
            raise SpecError(message, ("shards",))
        return self

    @property
    def is_venv(self) -> bool:
        return self.runtime == "venv"

    @property
    def default_name(self) -> str:
        return self.host.replace(".", "-")[:63]

    @property
    def device(self) -> Device:
        return "cuda" if self.gpu else "cpu"

    @property
    def hourly_price(self) -> float:
        return self.price or 0.0

    @property
    def connections(self) -> tuple[str, ...]:
        return (self.host,)

    @property
    def chips_per_host(self) -> int | None:
        return (self.count or 1) if self.gpu else None

    def shard_count(self, workloads: Sequence[Workload]) -> int:
        # They would only queue behind each other.
        return 1

    def build(self, workloads: Sequence[Workload]) -> Build | None:
        return None if self.is_venv else super().build(workloads)

    def check(self, workloads: Sequence[Workload]) -> None:
        super().check(workloads)
        self._venv_fields(workloads)

    def resolved(self, settings: Settings, workloads: Sequence[Workload]) -> SshHost:
        secrets = (split(reference) for w in workloads for reference in w.secrets.values())
        target = self.changed(
            hold=self.with_hold(settings).hold,
            secret_variables=sorted({name for keeper, name in secrets if keeper == ENVIRONMENT}),
        )
        if self.is_venv:
            return target.changed(**self._venv_fields(workloads))
        if self.build(workloads) and not settings.image_repository:
            raise SpecError(
                f"{self.label} has no image to run. Set `image` or `image_repository`, or do "
                "without one with `runtime: venv`."
            )
        return target.changed(
            registry_connection=self.registry_connection or settings.connection,
            impersonation_chain=self.impersonation_chain or settings.impersonation_chain,
            **self.image_fields(settings, workloads),
        )

    def describe(self) -> dict[str, str | None]:
        chips = f"{self.chips_per_host} {self.gpu}" if self.gpu else "the CPU"
        torch = " ".join(self.torch) or f"the packages of {self.python or 'python3'}"
        software = {"venv": torch} if self.is_venv else {}
        return {
            "machine": f"{chips} of the SSH connection {self.host}",
            **(software or {"image": self.image}),
            "price": f"${self.price:,.2f} an hour" if self.price else "none is set",
        }

    def _venv_fields(self, workloads: Sequence[Workload]) -> dict[str, object]:
        """A workload's `image` is for the fleet's other targets."""
        if not self.is_venv or self.system_packages:
            return {}
        known, release = catalog.load(self.catalog), self._release(workloads)
        build = self._build(known, release, workloads)
        if build.xla:
            raise SpecError(
                f"XLA on CUDA cannot be installed into a virtual environment on {self.label}. "
                "Use a container, or `system_packages` with a `python` that has it."
            )
        packages = torch_packages(build.release, known.release(build.release))
        return {
            "release": build.release,
            "torch": list(packages.values()),
            "index_url": self.index_url or build.index,
        }

    def _build(self, known: Catalog, release: str | None, workloads: Sequence[Workload]) -> Build:
        if not self.gpu:
            return Build(release or known.release_names()[-1], "cpu")
        xla = any(b in XLA_BACKENDS for workload in workloads for b in workload.named_backends)
        return cuda_build(known, release, _known(known, self.gpu) or _ANY_GPU, self.cuda, xla)


def _known(known: Catalog, gpu: object) -> str | None:
    """The catalog lists what clouds rent, and a team may own anything."""
    try:
        return known.gpu(gpu)[0]
    except SpecError:
        return None

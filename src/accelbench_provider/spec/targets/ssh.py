"""A machine that the team owns, reached through an Airflow SSH connection."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import model_validator
from typing_extensions import Self

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.options import XLA_BACKENDS, Device
from accelbench_provider.protocol.secret_names import credentials_in
from accelbench_provider.protocol.secret_references import ENVIRONMENT, SECRET_MANAGER, split
from accelbench_provider.spec.base import Converted, field, validator
from accelbench_provider.spec.catalog.hardware import Catalog, load_catalog
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.software import Build, Cuda, cuda_build, torch_packages
from accelbench_provider.spec.targets.images import ImageTarget
from accelbench_provider.spec.values import (
    Count,
    Dollars,
    Size,
    Strings,
    Words,
    before,
    many,
    one_of,
    text,
)
from accelbench_provider.spec.workloads import Workload

Runtime = Literal["container", "docker", "podman", "venv"]

_VENV_KEYS = ("python", "system_packages", "packages", "index_url")
_CONTAINER_KEYS = ("image", "keep_image")
# A GPU that the catalog lacks is treated as this one, which every build supports.
_FALLBACK_GPU = "H100"


def _connection(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z0-9][\w.-]{0,199}", value, re.ASCII):
        return value
    # The message leaves the value out, since an address may hold a password.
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
    """A Linux machine of your own, by its Airflow connection: `SshHost("lab-t4", gpu="T4")`.

    It needs the `ssh` extra. A host takes one run at a time, so it has no `shards`: use `pack` for
    several GPUs.
    """

    place_keys: ClassVar[tuple[str, ...]] = ("host",)
    is_rented: ClassVar[bool] = False
    secret_schemes: ClassVar[tuple[str, ...]] = (SECRET_MANAGER, ENVIRONMENT)

    host: Annotated[str, before(_connection)] = field(kw_only=False)
    """The id of an Airflow SSH connection. It is also the target's default name.

    Beside `host`, `port`, `login` and `password`, the connection may have these extras:

    - `private_key` or `key_file`, and `private_key_passphrase`: an Ed25519, ECDSA or RSA key. With
      neither, the SSH agent and `~/.ssh` are tried, unless `look_for_keys` is false.
    - `host_key`: the line in the host's `/etc/ssh/ssh_host_ed25519_key.pub`. Without it, the key
      must be in `~/.ssh/known_hosts`.
    - `conn_timeout`, which is 15 s by default, and `disabled_algorithms`.

    The host's key is always checked: `no_host_key_check` and `allow_host_key_change` have no
    effect. For a jump host, put a `ProxyCommand` in the `~/.ssh/config` of Airflow's user.
    """
    gpu: Annotated[str, before(_gpu)] | None = None
    """Words of the name that `nvidia-smi` shows, such as `T4` or `RTX 4090`.

    Without it, the host's CPU is measured.
    """
    count: Count | None = None
    """How many of those GPUs the run sees. It gets the first ones, and 1 by default."""
    cuda: Converted[Cuda | None, str | float] = field(default=None)
    """A CUDA build of torch, such as `12.6`. The default is the first that supports the GPU."""
    price: Converted[Dollars | None, float | str] = field(default=None)
    """US dollars an hour, for costs, samples per dollar and `max_cost`."""
    runtime: Converted[
        Annotated[Runtime, one_of(Runtime, "runtime", {"virtualenv": "venv"})], Runtime | str
    ] = field(default="container")
    """What the benchmarks run in. `container` is Docker if that works, and otherwise Podman.

    `venv` makes a virtual environment, and ignores the workload's `image`. TorchBench then needs a
    `source`, or a `checkout` on the host.
    """
    scratch: Annotated[str, before(_path)] | None = None
    """The host's folder for the log and a virtual environment. The default is `/var/tmp`."""
    free_disk: Converted[Size | None, int | str] = field(default=None)
    """The least space that must be free where images are kept, or in `scratch`.

    The default is 20GB, or 2GB if there is nothing to fetch.
    """
    keep_image: bool = False
    """Whether to keep a pulled image for the next run. One that was there before always stays."""
    python: Annotated[str, before(_python)] | None = None
    """For `venv`: the host's interpreter to make it from. The default is `python3`."""
    system_packages: bool = False
    """For `venv`: whether to use the torch and libraries that `python` already has.

    What a run installs is still thrown away.
    """
    packages: Converted[Annotated[tuple[str, ...], before(_packages)], Strings] = field(default=())
    """For `venv`: more requirements for pip."""
    index_url: Annotated[str, before(_index)] | None = None
    """For `venv`: the index that torch comes from. The default is PyTorch's.

    Other packages follow the host's own pip settings.
    """
    torch: Annotated[tuple[str, ...], before(_packages)] = field(default=(), init=False)
    """pip's requirements for torch. A plan carries them, since the triggerer has no catalog."""
    secret_variables: Words = field(default=(), init=False)
    """The host's variables that hold the workloads' secrets."""
    registry_connection: str | None = field(default=None, init=False)
    """The fleet's `connection`, which looks up an image in one of Google's registries."""
    impersonation_chain: Words | None = field(default=None, init=False)
    """The fleet's `impersonation_chain`, for that same look-up."""

    @model_validator(mode="before")
    @classmethod
    @validator
    def _look_up(cls, fields: Any) -> Any:
        """Give `gpu` the catalog's spelling, if the catalog has it."""
        if not isinstance(fields, Mapping) or not fields.get("gpu") or fields.get("catalog"):
            return fields
        return {**fields, "gpu": _catalog_name(load_catalog(), fields["gpu"]) or fields["gpu"]}

    @model_validator(mode="after")
    @validator
    def _check(self) -> Self:
        def refuse(keys: Sequence[str], why: str) -> None:
            for key in keys:
                if getattr(self, key):
                    raise SpecError(f"{key} {why}", (key,))

        if not self.gpu:
            refuse(("count", "cuda"), "is about GPUs. Add `gpu`, or remove it.")
        if self.is_venv:
            refuse(_CONTAINER_KEYS, "is for a container, and runtime is venv. Remove one.")
        else:
            refuse(_VENV_KEYS, "is for a virtual environment. Add `runtime: venv`, or remove it.")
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
        # Shards on one host would only queue behind each other.
        return 1

    def build(self, workloads: Sequence[Workload]) -> Build | None:
        return None if self.is_venv else super().build(workloads)

    def check(self, workloads: Sequence[Workload]) -> None:
        super().check(workloads)
        self._venv_fields(workloads)

    def resolved(self, settings: Settings, workloads: Sequence[Workload]) -> Self:
        secrets = (split(reference) for w in workloads for reference in w.secrets.values())
        target = self.changed(
            hold=self.with_hold(settings).hold,
            secret_variables=sorted({name for scheme, name in secrets if scheme == ENVIRONMENT}),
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
        """Return the fields that say which torch a virtual environment installs.

        A workload's `image` is ignored, since it is meant for the fleet's other targets.
        """
        if not self.is_venv or self.system_packages:
            return {}
        known, release = load_catalog(self.catalog), self._release(workloads)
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
        return cuda_build(
            known, release, _catalog_name(known, self.gpu) or _FALLBACK_GPU, self.cuda, xla
        )


def _catalog_name(known: Catalog, gpu: object) -> str | None:
    """Return a GPU's name in the catalog, or None. A team may own GPUs that no cloud rents."""
    try:
        return known.gpu(gpu)[0]
    except SpecError:
        return None

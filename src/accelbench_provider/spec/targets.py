"""Targets: where to measure."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.base import Spec
from accelbench_provider.spec.names import quoted, suggest
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.values import Duration, Label, Location, Release, before, many, one_of
from accelbench_provider.wire.plan import Device

LocalDevice = Literal["cpu", "cuda"]


class Target(Spec):
    """What every kind of target has."""

    model_config = ConfigDict(title="a target")

    name: Label | None = None
    release: Release | None = None
    queue_timeout: Duration = timedelta(hours=2)
    boot_timeout: Duration = timedelta(minutes=30)

    @property
    def label(self) -> str:
        return self.name or self.default_name

    @property
    def default_name(self) -> str:
        raise NotImplementedError

    @property
    def device(self) -> Device:
        raise NotImplementedError

    @property
    def hourly_price(self) -> float:
        """The most that an hour can cost, in US dollars."""
        raise NotImplementedError

    def anchored(self, folder: Path) -> Target:
        """The target with its relative paths taken from the folder of the file that names it."""
        return self

    def resolved(self, settings: Settings) -> Target:
        """The target with whatever it leaves to the installation's settings filled in."""
        return self


class Local(Target):
    """The machine that the task runs on: `Local("cpu")` or `Local("cuda")`."""

    positional: ClassVar[str] = "local"

    local: Annotated[LocalDevice, one_of(LocalDevice, "device", {"gpu": "cuda"})] = "cpu"
    python: Location | None = None
    python_path: Annotated[tuple[Location, ...], before(many)] = ()
    boot_timeout: Duration = timedelta(minutes=10)

    @property
    def default_name(self) -> str:
        return f"local-{self.local}"

    @property
    def device(self) -> Device:
        return self.local

    @property
    def hourly_price(self) -> float:
        return 0.0

    def anchored(self, folder: Path) -> Local:
        # Links stay unresolved: a virtual environment's python is a link to its base.
        def anchor(path: str) -> str:
            return str(folder / Path(path).expanduser())

        python = anchor(self.python) if self.python and "/" in self.python else self.python
        paths = dict.fromkeys([*map(anchor, self.python_path), str(folder)])
        return self.changed(python=python, python_path=list(paths))


# The first of these keys that a target has picks its class.
KINDS: dict[str, type[Target]] = {"local": Local}


def parse_target(fields: Any) -> Target:
    if not isinstance(fields, Mapping):
        raise SpecError(f"a target is a mapping, such as `local: cpu`, not {quoted(fields)}.")
    for key, kind in KINDS.items():
        if key in fields:
            return kind.parse(fields)
    known = {key for kind in KINDS.values() for key in kind.model_fields}
    for key in fields:
        if key not in known:
            raise SpecError(f"unknown key {quoted(key)}. {suggest(key, KINDS)}", (key,))
    raise SpecError(f"this target does not say where it runs. Add one of: {', '.join(KINDS)}.")

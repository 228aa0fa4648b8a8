"""The machine that the task runs on."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from accelbench_provider.protocol.plan import Device
from accelbench_provider.protocol.secret_references import ENVIRONMENT, SECRET_MANAGER
from accelbench_provider.spec.targets.base import Target
from accelbench_provider.spec.values import Duration, Location, before, many, one_of
from accelbench_provider.spec.workloads import Workload

LocalDevice = Literal["cpu", "cuda"]


class Local(Target):
    """The machine that the task runs on: `Local("cpu")` or `Local("cuda")`."""

    positional: ClassVar[str] = "local"
    is_remote: ClassVar[bool] = False
    is_rented: ClassVar[bool] = False
    secret_keepers: ClassVar[tuple[str, ...]] = (SECRET_MANAGER, ENVIRONMENT)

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

    def shard_count(self, workloads: Sequence[Workload]) -> int:
        # They would all time themselves on the first GPU at once. `pack` is what uses the others.
        return 1 if self.local == "cuda" else super().shard_count(workloads)

    def anchored(self, folder: Path) -> Local:
        # Links stay unresolved: a virtual environment's python is a link to its base.
        def anchor(path: str) -> str:
            return str(folder / Path(path).expanduser())

        python = anchor(self.python) if self.python and "/" in self.python else self.python
        paths = dict.fromkeys([*map(anchor, self.python_path), str(folder)])
        return self.changed(python=python, python_path=list(paths))

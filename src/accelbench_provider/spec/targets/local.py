"""The machine that the task runs on."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from typing_extensions import Self

from accelbench_provider.protocol.options import Device
from accelbench_provider.protocol.secret_references import ENVIRONMENT, SECRET_MANAGER
from accelbench_provider.spec.base import Converted, field
from accelbench_provider.spec.targets.base import Target
from accelbench_provider.spec.values import (
    Duration,
    Location,
    OneOrMany,
    StrPath,
    before,
    many,
    one_of,
)
from accelbench_provider.spec.workloads import Workload

LocalDevice = Literal["cpu", "cuda"]


class Local(Target):
    """The machine that the task runs on: `Local("cpu")` or `Local("cuda")`.

    The runner is a detached process, so it outlives the task that started it. It inherits the
    task's variables, apart from Airflow's. So it reaches a bucket with this machine's own
    credentials, and not through a connection. Local runs take turns on the machine. With several
    workers, the results folder must be shared between them and the triggerer.
    """

    is_remote: ClassVar[bool] = False
    is_rented: ClassVar[bool] = False
    secret_schemes: ClassVar[tuple[str, ...]] = (SECRET_MANAGER, ENVIRONMENT)

    local: Converted[
        Annotated[LocalDevice, one_of(LocalDevice, "device", {"gpu": "cuda"})], LocalDevice | str
    ] = field(default="cpu", kw_only=False)
    """The device to measure on."""
    python: Converted[Location | None, StrPath] = field(default=None)
    """An interpreter that has torch. It needs nothing else. The default is the task's own."""
    python_path: Converted[Annotated[tuple[Location, ...], before(many)], OneOrMany[StrPath]] = (
        field(default=())
    )
    """More folders in which to find your model functions, beside the fleet file's."""
    boot_timeout: Converted[Duration, timedelta | str] = field(default=timedelta(minutes=10))
    """How long the runner may take to start."""
    catalog: Converted[Location | None, StrPath] = field(default=None)
    """A file that extends the catalog, for this GPU's `peaks`. The default is the fleet's. In
    Python, give an absolute path.
    """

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
        # Shards would all use the first GPU at once. `pack` is the way to use the other GPUs.
        return 1 if self.local == "cuda" else super().shard_count(workloads)

    def anchored(self, folder: Path) -> Self:
        # Links stay unresolved: a virtual environment's python is a link to its base.
        def anchor(path: str) -> str:
            return str(folder / Path(path).expanduser())

        python = anchor(self.python) if self.python and "/" in self.python else self.python
        paths = dict.fromkeys([*map(anchor, self.python_path), str(folder)])
        return self.changed(python=python, python_path=list(paths))

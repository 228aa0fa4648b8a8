"""The interface between the supervisor and a kind of workload."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.protocol.cases import Model
from accelbench_provider.protocol.plan import Experiment, WorkloadPlan, is_release
from accelbench_provider.protocol.records import Record
from accelbench_provider.protocol.workload_kinds import WORKLOAD_KINDS, load
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import ChipSlot
from accelbench_provider.runner.environment import environment_hash
from accelbench_provider.runner.messages import MachineInfo
from accelbench_provider.runner.multi_host import Hosts
from accelbench_provider.runner.try_result import TryResult
from accelbench_provider.runner.workspace import PreparedWorkspace


class WrongMachine(AccelbenchError):
    """The machine lacks the device, release or tuning that the plan asks for. Ends the attempt."""


@dataclass
class WorkloadExecutor(ABC):
    """Runs, one after another, experiments of one workload that share an environment.

    Each kind of workload has a subclass. Time limits, retries, resuming, watching for disturbance
    and storing are the supervisor's work.
    """

    # The metric of an experiment's first record, and of its failure. It is a time in seconds.
    headline_metric: ClassVar[str]

    channel: Channel
    scratch: Path
    experiments: Sequence[Experiment]
    slot: ChipSlot
    workspace: PreparedWorkspace
    # Returns the seconds that remain of the workload's timeout.
    time_left: Callable[[], float] = lambda: 0.0

    def __post_init__(self) -> None:
        first = self.experiments[0]
        self.workload = self.channel.plan.workloads[first.workload]
        self.device = self.channel.device_of(first)
        self.environment_hash = environment_hash(first.variant.env, self.workspace.packages)

    @classmethod
    def discover(
        cls, channel: Channel, index: int, workspace: PreparedWorkspace, scratch: Path
    ) -> tuple[Model, ...]:
        """List the models or cases of workload `index`. Called only if the plan does not."""
        raise NotImplementedError(f"{cls.__name__} cannot list what to measure")

    @classmethod
    def definition_paths(cls, workload: WorkloadPlan, workdir: Path, root: Path) -> Iterable[Path]:
        """List the paths in the checkout `root` that may define the benchmarks.

        A comparison gives both sides the base's copy of those that exist.
        """
        return ()

    @abstractmethod
    def run(self, experiment: Experiment, timeout: float, hosts: Hosts) -> TryResult:
        """Run the experiment once. A failure or a timeout is returned, not raised."""

    @abstractmethod
    def records(self, headline: Record, experiment: Experiment, result: TryResult) -> list[Record]:
        """Build the records from `headline`. The first one gives the experiment its status."""

    @property
    def isolation(self) -> str:
        """How an experiment's process starts, as its records state it."""
        return "fresh"

    def close(self) -> None:  # noqa: B027
        """End any process that is kept between experiments."""

    def check_release(self, machine: MachineInfo) -> None:
        """Raise `WrongMachine` if the machine's torch is not of the workload's release."""
        release, found = self.workload.release, machine.versions.get("torch")
        # The emulator has one torch, whatever the image would have had.
        if release and found and not self.channel.plan.emulated and not is_release(found, release):
            raise WrongMachine(
                f"release {release} was asked for, and the machine has torch {found}"
            )


def executor_class(workload: WorkloadPlan) -> type[WorkloadExecutor]:
    """Import the executor that the plan names, or else the one that is registered for the kind."""
    found: type[WorkloadExecutor] = load(
        workload.executor or WORKLOAD_KINDS[workload.kind].executor
    )
    return found

"""Does the untimed preparation of a workload: secrets, data, checkout, `setup` and `build`."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from accelbench_provider.errors import AccelbenchError, FormatError, SpecError
from accelbench_provider.protocol import bundles
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.datasets import content_hash, list_folder
from accelbench_provider.protocol.masking import Mask
from accelbench_provider.protocol.placeholders import fill_env
from accelbench_provider.protocol.plan import WorkloadPlan
from accelbench_provider.protocol.records import NOT_READY, Status
from accelbench_provider.protocol.secret_references import SecretUnreachable
from accelbench_provider.protocol.workspace import Bundle, Workspace
from accelbench_provider.runner import data, overlays
from accelbench_provider.runner.channel import Channel, Stopped
from accelbench_provider.runner.chips import ChipSlot
from accelbench_provider.runner.environment import forget_packages, program_environment
from accelbench_provider.runner.messages import ProcessReport
from accelbench_provider.runner.output import tail
from accelbench_provider.runner.overlays import Packages
from accelbench_provider.runner.secret_values import SecretResolver
from accelbench_provider.runner.try_result import TryResult
from accelbench_provider.runner.workloads.programs.process import ProgramCall, run_program


@dataclass(frozen=True)
class PreparedWorkspace:
    """The folders, interpreter and secrets with which one revision of a workload runs."""

    workdir: Path
    # The paths of `source` and `data`, if it has them.
    folders: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    revision: str | None = None
    dataset_version: str | None = None
    # Set if the preparation failed. It becomes the result of each of the workload's experiments.
    failure: TryResult | None = None
    python: str = sys.executable
    # These three are for a side of a comparison, which has an environment of its own.
    image: str | None = None
    packages: Packages | None = None
    details: dict[str, str] = field(default_factory=dict)
    installed: set[str] = field(default_factory=set)
    _locks: dict[str, threading.Lock] = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, str]:
        folders = {f"ACCELBENCH_{key.upper()}": path for key, path in self.folders.items()}
        return folders | self.secrets

    def require_ready(self, channel: Channel) -> None:
        """Log the output of a failed preparation, and raise `SpecError` with its cause."""
        if self.failure:
            channel.log(tail(self.failure.output))
            raise SpecError(str(self.failure.report.error))

    def lock(self, name: str) -> threading.Lock:
        return self._locks.setdefault(name, threading.Lock())


class NotReady(AccelbenchError):
    """A step of the preparation failed. `result` is what its experiments record."""

    def __init__(self, status: Status, error: str, step: str, output: str = "") -> None:
        self.result = TryResult(
            ProcessReport(status, error, details={NOT_READY: step}), output[-65_536:]
        )


# Errors that fail one workspace, and let the runner go on with the others.
SETUP_ERRORS = (NotReady, SpecError, FormatError, OSError)


def failure_of(error: Exception) -> TryResult:
    return (
        error if isinstance(error, NotReady) else NotReady("failed", str(error), "inputs")
    ).result


def _key_of(workload: WorkloadPlan) -> str:
    """Return the name of a workload's folder. Workloads with equal workspaces share one."""
    return f"work-{digest(dataclasses.asdict(workload.workspace), 6)}"


class WorkspaceSetup:
    """Prepares every workload before the first is measured.

    A `setup` changes the machine for all of them, so a replacement machine must run each one too.
    """

    def __init__(self, channel: Channel, scratch: Path) -> None:
        self._channel = channel
        self._scratch = scratch
        self._workspaces: list[PreparedWorkspace] = []
        # By workspace, what `prepare_for_sandbox` has staged.
        self._staged_ahead: dict[str, PreparedWorkspace] = {}
        self._deadline = 0.0
        self.seconds: dict[int, float] = defaultdict(float)

    def __getstate__(self) -> dict[str, object]:
        """Pickle the work done so far for a sandbox, without the channel and its credentials."""
        return {key: value for key, value in vars(self).items() if key != "_channel"}

    def attach(self, channel: Channel) -> None:
        self._channel = channel

    def prepare_for_sandbox(self) -> None:
        """Do what needs the machine's identity or its network, and runs no untrusted code."""
        # The sandbox cannot write to the machine's own Python.
        start = PreparedWorkspace(
            Path.cwd(), python=overlays.create(sys.executable, self._scratch / "python")
        )
        for index, workload in enumerate(self._channel.plan.workloads):
            if (key := _key_of(workload)) not in self._staged_ahead:
                with self._timed(index):
                    self._staged_ahead[key] = self._with_data(workload, start)

    def workspace(self, workload: int, revision: int = 0) -> PreparedWorkspace:
        self.prepare()
        return self._workspaces[workload]

    def prepare(self) -> None:
        if self._workspaces:
            return
        workloads = self._channel.plan.workloads
        starts = self._open_secrets()
        shared: dict[str, PreparedWorkspace] = {}
        for index, (workload, start) in enumerate(zip(workloads, starts, strict=True)):
            if (key := _key_of(workload)) not in shared:
                with self._timed(index):
                    prepared = self._staged_ahead.get(key) or self._with_data(workload, start)
                    shared[key] = (
                        prepared if prepared.failure else self._prepare(workload, prepared)
                    )
            self._workspaces.append(shared[key])
        forget_packages()

    @contextlib.contextmanager
    def _timed(self, workload: int) -> Iterator[None]:
        """Limit the block to the workload's remaining timeout, and charge its time to that."""
        began, plan = time.time(), self._channel.plan
        allowed = plan.workloads[workload].timeout - self.seconds[workload]
        self._deadline = min(began + allowed, self._channel.attempt.stop_by)
        yield
        self.seconds[workload] += time.time() - began

    def _open_secrets(self) -> list[PreparedWorkspace]:
        """Start a workspace for each workload with its secrets, and mask those from now on."""
        resolver, starts = SecretResolver(self._channel.plan), []
        for workload in self._channel.plan.workloads:
            try:
                starts.append(
                    PreparedWorkspace(Path.cwd(), secrets=resolver.open(workload.workspace))
                )
            except (SpecError, SecretUnreachable) as error:
                starts.append(PreparedWorkspace(Path.cwd(), failure=failure_of(error)))
        self._channel.mask = Mask(resolver.values)
        return starts

    def _with_data(self, workload: WorkloadPlan, prepared: PreparedWorkspace) -> PreparedWorkspace:
        workspace, folder = workload.workspace, self._scratch / _key_of(workload)
        # After a reboot, what the last runner left may be half done.
        shutil.rmtree(folder, ignore_errors=True)
        prepared = replace(prepared, revision=workspace.revision.id if workspace.revision else None)
        try:
            return (
                prepared if prepared.failure else self._stage(workspace, prepared, folder / "data")
            )
        except SETUP_ERRORS as error:
            return replace(prepared, failure=failure_of(error))

    def _prepare(self, workload: WorkloadPlan, prepared: PreparedWorkspace) -> PreparedWorkspace:
        workspace, folder = workload.workspace, self._scratch / _key_of(workload)
        try:
            prepared = self._check_out(workspace, prepared, folder / "source")
            self._run("setup", workspace.setup, workload, prepared, folder)
            self._run("build", workspace.build, workload, prepared, folder)
            if prepared.python != sys.executable:
                packages = overlays.survey(prepared.python, prepared.folders.get("source"))
                prepared = replace(prepared, packages=packages)
        except SETUP_ERRORS as error:
            return replace(prepared, failure=failure_of(error))
        return prepared

    def _stage(
        self, workspace: Workspace, prepared: PreparedWorkspace, folder: Path
    ) -> PreparedWorkspace:
        if not (dataset := workspace.data):
            return prepared
        if dataset.bundle:
            self._unpack(dataset.bundle, folder)
        else:
            variables = self._variables(workspace, prepared)
            data.stage(dataset, folder, variables, self._channel.plan.emulated, self._check_time)
        files = dict(list_folder(str(folder)))
        version, size = content_hash(folder, files), sum(files.values()) / 2**20
        self._channel.log(f"data: {len(files):,} files, {size:,.1f} MiB, version {version}")
        return replace(prepared, folders={"data": str(folder)}, dataset_version=version)

    def _check_out(
        self, workspace: Workspace, prepared: PreparedWorkspace, folder: Path
    ) -> PreparedWorkspace:
        if not (revision := workspace.revision):
            return replace(prepared, workdir=prepared.workdir / (workspace.workdir or ""))
        self._unpack(revision.bundle, folder)
        if revision.left_out:
            self._channel.log(f"source: left out {', '.join(revision.left_out)}")
        folders = prepared.folders | {"source": str(folder)}
        workdir = folder / (workspace.workdir or "")
        return replace(prepared, workdir=workdir, folders=folders, revision=revision.id)

    def _unpack(self, bundle: Bundle, folder: Path) -> None:
        bundles.unpack(bundle, self._channel.read_shared, folder)

    def _run(
        self,
        step: str,
        lines: tuple[str, ...],
        workload: WorkloadPlan,
        prepared: PreparedWorkspace,
        scratch: Path,
    ) -> None:
        """Run the lines of `setup` or `build` in the checkout's root. May raise `NotReady`."""
        channel, folder = self._channel, Path(prepared.folders.get("source", prepared.workdir))
        shell = ["bash", "-eo", "pipefail"] if shutil.which("bash") else ["sh", "-e"]
        own = self._variables(workload.workspace, prepared)
        for line in lines:
            whole = ChipSlot(is_whole=True)
            variables = program_environment(channel.device, own, scratch, whole, prepared.python)
            label = f"{step}: {line.strip().splitlines()[0][:100]}"
            for _ in range(1 + workload.retries):
                self._check_time()
                channel.log(label)
                call = ProgramCall([*shell, "-c", line], folder, variables)
                ended = run_program(channel, call, self._deadline - time.time())
                if ended.report.status == "ok":
                    break
            channel.keep_log(step, f"$ {line}\n{ended.output}")
            if (report := ended.report).status != "ok":
                raise NotReady(report.status, f"{label}: {report.error}", step, ended.output)

    def _variables(self, workspace: Workspace, prepared: PreparedWorkspace) -> dict[str, str]:
        values = workspace.params | prepared.folders
        return prepared.variables | fill_env(workspace.env, values, self._channel.plan.rendered)

    def _check_time(self) -> None:
        if self._channel.stopping.is_set():
            raise Stopped
        if time.time() >= self._deadline:
            raise NotReady("timeout", "its time was used up before it was ready", "inputs")

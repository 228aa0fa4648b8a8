"""`kind: userbenchmark`: the userbenchmarks of a TorchBench checkout."""

from __future__ import annotations

import contextlib
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol import names
from accelbench_provider.protocol.cases import Model
from accelbench_provider.protocol.placeholders import fill
from accelbench_provider.protocol.plan import WorkloadPlan
from accelbench_provider.protocol.programs import cases_of
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.messages import ProcessReport
from accelbench_provider.runner.try_result import TryResult
from accelbench_provider.runner.workloads.programs.executor import Invocation, ProgramExecutor
from accelbench_provider.runner.workloads.programs.process import ProgramCall, run_program
from accelbench_provider.runner.workspace import PreparedWorkspace

_FOLDER = "userbenchmark"
_PLATFORM = re.compile(r"""^platform\s*:\s*["']?([\w.-]+)""", re.MULTILINE)


class UserBenchmarkExecutor(ProgramExecutor):
    @classmethod
    def discover(
        cls, channel: Channel, index: int, workspace: PreparedWorkspace, scratch: Path
    ) -> tuple[Model, ...]:
        workspace.require_ready(channel)
        workload = channel.plan.workloads[index]
        assert workload.program
        scheduled = _scheduled(str(workload.program.platform), workspace.workdir)
        return cases_of(workload.kind, workload.program, scheduled)

    @classmethod
    def definition_paths(cls, workload: WorkloadPlan, workdir: Path, root: Path) -> list[Path]:
        return [workdir / _FOLDER]

    def measure(self, invocation: Invocation, timeout: float) -> TryResult:
        name, call = invocation.item, invocation.call
        output = f".{_FOLDER}/{name}"
        options = [fill(word, invocation.values) for word in self.program.options]
        invocation = replace(
            invocation,
            call=replace(call, arguments=[*call.arguments, "run_benchmark.py", name, *options]),
            results=(f"{output}/metrics-*.json",),
            artifacts=(output, *invocation.artifacts),
        )
        # Two processes of one userbenchmark would write into one folder.
        with self.workspace.lock(name):
            deadline = time.monotonic() + timeout
            failure = self._install(name, call, timeout)
            result = failure or super().measure(invocation, deadline - time.monotonic())
            if self.slot.is_packed:
                # Copy the artifacts, since another chip may overwrite them before they are stored.
                for number, (path, file) in enumerate(result.pending.items()):
                    with contextlib.suppress(OSError):
                        copy = shutil.copyfile(file, self.scratch / "own" / f"artifact-{number}")
                        result.pending[path] = str(copy)
        return result

    def _install(self, name: str, call: ProgramCall, timeout: float) -> TryResult | None:
        """Run a userbenchmark's own installer, once. Returns the failure if it cannot run."""
        try:
            if name not in (known := [path.name for path in _packages(call.folder)]):
                raise SpecError(f"there is no userbenchmark {name!r}. {names.suggest(name, known)}")
        except SpecError as error:
            return TryResult(ProcessReport("failed", str(error)))
        folder = call.folder / _FOLDER / name
        if name in self.workspace.installed or not (folder / "install.py").is_file():
            return None
        installer = ProgramCall([*call.arguments, "install.py"], folder, call.variables)
        ended = run_program(self.channel, installer, timeout)
        if (report := ended.report).status != "ok":
            return TryResult(replace(report, error=f"its install.py: {report.error}"), ended.output)
        self.workspace.installed.add(name)
        return None


def _scheduled(platform: str, checkout: Path) -> list[str]:
    """List the userbenchmarks whose ci.yaml names the platform."""
    platforms = {path.name: _platform(path / "ci.yaml") for path in _packages(checkout)}
    if found := [name for name, own in platforms.items() if own == platform]:
        return found
    known = sorted(set(filter(None, platforms.values())))
    remedy = names.suggest(platform, known) if known else "Name one in `benchmarks`."
    raise SpecError(f"no userbenchmark is scheduled for {platform}. {remedy}")


def _packages(checkout: Path) -> list[Path]:
    packages = sorted(path.parent for path in checkout.glob(f"{_FOLDER}/*/__init__.py"))
    if not packages or not (checkout / "run_benchmark.py").is_file():
        raise SpecError(
            f"there is no TorchBench checkout at {checkout}. "
            "Set `workdir` to its folder, or fetch it with `source`."
        )
    return packages


def _platform(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        if found := _PLATFORM.search(path.read_text(encoding="utf-8-sig", errors="replace")):
            return found[1]
    return None

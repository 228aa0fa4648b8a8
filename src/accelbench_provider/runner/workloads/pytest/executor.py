"""Lists a suite's files, and records each test as a benchmark of its own."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from accelbench_provider.protocol.cases import Model
from accelbench_provider.protocol.placeholders import fill
from accelbench_provider.protocol.plan import Experiment, WorkloadPlan
from accelbench_provider.protocol.programs import cases_of
from accelbench_provider.protocol.records import Record
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import ChipSlot
from accelbench_provider.runner.multi_host import Hosts
from accelbench_provider.runner.try_result import TryResult
from accelbench_provider.runner.workloads.programs.executor import Invocation, ProgramExecutor
from accelbench_provider.runner.workloads.programs.process import run_program
from accelbench_provider.runner.workloads.pytest.suite import WHOLE, PytestSuite
from accelbench_provider.runner.workspace import PreparedWorkspace

_TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")


class PytestExecutor(ProgramExecutor):
    @classmethod
    def discover(
        cls, channel: Channel, index: int, workspace: PreparedWorkspace, scratch: Path
    ) -> tuple[Model, ...]:
        """List the files at each point of the sweep, since each may choose other tests."""
        workload, cases = channel.plan.workloads[index], list[Model]()
        assert workload.program
        for point in workload.program.points:
            program, files = replace(workload.program, points=(point,)), [WHOLE]
            if not workspace.failure:
                (whole,) = cases_of(workload.kind, program, files)
                case = Experiment(
                    index, whole, "eval", "eager", workload.variants[0], workload.method
                )
                executor = cls(channel, scratch / "listing", [case], ChipSlot(), workspace)
                suite = executor._suite(executor.prepare(case, Hosts()))
                files = suite.list_files(workload.experiment_timeout)
            cases += cases_of(workload.kind, program, files)
        return tuple(cases)

    @classmethod
    def definition_paths(cls, workload: WorkloadPlan, workdir: Path, root: Path) -> Iterator[Path]:
        assert workload.program
        for point in workload.program.points:
            for path in workload.program.paths or (".",):
                filled = fill(path, point.params | {"source": str(root)})
                yield from _test_paths(workdir / filled.partition("::")[0], root)

    def measure(self, invocation: Invocation, timeout: float) -> TryResult:
        artifacts, experiment = invocation.watch(invocation.artifacts), invocation.experiment
        # One host of several cannot start again on its own.
        suite, may_restart = self._suite(invocation), invocation.hosts.count == 1
        with self.device_states(invocation) as states:
            ended, report, found = suite.measure(
                invocation.item, timeout, self.time_left(), may_restart
            )
        # A test keeps the name that it has in an imported file.
        prefix, suffix = (
            f"{self.program.name}/" if self.program.name else "",
            experiment.model.suffix,
        )
        found = [replace(m, name=prefix + m.name + suffix) for m in found]
        return self.attach(
            self.result_of(ended, report, found).noting(**states), experiment, artifacts
        )

    def combine_records(
        self, process: list[Record], measured: list[Record], result: TryResult
    ) -> list[Record]:
        # pytest-benchmark chooses how long to run, so how long a suite took measures nothing.
        return measured if result.report.status == "ok" else process + measured

    def _suite(self, invocation: Invocation) -> PytestSuite:
        call, values, hosts = invocation.call, invocation.values, invocation.hosts
        run = functools.partial(run_program, self.channel, should_abort=hosts.has_failed_host)
        return PytestSuite(self.program, call, values, self.scratch / "own", self.channel.mask, run)


def _test_paths(path: Path, root: Path) -> Iterator[Path]:
    """List the tests at `path`. A folder counts whole only if it holds no code under test."""
    path = Path(os.path.normpath(path))
    is_only_tests = path.name.lower().startswith(("bench", "test", "perf"))
    if path.is_file() or (path != root and is_only_tests):
        yield path
    else:
        yield from (file for pattern in _TEST_FILES for file in path.rglob(pattern))
    yield from (folder / "conftest.py" for folder in path.parents)

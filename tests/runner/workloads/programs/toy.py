"""A toy kind of workload, `kind: toy`, that counts the words in each file of a folder."""

import time
from typing import Literal

from accelbench_provider.formats import Measurement
from accelbench_provider.protocol.programs import Program, cases_of
from accelbench_provider.runner.messages import ProcessReport
from accelbench_provider.runner.try_result import TryResult
from accelbench_provider.runner.workloads.programs.executor import ProgramExecutor
from accelbench_provider.spec.workloads.programs import ProgramWorkload


class Toy(ProgramWorkload):
    kind: Literal["toy"] = "toy"
    glob: str

    def program(self):
        return Program((), self.label, points=self._points(), paths=(self.glob,))


class ToyExecutor(ProgramExecutor):
    @classmethod
    def discover(cls, channel, index, workspace, scratch):
        program = channel.plan.workloads[index].program
        names = sorted(path.name for path in workspace.workdir.glob(program.paths[0]))
        return cases_of("toy", program, names)

    def measure(self, invocation, timeout):
        began = time.perf_counter()
        words = (self.workspace.workdir / invocation.item).read_text().split()
        if not words:
            return TryResult(ProcessReport("failed", "it is empty"))
        name = invocation.experiment.name
        count = Measurement(
            name=name, metric="words", unit="", better=None, status="ok", value=len(words)
        )
        report = ProcessReport("ok", metrics={"wall_time": time.perf_counter() - began})
        return TryResult(report, measurements=(count,))

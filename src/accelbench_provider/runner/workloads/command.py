"""`kind: command`: any program, with metrics read from its output and its result files."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from accelbench_provider.formats import Measurement
from accelbench_provider.formats.statuses import NO_VALUE
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.placeholders import fill
from accelbench_provider.protocol.plan import Experiment, WorkloadPlan
from accelbench_provider.protocol.programs import PORT
from accelbench_provider.protocol.records import Record
from accelbench_provider.runner.multi_host import Hosts
from accelbench_provider.runner.try_result import TryResult
from accelbench_provider.runner.workloads.programs.executor import Invocation, ProgramExecutor
from accelbench_provider.runner.workloads.programs.files import WatchedFiles, measurements_in
from accelbench_provider.runner.workloads.programs.server_keeper import ServerKeeper


class CommandExecutor(ProgramExecutor):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._keeper = ServerKeeper(self, self.program.server) if self.program.server else None

    @classmethod
    def definition_paths(cls, workload: WorkloadPlan, workdir: Path, root: Path) -> Iterator[Path]:
        assert workload.program
        for point in workload.program.points:
            values = point.params | {"source": str(root)}
            yield from _scripts([fill(w, values) for w in workload.program.command], workdir, root)

    def prepare(self, experiment: Experiment, hosts: Hosts) -> Invocation:
        if not self._keeper:
            return super().prepare(experiment, hosts)
        self._keeper.choose_port(experiment)
        # The port is filled in as a parameter is, but is no part of the experiment.
        port, recipe = self._keeper.port, experiment.model.recipe
        recipe = recipe | {"params": recipe["params"] | {PORT: port}}
        with_port = replace(experiment, model=replace(experiment.model, recipe=recipe))
        invocation = super().prepare(with_port, hosts)
        invocation.call.variables["ACCELBENCH_PORT"] = str(port)
        return replace(invocation, experiment=experiment)

    def measure(self, invocation: Invocation, timeout: float) -> TryResult:
        if self._keeper:
            return self._keeper.measure(invocation, timeout, super().measure)
        return super().measure(invocation, timeout)

    def read_results(self, results: WatchedFiles) -> list[Measurement]:
        found = measurements_in(results, self.channel.mask, self.program.tags)
        # pandas writes NaN as an empty cell or null, which must not leave the run green.
        return [replace(m, status="failed") if m.error == NO_VALUE else m for m in found]

    def records(self, headline: Record, experiment: Experiment, result: TryResult) -> list[Record]:
        if server := self.program.server:
            definition = digest([headline.definition_hash, server.command])
            headline = replace(headline, definition_hash=definition)
        return super().records(headline, experiment, result)

    def close(self) -> None:
        if self._keeper:
            self._keeper.close()


def _scripts(arguments: list[str], workdir: Path, root: Path) -> Iterator[Path]:
    """List the files that a command names, even within a shell's line or as `-m MODULE`."""
    words = [word for text in arguments for word in re.split(r"""[\s;&|()'"=]+""", text)]
    paths = [workdir / word for word in [*arguments, *words]]
    for flag, module in itertools.pairwise(words):
        for home in (workdir, root, root / "src") if flag == "-m" else ():
            paths += [home / (module.replace(".", "/") + end) for end in (".py", "/__main__.py")]
    return filter(os.path.isfile, paths)

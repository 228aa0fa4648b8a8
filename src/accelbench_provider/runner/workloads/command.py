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
from accelbench_provider.protocol.placeholders import fill
from accelbench_provider.protocol.plan import WorkloadPlan
from accelbench_provider.runner.workloads.programs.executor import ProgramExecutor
from accelbench_provider.runner.workloads.programs.files import WatchedFiles


class CommandExecutor(ProgramExecutor):
    @classmethod
    def definition_paths(cls, workload: WorkloadPlan, workdir: Path, root: Path) -> Iterator[Path]:
        assert workload.program
        for point in workload.program.points:
            values = point.params | {"source": str(root)}
            yield from _scripts([fill(w, values) for w in workload.program.command], workdir, root)

    def read_results(self, results: WatchedFiles) -> list[Measurement]:
        # pandas writes NaN as an empty cell or null, which must not leave the run green.
        found = super().read_results(results)
        return [replace(m, status="failed") if m.error == NO_VALUE else m for m in found]


def _scripts(arguments: list[str], workdir: Path, root: Path) -> Iterator[Path]:
    """List the files that a command names, even within a shell's line or as `-m MODULE`."""
    words = [word for text in arguments for word in re.split(r"""[\s;&|()'"=]+""", text)]
    paths = [workdir / word for word in [*arguments, *words]]
    for flag, module in itertools.pairwise(words):
        for home in (workdir, root, root / "src") if flag == "-m" else ():
            paths += [home / (module.replace(".", "/") + end) for end in (".py", "/__main__.py")]
    return filter(os.path.isfile, paths)

"""Decides which experiments share eager's reference runs, and gives them a folder for those."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from accelbench_provider.protocol.cases import TORCHBENCH
from accelbench_provider.protocol.options import Device
from accelbench_provider.protocol.plan import Experiment


class ReferenceFolder:
    """A folder that holds the reference of one case at a time, for one executor's experiments.

    Those have one interpreter, environment and device. A case's backends run one after another.
    """

    def __init__(self, path: Path, experiments: Sequence[Experiment], device: Device) -> None:
        self._path = path
        compared = (e for e in experiments if e.backend != "eager" or device == "tpu")
        self._backends = Counter(map(_case, compared))
        self._held: str | None = None

    def prepare(self, experiment: Experiment) -> str | None:
        """Return the folder for an experiment, or None if no other shares its reference."""
        case = _case(experiment)
        if case != self._held:
            self.clear()
        # Other people's code may build other weights or inputs in another process.
        is_seeded = experiment.model.library not in ("function", TORCHBENCH)
        if not is_seeded or self._backends[case] < 2:
            return None
        self._path.mkdir(parents=True, exist_ok=True)
        self._held = case
        return str(self._path)

    def clear(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)
        self._held = None


def _case(experiment: Experiment) -> str:
    """Identify everything about an experiment but its backend."""
    return replace(experiment, backend="eager").key

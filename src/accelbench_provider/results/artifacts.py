"""The files that a group's experiments left."""

from __future__ import annotations

from dataclasses import dataclass

from accelbench_provider.results.compaction import Warn, read_outcomes
from accelbench_provider.wire.layout import GroupFiles


@dataclass(frozen=True)
class Artifact:
    files: GroupFiles
    # The experiment's, which is unique in its group.
    key: str
    experiment: str
    device: str
    process: int
    name: str
    path: str

    def described(self) -> dict[str, str | int]:
        return {
            "run": self.files.run,
            "target": self.files.target,
            "experiment": self.experiment,
            "device": self.device,
            "process": self.process,
            "name": self.name,
            "url": self.files.url(self.path),
        }


def artifacts_of(files: GroupFiles, warn: Warn) -> list[Artifact]:
    """Those of the outcomes that count, in the order of measuring."""
    names = {e.key: e.name for e in files.experiments()}
    return [
        Artifact(files, o.key, names.get(o.key, r.name), r.device, r.process, name, path)
        for o, records in read_outcomes(files, warn).items()
        for r in records
        for name, path in r.artifacts.items()
    ]

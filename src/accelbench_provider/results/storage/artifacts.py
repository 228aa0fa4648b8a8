"""Lists and reads artifacts: the files that a group's experiments asked to keep."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.artifacts import Checksum, Checksums, checksums_path
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.results.storage.compaction import read_outcomes
from accelbench_provider.results.storage.damage import Warn


@dataclass(frozen=True)
class Artifact:
    files: GroupFiles
    # The experiment's key, which is unique in its group.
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
    """List the artifacts of each experiment's latest outcome, in the order of measuring."""
    names = {e.key: e.name for e in files.experiments()}
    return [
        Artifact(files, o.key, names.get(o.key, r.name), r.device, r.process, name, path)
        for o, records in read_outcomes(files, warn).items()
        for r in records
        for name, path in r.artifacts.items()
    ]


def missing_among(artifacts: Iterable[Artifact]) -> set[str]:
    """Return the URLs of the artifacts that the store lacks, without downloading any."""
    listed: dict[str, set[str]] = {}
    missing = set()
    for artifact in artifacts:
        files, folder = artifact.files, artifact.path.rpartition("/")[0]
        if (url := files.url(folder)) not in listed:
            listed[url] = set(files.paths(folder)) if _is_inside(artifact.path) else set()
        if artifact.path not in listed[url]:
            missing.add(artifact.files.url(artifact.path))
    return missing


def read_artifact(files: GroupFiles, path: str, warn: Warn) -> bytes:
    """Read an artifact. Raises `FormatError` if it is missing, or is not what was stored."""
    url = files.url(path)
    if (data := files.read(path) if _is_inside(path) else None) is None:
        raise FormatError(f"{url} is missing.")
    try:
        checksums = files.get(checksums_path(path), Checksums)
    except FormatError as error:
        warn(f"{error} Its folder's artifacts are read unchecked.")
        return data
    stored, found = checksums.artifacts.get(path) if checksums else None, Checksum.of(data)
    if stored and found.size < stored.size:
        raise FormatError(f"{url} is cut short: it has {found.size:,} of {stored.size:,} bytes.")
    if stored and found != stored:
        raise FormatError(f"{url} is damaged (it has changed since it was stored).")
    return data


def _is_inside(path: str) -> bool:
    """Tell whether a path stays in its group. A machine wrote it, so it is not trusted."""
    return not {"", ".", ".."} & set(path.split("/"))

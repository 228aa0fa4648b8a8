"""Chooses a try's artifacts, stores them after its record, and notes those left out.

The record is stored first, naming no artifact. The log follows, then the artifacts, and last an
amended record that names those that were stored. So no large file can cost a measurement.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import StoreError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.artifacts import Checksum, Checksums, checksums_path
from accelbench_provider.protocol.records import Outcome
from accelbench_provider.runner.channel import NO_ROOM, Channel
from accelbench_provider.runner.try_result import TryResult

MAX_ARTIFACT_BYTES = 512 * 2**20
MAX_TOTAL_BYTES = 2 * 2**30
MAX_ARTIFACTS = 1000
MAX_NAME_BYTES = 400
MAX_NOTED = 5
# After the store refuses this many artifacts in a row, the rest are not tried.
MAX_REFUSALS = 3

LEFT_OUT = "artifacts_left_out"
UNFINISHED = "the runner ended before it was stored"


def with_artifacts(
    channel: Channel,
    result: TryResult,
    key: str,
    files: Mapping[str, Path],
    missing: Sequence[str] = (),
) -> TryResult:
    """Attach to the result the files that are within the limits. Stores nothing yet."""
    folder = channel.artifacts_folder(key)
    artifacts: dict[str, str] = {}
    pending: dict[str, str] = {}
    left_out, total = [], 0
    for name, path in files.items():
        name = "".join(c if c.isprintable() else "_" for c in channel.mask.text(name))
        try:
            size = path.stat().st_size
        except OSError as error:
            left_out.append(f"{name} ({error.strerror})")
            continue
        reason = _why_too_much(name, size, total + size, len(artifacts))
        if reason or not channel.has_room(total + size):
            left_out.append(f"{name[:MAX_NAME_BYTES]} ({reason or NO_ROOM})")
            continue
        artifacts[name] = f"{folder}/{name}"
        pending[artifacts[name]] = str(path)
        total += size
    left_out += [f"{name} (it was not written)" for name in missing]
    result = replace(result, artifacts=artifacts, pending=pending)
    return result.noting(**{LEFT_OUT: _listed(left_out)}) if left_out else result


def store_artifacts(channel: Channel, result: TryResult) -> dict[str, str]:
    """Store this host's artifacts. Returns the cause of each failure, by path in the store."""
    failures: dict[str, str] = {}
    checksums: dict[str, Checksum] = {}
    refusals: list[str] = []
    for path, file in result.pending.items():
        if channel.is_ending:
            failures[path] = UNFINISHED
        elif len(refusals) >= MAX_REFUSALS:
            failures[path] = refusals[-1]
        else:
            try:
                checksums[path] = channel.keep_artifact(path, _read(Path(file)))
                refusals.clear()
            except StoreError as error:
                failures[path] = str(error)
                refusals.append(str(error))
            except OSError as error:
                failures[path] = str(error.strerror)
    if checksums:
        with contextlib.suppress(StoreError):
            channel.offer(checksums_path(min(checksums)), codec.encode(Checksums(checksums)))
    return failures


def without_artifacts(outcome: Outcome, failures: Mapping[str, str]) -> Outcome:
    """Replace the artifacts that are not in the store by a note that says why."""
    first, *rest = outcome.records
    kept = {name: path for name, path in first.artifacts.items() if path not in failures}
    lost = [f"{name} ({failures[p]})" for name, p in first.artifacts.items() if p in failures]
    if not lost:
        return outcome
    note = ", ".join(filter(None, [first.details.get(LEFT_OUT), _listed(lost)]))
    first = replace(first, artifacts=kept, details=first.details | {LEFT_OUT: note})
    return replace(outcome, records=(first, *rest))


def _read(path: Path) -> bytes:
    """Read a file up to the size limit, since it may have grown after it was chosen."""
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, MAX_ARTIFACT_BYTES))


def _listed(notes: Sequence[str]) -> str:
    more = f", and {len(notes) - MAX_NOTED} more" if len(notes) > MAX_NOTED else ""
    return ", ".join(notes[:MAX_NOTED]) + more


def _why_too_much(name: str, size: int, total: int, count: int) -> str | None:
    if size > MAX_ARTIFACT_BYTES:
        return f"over the limit of {MAX_ARTIFACT_BYTES >> 20} MiB"
    if total > MAX_TOTAL_BYTES or count >= MAX_ARTIFACTS:
        return f"over the limit of {MAX_TOTAL_BYTES >> 30} GiB and {MAX_ARTIFACTS:,} files in all"
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"its name is over {MAX_NAME_BYTES} bytes"
    return None

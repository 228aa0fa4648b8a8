"""Leases on disk: one small folder for each attempt, which every user of the host can read.

A folder holds the `LeaseRequest` in `ticket.json`, an empty file that is named after the stage, and
`why`, which reserves space for an error. The attempt's supervisor keeps the folder locked. A change
of stage is a rename, so it works on a full disk.
"""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
import os
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from .lease import STAGES, Lease
from .messages import HostError, LeaseRequest

# The same for every user and installation, and not emptied by a reboot.
STATE = Path(os.environ.get("ACCELBENCH_STATE", "/var/tmp"))

_BOOT_ID = Path(os.environ.get("ACCELBENCH_BOOT_ID", "/proc/sys/kernel/random/boot_id"))
_MAX_FILE_BYTES = 8192
_YEAR = 365 * 86400


def boot_id() -> str:
    return _BOOT_ID.read_text().strip()


@contextlib.contextmanager
def queue_lock() -> Iterator[None]:
    """Lock the host's queue, so that one attempt at a time joins it or takes the lease."""
    lock = _lock(STATE, fcntl.LOCK_EX, 20)
    if lock is None:
        raise HostError(f"another program keeps {STATE} locked. Find it with lslocks.", "slow_down")
    try:
        yield
    finally:
        os.close(lock)


def read_leases(only_ours: bool = False) -> list[Lease]:
    folders = (LeaseFolder(path.name) for path in sorted(STATE.glob("accelbench-*")))
    found = (folder.read_lease() for folder in folders if folder.is_ours or not only_ours)
    return [lease for lease in found if lease]


def remove_tree(path: Path) -> None:
    """Remove a folder even if a workload made it read-only. Skip links and other users' folders."""
    if not _is_our_folder(path):
        return
    path.chmod(stat.S_IMODE(path.stat().st_mode) | 0o700)
    for parent, names, _ in os.walk(path):
        for child in (Path(parent, name) for name in names):
            if _is_our_folder(child):
                child.chmod(0o700)
    shutil.rmtree(path)


class LeaseFolder:
    """The folder that records one attempt's lease."""

    def __init__(self, name: str) -> None:
        self.path = STATE / name

    @property
    def is_ours(self) -> bool:
        """Whether this user made it. Anyone can write a lease, so only these are acted on."""
        return _is_our_folder(self.path)

    def create(self, request: LeaseRequest) -> int:
        """Write the folder, and return its lock for the supervisor to inherit."""
        self.path.mkdir()
        try:
            self.path.chmod(0o755)
            lock = self.lock()
            assert lock is not None
            self._write("why", " " * _MAX_FILE_BYTES, 0o600)
            self._write("queued", "", 0o644)
            self._write("ticket.json", json.dumps(dataclasses.asdict(request)), 0o644)
        except OSError:
            self.remove()
            raise
        return lock

    def lock(self) -> int | None:
        """Lock the folder and return the descriptor, or None if a supervisor holds the lock."""
        return _lock(self.path, fcntl.LOCK_EX, 1)

    def stage(self) -> str:
        names = os.listdir(self.path)
        return next((stage for stage in STAGES if stage in names), "leaving")

    def set_stage(self, stage: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            (self.path / self.stage()).rename(self.path / stage)

    def record_error(self, error: HostError) -> None:
        text = f"{error.cause}\n{error}".encode(errors="replace")[:_MAX_FILE_BYTES]
        with contextlib.suppress(OSError), (self.path / "why").open("r+b") as file:
            file.write(text.ljust(_MAX_FILE_BYTES))

    def write_note(self, name: str, text: str = "") -> None:
        """Record that something is about to be made, so that cleanup knows to remove it."""
        self._write(name, text, 0o600)

    def read_note(self, name: str) -> str | None:
        try:
            return self._read(name)
        except OSError:
            return None

    def read_lease(self) -> Lease | None:
        """Return the lease, or None if the folder is gone or does not hold a valid one."""
        try:
            request = _parse_request(json.loads(self._read("ticket.json")))
            # Test the lock before reading the stage, because a supervisor changes the stage before
            # it ends.
            lock = _lock(self.path, fcntl.LOCK_SH, 0)
            if lock is not None:
                os.close(lock)
            stage = self.stage()
        except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError):
            return None
        if request.name != self.path.name or not 0 < request.expires < time.time() + _YEAR:
            return None
        cause, _, why = (self.read_note("why") or "").strip().partition("\n")
        return Lease(request, stage, lock is None, cause or "fatal", why)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            remove_tree(self.path)

    def _write(self, name: str, text: str, mode: int) -> None:
        with (self.path / name).open("w") as file:
            os.fchmod(file.fileno(), mode)
            file.write(text)
            file.flush()
            # After a power cut, this is all that says what there is to remove.
            os.fsync(file.fileno())

    def _read(self, name: str) -> str:
        file = os.open(self.path / name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            return os.read(file, _MAX_FILE_BYTES).decode(errors="replace")
        finally:
            os.close(file)


def work_folder(request: LeaseRequest) -> Path:
    """Return the attempt's private folder, for its log, caches and virtual environment."""
    return Path(request.scratch, f"{request.name}.work")


def _parse_request(fields: dict[str, str]) -> LeaseRequest:
    """Read a request that any user may have written, so its title is made safe to print."""
    times = {key: float(fields[key]) for key in ("expires", "arrived")}
    keys = (field.name for field in dataclasses.fields(LeaseRequest) if field.name not in times)
    texts = {key: str(fields[key]) for key in keys}
    texts["title"] = "".join(filter(str.isprintable, texts["title"]))[:200]
    return LeaseRequest(**texts, **times)  # type: ignore[arg-type]


def _is_our_folder(path: Path) -> bool:
    try:
        found = path.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()


def _lock(path: Path, kind: int, timeout: float) -> int | None:
    """Lock a folder and return the descriptor, or None if that takes over `timeout` seconds."""
    folder, until = os.open(path, os.O_RDONLY | os.O_DIRECTORY), time.monotonic() + timeout
    while True:
        try:
            fcntl.flock(folder, kind | fcntl.LOCK_NB)
            return folder
        except BlockingIOError:
            if time.monotonic() >= until:
                os.close(folder)
                return None
            time.sleep(0.02)

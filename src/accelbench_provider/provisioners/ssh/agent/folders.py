"""Claims on disk: a small folder for each attempt, which every user of the host can read.

It holds `ticket.json`, an empty file that is named after the stage, and room for the reason of a
failure. Its keeper has it locked. A change of stage takes no space, so it works on a full disk.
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
_ROOM = 8192
_YEAR = 365 * 86400


def boot_id() -> str:
    return _BOOT_ID.read_text().strip()


@contextlib.contextmanager
def gate() -> Iterator[None]:
    """Only one at a time joins the queue or takes the lease."""
    lock = _lock(STATE, fcntl.LOCK_EX, 20)
    if lock is None:
        raise HostError(f"another program keeps {STATE} locked. Find it with lslocks.", "slow_down")
    try:
        yield
    finally:
        os.close(lock)


def claims(only_ours: bool = False) -> list[Lease]:
    folders = (Folder(path.name) for path in sorted(STATE.glob("accelbench-*")))
    found = (folder.claim() for folder in folders if folder.is_ours or not only_ours)
    return [claim for claim in found if claim]


def remove_tree(path: Path) -> None:
    """Also what a workload made read-only. Never another user's, and never through a link."""
    if not _is_our_folder(path):
        return
    path.chmod(stat.S_IMODE(path.stat().st_mode) | 0o700)
    for parent, names, _ in os.walk(path):
        for child in (Path(parent, name) for name in names):
            if _is_our_folder(child):
                child.chmod(0o700)
    shutil.rmtree(path)


class Folder:
    def __init__(self, name: str) -> None:
        self.path = STATE / name

    @property
    def is_ours(self) -> bool:
        """Anyone can write a ticket, so only this user's own are acted on."""
        return _is_our_folder(self.path)

    def create(self, ticket: LeaseRequest) -> int:
        """Gives the lock, for the keeper."""
        self.path.mkdir()
        try:
            self.path.chmod(0o755)
            lock = self.lock()
            assert lock is not None
            self._write("why", " " * _ROOM, 0o600)
            self._write("queued", "", 0o644)
            self._write("ticket.json", json.dumps(dataclasses.asdict(ticket)), 0o644)
        except OSError:
            self.remove()
            raise
        return lock

    def lock(self) -> int | None:
        """None if it has a keeper."""
        return _lock(self.path, fcntl.LOCK_EX, 1)

    def stage(self) -> str:
        names = os.listdir(self.path)
        return next((stage for stage in STAGES if stage in names), "leaving")

    def enter(self, stage: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            (self.path / self.stage()).rename(self.path / stage)

    def explain(self, trouble: HostError) -> None:
        text = f"{trouble.cause}\n{trouble}".encode(errors="replace")[:_ROOM]
        with contextlib.suppress(OSError), (self.path / "why").open("r+b") as file:
            file.write(text.ljust(_ROOM))

    def note(self, name: str, text: str = "") -> None:
        """Written before something is made, for whoever has to remove it."""
        self._write(name, text, 0o600)

    def noted(self, name: str) -> str | None:
        try:
            return self._read(name)
        except OSError:
            return None

    def claim(self) -> Lease | None:
        """None if it is gone, or is not a claim."""
        try:
            ticket = _ticket(json.loads(self._read("ticket.json")))
            # The lock first: a keeper changes the stage before it ends.
            lock = _lock(self.path, fcntl.LOCK_SH, 0)
            if lock is not None:
                os.close(lock)
            stage = self.stage()
        except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError):
            return None
        if ticket.name != self.path.name or not 0 < ticket.expires < time.time() + _YEAR:
            return None
        cause, _, why = (self.noted("why") or "").strip().partition("\n")
        return Lease(ticket, stage, lock is None, cause or "fatal", why)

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
            return os.read(file, _ROOM).decode(errors="replace")
        finally:
            os.close(file)


def work_of(ticket: LeaseRequest) -> Path:
    """The attempt's private folder."""
    return Path(ticket.scratch, f"{ticket.name}.work")


def _ticket(fields: dict[str, str]) -> LeaseRequest:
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


def _lock(path: Path, kind: int, patience: float) -> int | None:
    folder, until = os.open(path, os.O_RDONLY | os.O_DIRECTORY), time.monotonic() + patience
    while True:
        try:
            fcntl.flock(folder, kind | fcntl.LOCK_NB)
            return folder
        except BlockingIOError:
            if time.monotonic() >= until:
                os.close(folder)
                return None
            time.sleep(0.02)

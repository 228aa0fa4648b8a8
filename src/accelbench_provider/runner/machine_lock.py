"""The lock that lets one local run at a time measure on this machine.

It is a POSIX lock on one file, so the kernel releases it when a runner dies. The file names the run
that holds it. The runners of that run share the lock, and all others wait. Emulated runs, smoke
runs and other kinds of target do not take it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterator

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.protocol.codec import digest
from accelbench_provider.runner.channel import Channel, Stopped

# Names another file to lock. If it is empty, runs do not wait for one another.
LOCK_FILE = "ACCELBENCH_LOCK_FILE"
# Not under TMPDIR, which differs between users.
DEFAULT_LOCK_FILE = "/tmp/accelbench.lock"
# Set for workloads, so that a run that one of them starts shares the lock of the outer run.
LOCK_HOLDER = "ACCELBENCH_LOCK_HOLDER"
POLL_INTERVAL = 0.5
MAX_HOLDER_BYTES = 400


class MachineBusy(AccelbenchError):
    """The runner could not get this machine to itself."""


@contextlib.contextmanager
def machine_lock(channel: Channel) -> Iterator[None]:
    """Wait until no other local run is measuring, and keep others waiting until the block ends.

    The wait counts against `queue_timeout`, and raises `MachineBusy` when that is used up.
    """
    plan, path = channel.plan, os.environ.get(LOCK_FILE, DEFAULT_LOCK_FILE)
    if not path or channel.attempt.capacity != "local" or plan.emulated or plan.smoke:
        yield
        return
    # Runs in different results locations may have the same id.
    name = f"{digest(channel.files.url(''))} {plan.target} of {plan.fleet}, run {plan.run}"
    name = os.environ.setdefault(LOCK_HOLDER, name)
    descriptor = _open(path)
    try:
        _wait(channel, descriptor, name.encode()[:MAX_HOLDER_BYTES])
        yield
    finally:
        os.close(descriptor)


def _open(path: str) -> int:
    flags = os.O_RDWR | os.O_NOFOLLOW
    try:
        with contextlib.suppress(FileExistsError):
            descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
            os.fchmod(descriptor, 0o666)
            return descriptor
        # Its content is replaced, so it must not be another name for someone's file.
        found = os.lstat(path)
        if stat.S_ISREG(found.st_mode) and found.st_nlink == 1:
            # Linux refuses O_CREAT for another user's file in /tmp.
            return os.open(path, flags)
        cause = "it is a link, or not a plain file"
    except OSError as error:
        cause = str(error.strerror)
    raise MachineBusy(
        f"{path}, which keeps local runs from measuring at once, cannot be opened: {cause}. "
        f"Set {LOCK_FILE} to a file that every user can write."
    )


def _wait(channel: Channel, descriptor: int, name: bytes) -> None:
    began, announced = time.monotonic(), None
    while (holder := _try_lock(descriptor, name)) != name:
        other = "".join(filter(str.isprintable, holder.decode(errors="replace").partition(" ")[2]))
        if other != announced:
            channel.log(f"Waiting for another run to finish measuring on this machine: {other}")
            announced = other
        if time.time() >= channel.attempt.queue_deadline:
            raise MachineBusy(
                "another run was still measuring on this machine when queue_timeout ran out: "
                f"{other}. Run again when it has finished, or raise queue_timeout."
            )
        if channel.stopping.wait(POLL_INTERVAL):
            raise Stopped
    if announced is not None:
        channel.log(f"The machine is free, after {time.monotonic() - began:.0f} s.")
        channel.start_clock()


def _try_lock(descriptor: int, name: bytes) -> bytes:
    """Return the name of the lock's holder. If that is `name`, this process now shares the lock."""
    with contextlib.suppress(BlockingIOError, PermissionError):
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.ftruncate(descriptor, 0)
        os.pwrite(descriptor, name, 0)
    try:
        # This converts an exclusive lock in one step, so the name cannot change in between.
        fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return b"? one that is starting"
    if (holder := os.pread(descriptor, MAX_HOLDER_BYTES, 0)) != name:
        fcntl.lockf(descriptor, fcntl.LOCK_UN)
    return holder

"""`namespaces.py ROOT SCRATCH FOLDER... -- COMMAND...`: runs a command in a sandbox.

The command is `nobody`, and can gain no privilege. Its network is a loopback of its own, and it
sees no process from outside. Of the machine's files it has the FOLDERs to read, SCRATCH to write,
and the accelerators. ROOT is an empty folder to build that view on. This needs root, and if any
step fails the command is not run. SIGTERM ends everything in the sandbox.
"""

from __future__ import annotations

import ctypes
import fcntl
import glob
import os
import signal
import socket
import stat
import struct
import sys
from pathlib import Path
from typing import NoReturn

NOBODY = 65534
# The exit status if the sandbox could not be made.
NOT_MADE = 125

_DEVICES = ("null", "zero", "full", "random", "urandom", "nvidia*", "accel*", "accel/*", "vfio/*")

# CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWPID and CLONE_NEWNET.
_NAMESPACES = 0x20000 | 0x4000000 | 0x8000000 | 0x20000000 | 0x40000000
_MS_NOSUID, _MS_NODEV, _MS_BIND, _MS_REC, _MS_PRIVATE = 0x2, 0x4, 0x1000, 0x4000, 0x40000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000
_READ_ONLY, _NO_SUID, _NO_DEVICES = 0x1, 0x2, 0x4
_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def main(root: Path, scratch: Path, folders: list[Path], command: list[str]) -> NoReturn:
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        _libc("prctl", _PR_SET_PDEATHSIG, signal.SIGTERM)
        _libc("unshare", _NAMESPACES)
        # The kernel kills every process of the namespace when this one, its first, ends.
        if first := os.fork():
            signal.signal(signal.SIGTERM, lambda *_: os.kill(first, signal.SIGKILL))
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            _exit_with(first)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        _libc("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
        _raise_loopback()
        _mount(None, Path("/"), None, _MS_REC | _MS_PRIVATE)
        _build_root(root, scratch, folders)
        # The kernel also refuses a process in a chroot a user namespace, where it would be root.
        os.chroot(root)
        os.chdir(scratch)
        # The first process stays root, so that the command cannot keep it alive.
        if child := os.fork():
            _exit_with(child)
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        _libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        os.execv(command[0], command)
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(NOT_MADE)


def _exit_with(child: int) -> NoReturn:
    """Reap orphans until the child ends."""
    # The other end of a pipe must see it close when the command ends.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    while (ended := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


def _raise_loopback() -> None:
    """Bring up the loopback and name the host, both of which a host's ranks use to connect."""
    socket.sethostname("localhost")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _build_root(root: Path, scratch: Path, folders: list[Path]) -> None:
    def inside(path: Path | str) -> Path:
        (place := root / Path(path).relative_to("/")).mkdir(parents=True, exist_ok=True)
        return place

    os.umask(0o022)
    _mount("tmpfs", root, "tmpfs", _MS_NOSUID, "mode=755")
    _add_devices(inside("/dev"))
    _mount("proc", inside("/proc"), "proc", _MS_NOSUID | _MS_NODEV)
    for temporary in ("/tmp", "/var/tmp", "/dev/shm"):
        _mount("tmpfs", inside(temporary), "tmpfs", _MS_NOSUID | _MS_NODEV, "mode=1777")
    for folder in folders:
        _mount(str(folder), inside(folder), None, _MS_BIND | _MS_REC)
        _restrict(inside(folder), _READ_ONLY | _NO_SUID | _NO_DEVICES, _AT_RECURSIVE)
    _mount(str(scratch), inside(scratch), None, _MS_BIND)
    _restrict(inside(scratch), _NO_SUID | _NO_DEVICES)
    _restrict(root, _READ_ONLY)


def _add_devices(folder: Path) -> None:
    """Create only the listed devices. A privileged container has all, including the disks."""
    for name in (n for pattern in _DEVICES for n in glob.glob(pattern, root_dir="/dev")):
        if stat.S_ISCHR((found := os.stat(f"/dev/{name}")).st_mode):
            (node := folder / name).parent.mkdir(exist_ok=True)
            os.mknod(node, stat.S_IFCHR, found.st_rdev)
            node.chmod(0o666)
    (folder / "fd").symlink_to("/proc/self/fd")
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        (folder / name).symlink_to(f"/proc/self/fd/{number}")


def _mount(source: str | None, place: Path, kind: str | None, flags: int, data: str = "") -> None:
    _libc("mount", source, place, kind, flags, data)


def _restrict(place: Path, attributes: int, flags: int = 0) -> None:
    """Call mount_setattr(2), from Linux 5.12. Older C libraries have no function for it."""
    change = struct.pack("4Q", attributes, 0, 0, 0)
    _libc("syscall", _MOUNT_SETATTR, _AT_FDCWD, place, flags, change, len(change))


def _libc(name: str, *arguments: int | str | bytes | Path | None) -> None:
    """Call a function of the C library. Raises `OSError` if it fails."""
    converted = (
        ctypes.c_long(value or 0) if isinstance(value, int | None) else os.fsencode(value)
        for value in arguments
    )
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*converted) == -1:
        place = "".join(f" {value}" for value in arguments if isinstance(value, Path))
        raise OSError(f"{name}{place}: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    split = sys.argv.index("--")
    empty, writable, *readable = map(Path, sys.argv[1:split])
    main(empty, writable, readable, sys.argv[split + 1 :])

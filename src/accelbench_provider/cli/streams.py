"""Wraps stdout and stderr so that writes never raise, and a command always finishes its work.

A failed write must not interrupt a teardown or an import. It must not reach click or rich either,
because they turn a closed pipe into exit 1, which here means a regression.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any


class _Descriptor(io.RawIOBase):
    """A file descriptor that remembers its first write error, and discards all later writes."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.failure: OSError | None = None

    def write(self, data: Any) -> int:
        if self.failure is None:
            try:
                return os.write(self._descriptor, data)
            except OSError as error:
                self.failure = error
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


class _Guarded(io.TextIOWrapper):
    def __init__(self, stream: io.TextIOWrapper | None) -> None:
        # Python has no stream for a descriptor that was closed when it started.
        self.descriptor = _Descriptor(stream.fileno() if stream else -1)
        super().__init__(
            io.BufferedWriter(self.descriptor),
            encoding=stream.encoding if stream else None,
            errors="backslashreplace",
            line_buffering=bool(stream and (stream.line_buffering or stream.write_through)),
        )


@contextlib.contextmanager
def guarded_streams() -> Iterator[None]:
    """Guard the process's own streams, but not one that the caller has replaced, as tests do."""
    out = _Guarded(sys.__stdout__) if sys.stdout is sys.__stdout__ else sys.stdout
    err = _Guarded(sys.__stderr__) if sys.stderr is sys.__stderr__ else sys.stderr
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            yield
        finally:
            out.flush()
            err.flush()


def output_failure() -> OSError | None:
    """Return the error that has cut stdout short, if there has been one."""
    return sys.stdout.descriptor.failure if isinstance(sys.stdout, _Guarded) else None

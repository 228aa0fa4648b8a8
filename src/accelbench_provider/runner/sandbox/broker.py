"""The half of the runner outside the sandbox. It starts the sandbox and calls the store for it."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, get_args

from accelbench_provider.errors import AccelbenchError, FormatError, StoreDenied, StoreError
from accelbench_provider.protocol import codec
from accelbench_provider.runner.artifacts import MAX_ARTIFACT_BYTES
from accelbench_provider.runner.channel import Channel, Stopped
from accelbench_provider.runner.sandbox import namespaces, view
from accelbench_provider.runner.sandbox.messages import BrokerReply, BrokerRequest, BrokerVerb
from accelbench_provider.runner.sandbox.policy import PolicyViolation, StorePolicy
from accelbench_provider.runner.workspace import WorkspaceSetup

MAX_REQUEST_BYTES = 2**20
MAX_LOG_BYTES = 64 * 2**20
MAX_REASON = 3000


class SandboxFailed(AccelbenchError):
    """The sandbox could not be made, or the runner inside it failed."""


def measure_in_sandbox(
    channel: Channel, scratch: Path, setup: WorkspaceSetup, facts: dict[str, str]
) -> bool:
    """Run what is left of the plan in a sandbox. Returns whether an experiment failed.

    Raises `SandboxFailed`, having run no untrusted code, if this machine cannot make one.
    """
    assert channel.plan.sandbox
    variables = view.variables(scratch) | channel.plan.sandbox.variables
    # Try an empty sandbox before `setup`, so that an unsuitable machine costs the least.
    with _sandbox(scratch, ["-c", ""], variables) as (process, errors):
        if process.wait():
            raise SandboxFailed(
                f"this machine cannot isolate untrusted code, so none was run: {_tail(errors)}. "
                "It takes root, a privileged container and Linux 5.12. Use another target, or "
                "read the code and name its commit in `vouch`."
            )
    setup.prepare_for_sandbox()
    view.hand_over(scratch)
    ours, theirs = Pipe()
    inner = ["-m", f"{__package__}.inner", str(theirs.fileno())]
    with ours, _sandbox(scratch, inner, variables, theirs) as (process, errors):
        threading.Thread(target=_end_when_due, args=(channel, process), daemon=True).start()
        files = channel.files
        place = (files.store.url, files.fleet, files.run, files.target)
        attempt = (channel.attempt.number, channel.worker, channel.boot)
        try:
            # Pickles only ever go into the sandbox.
            ours.send_bytes(pickle.dumps((place, attempt, scratch, setup, facts)))
            return Broker(channel, ours).serve()
        except (EOFError, OSError):
            if channel.stopping.is_set():
                raise Stopped from None
            reason = _tail(errors) or "it was killed, as happens when memory runs out"
            raise SandboxFailed(f"the runner in the sandbox ended early: {reason}") from None


class Broker:
    """Answers the sandbox's requests, any of which may come from the untrusted code itself."""

    def __init__(self, channel: Channel, connection: Connection) -> None:
        self._channel = channel
        self._connection = connection
        self._policy = StorePolicy(channel.files, channel.plan)
        self._logged = 0

    def serve(self) -> bool:
        """Serve until done. Returns whether an experiment failed, or raises `PolicyViolation`."""
        while True:
            request, data = self._receive()
            if request.verb == "done":
                return request.has_failures
            if request.verb == "failed":
                raise SandboxFailed(request.text[-MAX_REASON:])
            try:
                reply, data = self._answer(request, data)
            except StoreError as error:
                reply = BrokerReply(error=str(error), is_denied=isinstance(error, StoreDenied))
                data = b""
            self._connection.send_bytes(codec.encode(reply))
            self._connection.send_bytes(data)

    def _receive(self) -> tuple[BrokerRequest, bytes]:
        header = self._connection.recv_bytes(MAX_REQUEST_BYTES)
        try:
            request = codec.decode(BrokerRequest, header, "a request")
            request.text.encode()
            finished, total = request.progress
            if request.verb not in get_args(BrokerVerb):
                raise ValueError
        except (FormatError, ValueError):
            raise PolicyViolation("sent a malformed request") from None
        self._channel.progress = (finished, total)
        return request, self._connection.recv_bytes(MAX_ARTIFACT_BYTES)

    def _answer(self, request: BrokerRequest, data: bytes) -> tuple[BrokerReply, bytes]:
        store, name = self._channel.files.store, request.text
        if request.verb == "log":
            self._log(request.text)
            return BrokerReply(), b""
        if request.verb == "create":
            is_stored = store.create(name, self._policy.to_store(name, data))
            self._policy.count(data)
            return BrokerReply(is_stored), b""
        self._policy.check_read(name)
        if request.verb == "names":
            return BrokerReply(names=tuple(store.names(name, request.after))), b""
        found = store.read(name)
        return BrokerReply(found is not None), found or b""

    def _log(self, text: str) -> None:
        self._logged += len(text) + 1
        if self._logged > MAX_LOG_BYTES:
            raise PolicyViolation(f"logged over {MAX_LOG_BYTES >> 20} MiB")
        self._channel.log(text)


@contextlib.contextmanager
def _sandbox(
    scratch: Path, arguments: list[str], variables: dict[str, str], end: Connection | None = None
) -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes]]]:
    """Start Python in a new sandbox with the pipe `end`. Nothing in it outlives the block."""
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryFile() as errors:
        launcher = [sys.executable, "-I", "-S", namespaces.__file__, root, str(scratch)]
        with end or contextlib.nullcontext():
            process = subprocess.Popen(
                [*launcher, *view.folders(), "--", sys.executable, *arguments],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[end.fileno()] if end else [],
                start_new_session=True,
            )
        try:
            yield process, errors
        finally:
            process.terminate()
            process.wait()


def _end_when_due(channel: Channel, process: subprocess.Popen[bytes]) -> None:
    """Kill the sandbox on a stop or at the deadline, since its code can disable its own limits."""
    while process.poll() is None:
        if time.time() >= channel.attempt.self_delete_at:
            channel.stopping.set()
        if channel.stopping.wait(1.0):
            process.terminate()
            return


def _tail(errors: IO[bytes]) -> str:
    start = max(os.fstat(errors.fileno()).st_size - MAX_REASON, 0)
    return os.pread(errors.fileno(), MAX_REASON, start).decode(errors="replace").strip()

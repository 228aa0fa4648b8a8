"""The line to a host: one request, on a connection of its own, and one answer."""

from __future__ import annotations

import contextlib
import functools
import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paramiko

from accelbench_provider.provisioners.base import ProvisionError, UnexpectedReply
from accelbench_provider.provisioners.connections import Connection
from accelbench_provider.provisioners.ssh.agent.messages import ANSWER, BOOTSTRAP
from accelbench_provider.provisioners.ssh.login import logged_in

# Every login shell reads it alike. All that varies goes on its input.
COMMAND = f'python3 -I -S -c "{BOOTSTRAP}"'
CALL_TIMEOUT = 120.0
MAX_BYTES = 2**20


class RpcClient:
    """All traffic with a host goes through `ask`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        name = self._connection.id
        message = json.dumps({"sources": _agent(), "request": request}).encode() + b"\n"
        with logged_in(self._connection) as client:
            # paramiko waits for ever on a host that dies between two steps.
            limit = threading.Timer(CALL_TIMEOUT, client.close)
            limit.daemon = True
            limit.start()
            try:
                output, status = _run(client, message)
            except (OSError, EOFError, paramiko.SSHException) as error:
                raise ProvisionError("slow_down", f"{name} did not answer: {error!r}") from None
            finally:
                limit.cancel()
        _, found, answer = output.rpartition(f"\n{ANSWER}")
        if found and "\n" in answer:
            with readable(name):
                return dict(json.loads(answer.partition("\n")[0]))
        if status < 0:
            raise ProvisionError("slow_down", f"{name} hung up before it had answered.")
        raise ProvisionError(
            "fatal",
            f"{name} could not run accelbench's script. It needs Linux, and python3 of 3.8 or "
            f"later on the PATH of a login without a terminal. It said: {output.strip()[-1000:]}",
        )


@contextlib.contextmanager
def readable(host: str) -> Iterator[None]:
    """Raise `UnexpectedReply` for an answer that is not what the agent writes."""
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise UnexpectedReply(f"read the answer of {host}", error) from error


def _run(client: paramiko.SSHClient, message: bytes) -> tuple[str, int]:
    """The end of its output, and its exit status, which is -1 if none came."""
    transport = client.get_transport()
    if transport is None:
        raise EOFError
    channel = transport.open_session(timeout=CALL_TIMEOUT)
    channel.set_combine_stderr(True)
    channel.exec_command(COMMAND)
    try:
        channel.sendall(message)
        channel.shutdown_write()
    except OSError:
        # It has ended without reading, and its output says why.
        pass
    output = b""
    while part := channel.recv(2**16):
        output = (output + part)[-MAX_BYTES:]
    return output.decode(errors="replace"), channel.recv_exit_status()


@functools.cache
def _agent() -> dict[str, str]:
    files = Path(__file__).with_name("agent").glob("*.py")
    return {file.stem: file.read_text(encoding="utf-8") for file in files}

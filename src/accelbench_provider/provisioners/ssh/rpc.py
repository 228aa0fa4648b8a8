"""Calling the agent on a host. Each call opens its own SSH connection."""

from __future__ import annotations

import contextlib
import functools
import json
import threading
from pathlib import Path
from typing import Any

import paramiko

from accelbench_provider.auth.ssh import SshConnection
from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.provisioners.ssh.agent.messages import BOOTSTRAP, REPLY_PREFIX
from accelbench_provider.provisioners.ssh.errors import parsing_reply
from accelbench_provider.provisioners.ssh.login import logged_in

# The command is fixed, and means the same in every login shell. The request goes to its stdin.
COMMAND = f'python3 -I -S -c "{BOOTSTRAP}"'
CALL_TIMEOUT = 120.0
MAX_BYTES = 2**20


class RpcClient:
    """Carries all the traffic between Airflow and one host."""

    def __init__(self, connection: SshConnection) -> None:
        self._connection = connection

    def call(self, request: dict[str, Any]) -> dict[str, Any]:
        """Send the agent's source and one request, and return the agent's reply."""
        name = self._connection.id
        message = json.dumps({"sources": _agent_sources(), "request": request}).encode() + b"\n"
        with logged_in(self._connection) as client:
            # paramiko waits for ever on a host that dies between two steps.
            timer = threading.Timer(CALL_TIMEOUT, client.close)
            timer.daemon = True
            timer.start()
            try:
                output, status = _run_agent(client, message)
            except (OSError, EOFError, paramiko.SSHException) as error:
                raise ProvisionError("slow_down", f"{name} did not answer: {error!r}") from None
            finally:
                timer.cancel()
        _, found, reply = output.rpartition(f"\n{REPLY_PREFIX}")
        if found and "\n" in reply:
            with parsing_reply(name):
                return dict(json.loads(reply.partition("\n")[0]))
        if status < 0:
            raise ProvisionError("slow_down", f"{name} hung up before it had answered.")
        raise ProvisionError(
            "fatal",
            f"{name} could not run accelbench's script. It needs Linux, and python3 of 3.8 or "
            f"later on the PATH of a login without a terminal. It said: {output.strip()[-1000:]}",
        )


def _run_agent(client: paramiko.SSHClient, message: bytes) -> tuple[str, int]:
    """Return the end of the agent's output and its exit status, which is -1 if none came."""
    transport = client.get_transport()
    if transport is None:
        raise EOFError
    channel = transport.open_session(timeout=CALL_TIMEOUT)
    channel.set_combine_stderr(True)
    channel.exec_command(COMMAND)
    # If the command ends without reading its input, its output says why.
    with contextlib.suppress(OSError):
        channel.sendall(message)
        channel.shutdown_write()
    output = b""
    while part := channel.recv(2**16):
        output = (output + part)[-MAX_BYTES:]
    return output.decode(errors="replace"), channel.recv_exit_status()


@functools.cache
def _agent_sources() -> dict[str, str]:
    files = Path(__file__).with_name("agent").glob("*.py")
    return {file.stem: file.read_text(encoding="utf-8") for file in files}

"""`server.py FOLDER PORT`: an SSH server that runs commands for one authorized key.

It reads `host_key` and `authorized_key` in the folder, and writes its port and process id to
`listening`. It is a script, so that it can be the first process of a machine.
"""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO

import paramiko
from paramiko import common


class _Login(paramiko.ServerInterface):
    def __init__(self, authorized: str) -> None:
        self._authorized = authorized

    def get_allowed_auths(self, username: str) -> str:
        return "publickey"

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        is_known = key.get_base64() == self._authorized
        return common.AUTH_SUCCESSFUL if is_known else common.AUTH_FAILED

    def check_channel_request(self, kind: str, chanid: int) -> int:
        if kind == "session":
            return common.OPEN_SUCCEEDED
        return common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        threading.Thread(target=_run, args=(channel, command), daemon=True).start()
        return True


def _run(channel: paramiko.Channel, command: bytes) -> None:
    """Run a command. As with sshd, the channel stays open while any process holds its output."""
    with subprocess.Popen(
        [b"sh", b"-c", command],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        assert process.stdin
        assert process.stdout
        threading.Thread(target=_feed, args=(channel, process.stdin), daemon=True).start()
        with contextlib.suppress(OSError, EOFError):
            while part := process.stdout.read(2**16):
                channel.sendall(part)
            channel.send_exit_status(max(process.wait(), 0))
            # Let the client close. A close from here could overtake the reply to its exec request.
            channel.shutdown_write()


def _feed(channel: paramiko.Channel, pipe: IO[bytes]) -> None:
    with contextlib.suppress(OSError, ValueError), pipe:
        while part := channel.recv(2**16):
            while part:
                part = part[pipe.write(part) :]


def main(folder: Path, port: int) -> None:
    logging.disable()
    with socket.create_server(("127.0.0.1", port)) as listener:
        (folder / "draft").write_text(f"{listener.getsockname()[1]} {os.getpid()}")
        (folder / "draft").rename(folder / "listening")
        while True:
            connection = listener.accept()[0]
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport = paramiko.Transport(connection)
            transport.add_server_key(paramiko.Ed25519Key(filename=str(folder / "host_key")))
            login = _Login((folder / "authorized_key").read_text().split()[1])
            transport.start_server(threading.Event(), login)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

"""A fake `docker` for boot scripts and the SSH agent. It sends its arguments to the daemon."""

from __future__ import annotations

import base64
import json
import os
import signal
import socket
import sys
from typing import Any


def main(address: str, arguments: list[str]) -> int:
    signals: list[int] = []
    if arguments[:1] == ["run"]:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, frame: signals.append(number))
    stdin = (
        sys.stdin.read() if arguments[:1] == ["login"] and "--password-stdin" in arguments else ""
    )
    answer = _ask(
        address, "command", arguments=arguments, environment=dict(os.environ), stdin=stdin
    )
    container, offset = answer.get("container"), 0
    while True:
        output = base64.b64decode(answer.get("output", ""))
        offset += len(output)
        sys.stdout.buffer.write(output)
        sys.stdout.buffer.flush()
        sys.stderr.write(answer.get("error", ""))
        if answer["code"] is not None:
            return int(answer["code"])
        terminate = bool(signals and signals.pop())
        answer = _ask(address, "follow", container=container, offset=offset, terminate=terminate)


def _ask(address: str, path: str, **fields: object) -> Any:
    # Importing http.client would double the time that each docker command takes.
    host, port = address.split(":")
    body = json.dumps(fields)
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(
            f"POST /{path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        with connection.makefile("rb") as reply:
            return json.loads(reply.read().partition(b"\r\n\r\n")[2])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))

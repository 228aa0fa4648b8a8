"""Finding what install_components.sh installs, and running servers."""

import atexit
import contextlib
import socket
import subprocess
import time

from tests.support.needs import ROOT, missing

COMPONENTS = ROOT / "build" / "components"


def component(path):
    found = next(COMPONENTS.glob(path), None)
    return found or missing(f"{path} is not installed. Run tests/system/install_components.sh")


def free_ports(count):
    """They stay bound, so that Linux gives them to nobody but a server that asks by number."""
    sockets = [socket.socket() for _ in range(count)]
    for one in sockets:
        one.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        one.bind(("127.0.0.1", 0))
        atexit.register(one.close)
    return [one.getsockname()[1] for one in sockets]


def eventually(look, what, seconds=240):
    """The first answer that is true."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return found


@contextlib.contextmanager
def serving(command, log):
    with log.open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)

    def check():
        assert process.poll() is None, f"{command[0]} ended:\n{log.read_text()[-3000:]}"

    try:
        yield check
    finally:
        # Their state is thrown away, and an API server takes a minute to stop politely.
        process.kill()
        process.wait()

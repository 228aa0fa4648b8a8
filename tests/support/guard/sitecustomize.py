"""Refuses any connection or name lookup beyond loopback, in the tests and all that they start.

Each refusal is also written to a file, so that a test fails even if the error is swallowed.
"""

import ipaddress
import os
import socket
import sys

VIOLATIONS = "ACCELBENCH_TEST_VIOLATIONS"


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def beyond_loopback(event, arguments):
    """The outside host that an audit event is about to reach, if any."""
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        sock, address = arguments
        if address and sock.family in (socket.AF_INET, socket.AF_INET6):
            return None if is_loopback(address[0]) else address[0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
        # Airflow looks up this machine's own name, to label its jobs.
        if host and not is_loopback(host) and host != socket.gethostname():
            return host
    return None


def audit(event, arguments):
    if event.startswith("socket.") and (host := beyond_loopback(event, arguments)):
        message = f"{' '.join(sys.argv)[:200]} tried to reach {host!r}"
        if path := os.environ.get(VIOLATIONS):
            with open(path, "a") as file:
                print(message, file=file)
        raise ConnectionRefusedError(f"tests stay on loopback: {message}")


sys.addaudithook(audit)

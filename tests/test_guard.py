"""The guard is asked about addresses without anything being sent to them."""

import os
import socket
import subprocess
import sys

import pytest

from tests.support.guard.sitecustomize import VIOLATIONS, beyond_loopback


@pytest.mark.parametrize(
    ("host", "refused"),
    [
        ("127.0.0.1", False),
        ("::1", False),
        ("localhost", False),
        ("192.0.2.1", True),
        ("a.test", True),
    ],
)
def test_only_loopback_is_allowed(host, refused):
    with socket.socket() as sock:
        assert bool(beyond_loopback("socket.connect", (sock, (host, 80)))) == refused
    assert bool(beyond_loopback("socket.getaddrinfo", (host, 80))) == refused


def test_a_subprocess_is_guarded_and_a_swallowed_refusal_is_still_noted(tmp_path):
    code = "import sys\ntry: sys.audit('socket.getaddrinfo', 'a.test', 80)\nexcept OSError: pass"
    noted = tmp_path / "violations"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {VIOLATIONS: str(noted)}, check=True
    )
    assert "a.test" in noted.read_text()

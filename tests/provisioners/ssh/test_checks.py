"""What `plan` finds wrong with a host, before anything is put on it."""

import subprocess
import sys
import time
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives import serialization as forms

from accelbench_provider import SpecError, SshHost
from accelbench_provider.auth.ssh import SshConnection
from accelbench_provider.emulator.ssh.host import key_pair
from tests.support.cloud import Rental
from tests.system.containers.programs import free_ports


@pytest.fixture
def rental(shared_cloud):
    rental = Rental(shared_cloud, SshHost("lab", gpu="T4"))
    rental.run = replace(rental.run, airflow_run_id=str(time.time()))
    yield rental
    assert shared_cloud.resources() == []


def plan_error(rental):
    with pytest.raises(SpecError) as caught:
        rental.plan()
    return str(caught.value)


def extra_of(rental):
    return rental.connections["lab"]["extra"]


def test_a_host_that_is_down_fails_the_plan(rental):
    (port,) = free_ports(1)
    rental.connections["lab"]["port"] = port
    assert f"lab (127.0.0.1:{port}) cannot be reached" in plan_error(rental)


@pytest.mark.parametrize("has_other_key", [True, False])
def test_a_host_key_is_checked_whatever_the_connection_says(rental, has_other_key):
    extra = extra_of(rental)
    true_key = extra.pop("host_key")
    extra |= {"no_host_key_check": "true", "allow_host_key_change": "true"}
    if has_other_key:
        extra["host_key"] = key_pair()[1]
    message = plan_error(rental)
    assert ("has changed" if has_other_key else "is not known") in message
    assert f'"host_key": "{true_key}"' in message


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"private_key": key_pair()[0]}, "did not let emulated in"),
        ({"private_key": "hunter2"}, "has a private key that cannot be read"),
        ({"private_key": None, "key_file": "/nowhere"}, "has a key_file that cannot be read"),
        ({"host_key": "SHA256:abc"}, "has a host_key that is not a public key"),
        ({"host_key": "ssh-ed25519 AAAAC3Nz"}, "has a host_key that is not a public key"),
        ({"conn_timeout": "soon"}, "conn_timeout"),
    ],
)
def test_a_wrong_connection_is_explained_without_its_secrets(rental, change, expected):
    extra_of(rental).update(change)
    message = plan_error(rental)
    assert expected in message
    assert "hunter2" not in message
    assert "PRIVATE KEY" not in message


def test_a_key_may_be_a_file_with_a_passphrase_and_a_host_key_a_whole_line(rental, tmp_path):
    extra = extra_of(rental)
    key = forms.load_ssh_private_key(extra.pop("private_key").encode(), None)
    locked = forms.PrivateFormat.OpenSSH.encryption_builder().kdf_rounds(1).build(b"open sesame")
    file = tmp_path / "key"
    file.write_bytes(key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, locked))
    extra |= {"key_file": str(file), "private_key_passphrase": "open sesame"}
    extra["host_key"] = f"[lab]:22 {extra['host_key']} root@lab\n"
    assert "@sha256:" in rental.plan().image


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"gpu": "L4"}, "lab: it has 1 NVIDIA T4, not 1 L4. Set `gpu` and `count`"),
        ({"count": 2}, "lab: it has 1 NVIDIA T4, not 2 T4."),
        ({"free_disk": "900000TB"}, "Make room there, or lower `free_disk`."),
        ({"runtime": "podman"}, "it cannot run a container"),
        ({"image": "example.com/none:1"}, "the image example.com/none:1 does not exist"),
        ({"secret_variables": ["LAB_TOKEN"]}, "has no variable LAB_TOKEN"),
    ],
)
def test_a_host_that_lacks_what_the_run_needs_says_so(rental, change, expected):
    rental.target = rental.target.changed(**change)
    assert expected in plan_error(rental)


def test_a_host_whose_clock_is_wrong_is_refused(rental, monkeypatch):
    monkeypatch.setattr(SshConnection, "clock", lambda self: time.time() + 3600)
    assert "timedatectl set-ntp" in plan_error(rental)


def test_without_the_extra_a_host_says_what_to_install():
    code = """
import sys
sys.modules["paramiko"] = None
from accelbench_provider import SshHost
from accelbench_provider.provisioners import provisioner_for
provisioner_for(SshHost("lab"), None)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "SpecError: lab needs paramiko" in done.stderr
    assert "pip install 'accelbench[ssh]'" in done.stderr

"""A PostgreSQL server of its own, on loopback, whose data is thrown away."""

import contextlib
import os
import pwd
import secrets
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg2

from tests.system.containers.programs import component, eventually, free_ports

_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "max_connections": 200,
    "fsync": "off",
    "jit": "off",
}


def _programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return (debian[-1] if debian else component("postgresql/bin/initdb")).parent


@contextlib.contextmanager
def real_postgres(log):
    """Gives the URL of an empty database."""
    programs, (port,), password = _programs(), free_ports(1), secrets.token_hex(16)
    url = f"postgresql://airflow:{password}@127.0.0.1:{port}/postgres"
    # Not under pytest's folder, which other users may not enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder, log.open("wb") as output:
        options = {"cwd": folder, "stdout": output, "stderr": output}
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        secret = Path(folder, "password")
        secret.write_text(password)
        secret.chmod(0o644)
        create = [programs / "initdb", "--pgdata=data", "--username=airflow", "--no-sync"]
        create += ["--auth=scram-sha-256", f"--pwfile={secret}", "--encoding=UTF8", "--no-locale"]
        assert subprocess.run(create, **options).returncode == 0, log.read_text()
        flags = [f"--{key}={value}" for key, value in (_SETTINGS | {"port": port}).items()]
        server = subprocess.Popen([programs / "postgres", "-D", "data", *flags], **options)

        def answers():
            assert server.poll() is None, log.read_text()
            with contextlib.suppress(psycopg2.OperationalError):
                psycopg2.connect(url).close()
                return True

        try:
            eventually(answers, "PostgreSQL")
            yield url
        finally:
            # At once, but with its children and its shared memory.
            server.send_signal(signal.SIGQUIT)
            server.wait()

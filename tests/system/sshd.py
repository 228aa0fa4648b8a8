"""Debian's OpenSSH server on loopback, with users and a disk of its own, and runs on it."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from datetime import datetime, timezone
from pathlib import Path

import psutil

from accelbench_provider.auth.ssh import SshConnection
from accelbench_provider.emulator.ssh.host import key_pair
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.lifecycle.run_reconciler import RunReconciler
from accelbench_provider.lifecycle.steps import Reached, Wait
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol.layout import PLAN, GroupFiles
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.stores import open_store
from tests.support.needs import missing, need_program
from tests.support.runs import Measured
from tests.system.containers.programs import component, eventually, free_ports

USERS = {"root": 0, "alice": 61001, "bob": 61002, "sshd": 61003}

_CONFIG = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/authorized_keys
PidFile none
UsePAM no
StrictModes no
PasswordAuthentication no
DisableForwarding yes
SetEnv {variables}
"""


class Sshd:
    def __init__(self, folder, init):
        self.folder, self._init = folder, init
        (self.port,) = free_ports(1)
        self.private_key, authorized = key_pair()
        (folder / "authorized_keys").write_text(authorized)
        self.host_key = self.change_key()
        self._server = None

    def change_key(self):
        private, public = key_pair()
        (self.folder / "host_key").touch(0o600)
        (self.folder / "host_key").write_text(private)
        return public

    def start(self, **variables):
        variables = {
            "PATH": f"{self.folder}/bin:/usr/bin:/usr/sbin",
            "PIP_NO_INDEX": "1",
            "ACCELBENCH_SYSTEM_ROOT": os.environ["ACCELBENCH_SYSTEM_ROOT"],
        } | variables
        words = " ".join(f"{key}={value}" for key, value in variables.items())
        config = self.folder / "sshd_config"
        config.write_text(_CONFIG.format(port=self.port, folder=self.folder, variables=words))
        program, log = component("openssh/usr/sbin/sshd"), self.folder / "sshd.log"
        libraries = {"LD_LIBRARY_PATH": str(component("openssh/usr/lib/*/libwrap.so.0").parent)}
        command = self._inside(program, "-D", "-f", config, "-E", log)
        self._server = subprocess.Popen(command, env=libraries, stdin=subprocess.DEVNULL)

        def listens():
            assert self._server.poll() is None, log.read_text()
            return self._is_port_open()

        eventually(listens, "sshd")

    def _is_port_open(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def stop(self):
        """With every connection that it has."""
        if self._server:
            for process in psutil.Process(self._server.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            self._server.kill()
            self._server.wait()
            self._server = None
            # A killed server takes a moment to close its port, and could pass for the next one.
            eventually(lambda: not self._is_port_open(), "sshd to close its port")

    def connection(self, user):
        extra = {"private_key": self.private_key, "host_key": self.host_key}
        return SshConnection("lab", "127.0.0.1", self.port, user, extra=extra)

    def shell(self, line, **variables):
        """As root on the machine, and not through sshd."""
        command = self._inside("/bin/sh", "-c", line)
        return subprocess.check_output(command, env=os.environ | variables, text=True).strip()

    def leftovers(self):
        """Its files, and the processes that no connection holds."""
        found = self.shell(f"find /var/tmp {self.folder}/home/* -mindepth 1 -maxdepth 1").split()
        for process in self._init.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    found.append(" ".join(process.cmdline()))
        return found

    def _inside(self, *command):
        nsenter = need_program("nsenter")
        return [nsenter, f"--target={self._init.pid}", "--mount", "--pid", *map(str, command)]


@contextlib.contextmanager
def real_sshd():
    if os.geteuid():
        missing("a machine for sshd takes root")
    # Not pytest's own folder, which other users cannot enter.
    folder = Path(tempfile.mkdtemp(prefix="sshd-"))
    folder.chmod(0o755)
    (folder / "bin").mkdir()
    with (folder / "passwd").open("w") as passwd:
        for user, id in USERS.items():
            (home := folder / "home" / user).mkdir(parents=True)
            os.chown(home, id, id)
            print(f"{user}:*:{id}:{id}::{home}:/bin/sh", file=passwd)
    script = Path(__file__).with_name("sshd_machine.sh")
    namespaces = ["--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    command = [need_program("unshare"), *namespaces, "bash", script, folder]
    try:
        with subprocess.Popen(command, stdin=subprocess.PIPE) as machine:
            eventually(lambda: (folder / "up").exists() or machine.poll() is not None, "a machine")
            (init,) = psutil.Process(machine.pid).children()
            sshd = Sshd(folder, init)
            try:
                sshd.start()
                yield sshd
            finally:
                sshd.stop()
    finally:
        shutil.rmtree(folder)


class Visit:
    """One run on the host, through the production provisioner and lifecycle."""

    def __init__(self, sshd, target, workload, user="root", results=None):
        self._connection, self._workloads = sshd.connection(user), [workload]
        settings = Settings(results=results or str(sshd.folder / "results"))
        self._target = target.resolved(settings, self._workloads)
        self._run = Run("fleet", user, datetime.now(timezone.utc), str(time.time()))
        self.files = GroupFiles(open_store(settings.results), "fleet", self._run.id, target.label)
        self._scope = Scope(user, self.files, self)
        self.measured = Measured(self.files)

    def open(self, kind, connection, impersonation_chain=()):
        return self._connection

    def plan(self):
        plan = make_plan(self._run, self._workloads, self._target, smoke=False)
        plan = provisioner_for(self._target, self._scope).check(plan)
        self.files.put(PLAN, plan)
        provisioner = provisioner_for(parse_target(plan.target_spec), self._scope)
        provisioner.poll_interval = 0.5
        self._context = ReconcilerContext(self._scope, provisioner, print)
        return self

    def until(self, goal, waiting=None):
        """The step that ends the wait, or the first wait whose reason holds `waiting`."""
        reconciler = TeardownReconciler(self._context)
        if goal != "gone":
            reconciler = RunReconciler(self._context, self.files.plan(), goal)

        def look():
            step = reconciler.advance()
            if not isinstance(step, Wait) or (waiting and waiting in step.reason):
                return step
            time.sleep(0.5)
            return None

        return eventually(look, waiting or goal)

    def whole(self):
        """Run and tear down. The reason that the run gave up, or None."""
        result = self.until("finished")
        assert self.until("gone") == Reached()
        return getattr(result, "reason", None)

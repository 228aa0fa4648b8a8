"""A Podman with a store and a configuration of its own, so that it touches none of the host's."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.needs import need_program
from tests.system.containers.registry import HOST

MEMORY = "6g"

# runc and cgroupfs work with no systemd, and with both versions of cgroups.
_CONTAINERS = """
[containers]
netns = "host"
env = ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
       "ACCELBENCH_SYSTEM_ROOT=/no-system"]
volumes = {volumes}
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[network]
network_config_dir = "{folder}/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "{folder}/tmp"
"""
_STORAGE = """
[storage]
driver = "overlay"
graphroot = "{folder}/store"
runroot = "{folder}/run"
"""
_REGISTRIES = """
[[registry]]
location = "{address}"
insecure = true
[[registry]]
prefix = "{host}"
location = "{address}/{host}"
insecure = true
"""


class Podman:
    def __init__(self, folder, registry, volumes):
        self.program = need_program("podman")
        self.environment = {"BUILDAH_ISOLATION": "chroot"}
        for variable, text in {
            "CONTAINERS_CONF": _CONTAINERS,
            "CONTAINERS_STORAGE_CONF": _STORAGE,
            "CONTAINERS_REGISTRIES_CONF": _REGISTRIES,
        }.items():
            file = folder / variable.lower()
            places = {"folder": folder, "address": registry.address, "host": HOST}
            file.write_text(text.format(volumes=json.dumps(volumes), **places))
            self.environment[variable] = str(file)

    def run(self, *arguments):
        command = [self.program, *map(str, arguments)]
        variables = os.environ | self.environment
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=500)

    def __call__(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
        return done.stdout.strip()

    def python(self, image, code):
        flags = ("--rm", "--pull=never", f"--memory={MEMORY}", "--entrypoint=python")
        return self("run", *flags, image, "-c", code)

    def containers(self):
        return self("ps", "--all", "--quiet").split()

    def remove_containers(self):
        # One that was started with --rm may go by itself meanwhile.
        self.run("rm", "--all", "--force", "--time=0")


@contextlib.contextmanager
def real_podman(registry, volumes=()):
    """Each of its containers has the `volumes`."""
    # Podman refuses a run folder with a long path.
    folder = Path(tempfile.mkdtemp(prefix="podman-"))
    try:
        podman = Podman(folder, registry, volumes)
        try:
            yield podman
        finally:
            podman.remove_containers()
    finally:
        mounts = [part.mountpoint for part in psutil.disk_partitions(all=True)]
        for mount in sorted(mounts, reverse=True):
            if Path(mount).is_relative_to(folder):
                subprocess.run(["umount", mount], check=True)
        shutil.rmtree(folder)

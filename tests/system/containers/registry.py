"""Debian's docker-registry."""

import contextlib
import json
from dataclasses import dataclass

import requests

from tests.system.containers.programs import component, eventually, free_ports, serving

# An emulated run asks the registry's endpoint for an image's whole name, host included. So this
# host is a folder of the real registry, to which Podman's configuration leads the machines' pulls.
HOST = "registry.test"
REPOSITORY = f"{HOST}/accelbench"


@dataclass(frozen=True)
class Registry:
    address: str

    @property
    def url(self):
        return f"http://{self.address}"

    def digest(self, image):
        name, _, tag = image.partition(":")
        kinds = (
            "application/vnd.oci.image.manifest.v1+json, "
            "application/vnd.docker.distribution.manifest.v2+json"
        )
        url = f"{self.url}/v2/{name}/manifests/{tag}"
        return requests.head(url, headers={"Accept": kinds}).headers["Docker-Content-Digest"]


@contextlib.contextmanager
def real_registry(folder):
    registry = Registry(f"127.0.0.1:{free_ports(1)[0]}")
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": registry.address},
    }
    (folder / "config.yml").write_text(json.dumps(settings))
    command = [component("registry/usr/bin/docker-registry"), "serve", folder / "config.yml"]
    with serving(command, folder / "log") as check:

        def answers():
            check()
            with contextlib.suppress(requests.ConnectionError):
                return requests.get(f"{registry.url}/v2/").ok

        eventually(answers, "the registry")
        yield registry

"""Looking up an image in its registry, and checking that a run can use it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import requests

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.comparison import Layer
from accelbench_provider.protocol.plan import PROTOCOL, Plan
from accelbench_provider.provisioners.base import TRANSIENT_STATUSES, FoundImage, ProvisionError
from accelbench_provider.provisioners.ssh.agent.image_check import parse_created, why_unusable
from accelbench_provider.spec.targets.images import ImageTarget

CALL_TIMEOUT = 45.0

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_BUILD_IT = "Build it with `accelbench image build`."


class MissingImage(SpecError):
    """The registry has no image of that name."""


@dataclass(frozen=True)
class RegistryLogin:
    """How to authenticate to image registries. The default is anonymous access."""

    # The `Authorization` header for a registry's host, or None to ask it anonymously.
    authorization: Callable[[str], str | None] = lambda host: None
    # The remedy to show if a registry denies access.
    remedy: str = ""
    # The emulator's registry, which stands in for every host.
    emulator: str | None = None


def pin_image(plan: Plan, target: ImageTarget, login: RegistryLogin) -> Plan:
    """Check the target's image, and return the plan with the image named by its digest."""
    image = usable_image(target, login)
    return replace(
        plan,
        image=image.pinned,
        emulated=login.emulator is not None,
        target_spec=plan.target_spec | {"image": image.pinned},
    )


def usable_image(target: ImageTarget, login: RegistryLogin) -> FoundImage:
    """Look up the target's image. Raises `SpecError` if it is stale or lacks the right runner."""
    name = str(target.image)
    image = find_image(name, login)
    if problem := why_unusable(name, image.labels, image.created, PROTOCOL, max_age_of(target)):
        raise SpecError(problem)
    return image


def max_age_of(target: ImageTarget) -> float | None:
    """Return the seconds after which the target's image is stale. None if it never is.

    Only a nightly's tag goes stale. A digest was chosen by the user, or checked by `plan`.
    """
    is_tag = target.image is not None and "@" not in target.image
    return target.max_image_age.total_seconds() if is_tag and target.release == "nightly" else None


def find_image(image: str, login: RegistryLogin) -> FoundImage:
    """Read an image's digest, date, labels and layers from its registry."""
    name, _, digest = image.partition("@")
    folder, _, last = name.rpartition("/")
    last, _, tag = last.partition(":")
    name = f"{folder}/{last}" if folder else last
    with requests.Session() as session:
        registry = _Registry(name, image, login, session)
        reply = registry.get(f"manifests/{digest or tag or 'latest'}")
        digest = digest or f"sha256:{hashlib.sha256(reply.content).hexdigest()}"
        manifest = reply.json()
        if "manifests" in manifest:
            manifest = registry.get(f"manifests/{_linux_amd64_digest(manifest, image)}").json()
        config = registry.get(f"blobs/{manifest['config']['digest']}").json()
    labels = (config.get("config") or {}).get("Labels") or {}
    digests = (layer["digest"] for layer in manifest.get("layers") or ())
    layers = tuple(Layer(f"{registry.url}/blobs/{layer}", layer) for layer in digests)
    return FoundImage(f"{name}@{digest}", parse_created(config.get("created")), labels, layers)


def _linux_amd64_digest(index: dict[str, Any], image: str) -> str:
    for entry in index["manifests"]:
        platform = entry.get("platform", {})
        if (platform.get("os"), platform.get("architecture")) == ("linux", "amd64"):
            return str(entry["digest"])
    raise SpecError(f"{image} has no build for linux/amd64. {_BUILD_IT}")


class _Registry:
    """A client for one repository, over the OCI distribution API."""

    def __init__(
        self, name: str, image: str, login: RegistryLogin, session: requests.Session
    ) -> None:
        host, _, path = name.partition("/")
        if not path or not re.search(r"[.:]|^localhost$", host):
            host, path = "docker.io", name
        if host == "docker.io":
            host, path = "registry-1.docker.io", path if "/" in path else f"library/{path}"
        self._image = image
        self._session = session
        self.url = f"https://{host}/v2/{path}"
        if login.emulator:
            self.url = f"{login.emulator}/v2/{name}"
        self._remedy = login.remedy
        session.headers["Accept"] = ", ".join(_MANIFEST_TYPES)
        if authorization := login.authorization(host):
            session.headers["Authorization"] = authorization

    def get(self, path: str) -> requests.Response:
        cannot = f"cannot look up {self._image}"
        try:
            reply = self._session.get(f"{self.url}/{path}", timeout=CALL_TIMEOUT)
            if reply.status_code == 401 and self._log_in_anonymously(reply):
                reply = self._session.get(f"{self.url}/{path}", timeout=CALL_TIMEOUT)
            if reply.ok:
                # A reply that is not JSON is a proxy's page. This raises, so it counts as no reply.
                reply.json()
                return reply
        except OSError as error:
            raise ProvisionError("slow_down", f"{cannot}: {error}") from error
        status = reply.status_code
        if status == 404:
            raise MissingImage(f"the image {self._image} does not exist. {_BUILD_IT}")
        remedy = self._remedy if status in (401, 403) else ""
        raise ProvisionError(
            "slow_down" if status in TRANSIENT_STATUSES else "fatal",
            f"{cannot}: {reply.text[:500].strip()} (HTTP {status}). {remedy}".strip(),
        )

    def _log_in_anonymously(self, reply: requests.Response) -> bool:
        """Fetch an anonymous token. Public registries require one even for public images."""
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', reply.headers.get("WWW-Authenticate", "")))
        realm = challenge.pop("realm", "")
        if "Authorization" in self._session.headers or not realm.startswith("https://"):
            return False
        granted = requests.get(realm, params=challenge, timeout=CALL_TIMEOUT)
        if granted.ok:
            token = granted.json().get("token") or granted.json().get("access_token")
            self._session.headers["Authorization"] = f"Bearer {token}"
        return granted.ok

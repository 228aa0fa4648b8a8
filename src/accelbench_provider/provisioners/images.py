"""Looking an image up in its registry: its digest, its age and what it was built with."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

import requests

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.comparison import Layer
from accelbench_provider.protocol.plan import OLDEST_PROTOCOL, PROTOCOL, PROTOCOL_LABEL, Plan
from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.spec.values import format_duration

if TYPE_CHECKING:
    from accelbench_provider.spec.targets.images import ImageTarget

CALL_TIMEOUT = 45.0

_PASSING_STATUSES = (408, 429, 499, 500, 502, 503, 504)
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_BUILD_IT = "Build it with `accelbench image build`."


class MissingImage(SpecError):
    pass


@dataclass(frozen=True)
class FoundImage:
    pinned: str
    created: datetime | None
    labels: dict[str, str]
    layers: tuple[Layer, ...] = ()


@dataclass(frozen=True)
class Reader:
    """Who looks images up. Without arguments, anyone."""

    # The `Authorization` header for a registry's host, or None to ask it anonymously.
    authorization: Callable[[str], str | None] = lambda host: None
    # What to do about a registry that says no.
    remedy: str = ""
    # The emulator's registry, which stands in for every host.
    emulator: str | None = None


def pin_image(plan: Plan, target: ImageTarget, reader: Reader) -> Plan:
    image = usable_image(target, reader)
    if int(image.labels[PROTOCOL_LABEL]) < plan.protocol:
        need = "to isolate untrusted code" if plan.sandbox else "for this workload's keys"
        raise SpecError(
            f"{image.pinned} has a runner that is too old {need}. "
            "Build it again with `accelbench image build`."
        )
    return replace(
        plan,
        image=image.pinned,
        emulated=reader.emulator is not None,
        target_spec=plan.target_spec | {"image": image.pinned},
    )


def usable_image(target: ImageTarget, reader: Reader) -> FoundImage:
    image = find_image(str(target.image), reader)
    protocol = image.labels.get(PROTOCOL_LABEL, "")
    if not protocol.isdigit():
        raise SpecError(
            f"{target.image} has no accelbench runner. "
            f"Add it with `accelbench image build --base {target.image}`."
        )
    if not OLDEST_PROTOCOL <= int(protocol) <= PROTOCOL:
        raise SpecError(
            f"{target.image} speaks protocol {protocol}, and this accelbench {OLDEST_PROTOCOL} to "
            f"{PROTOCOL}. Build the image again with this accelbench, or upgrade it."
        )
    # Someone who names a digest wants that very night.
    if target.release == "nightly" and "@" not in str(target.image):
        age = datetime.now(timezone.utc) - image.created if image.created else None
        if age is None or age > target.max_image_age:
            built = (
                f"was built {age.total_seconds() / 3600:.0f} hours ago" if age else "has no date"
            )
            limit = format_duration(target.max_image_age.total_seconds())
            raise SpecError(
                f"{target.image} is stale: it {built}, and max_image_age is {limit}. {_BUILD_IT}"
            )
    return image


def find_image(image: str, reader: Reader) -> FoundImage:
    name, _, digest = image.partition("@")
    folder, _, last = name.rpartition("/")
    last, _, tag = last.partition(":")
    name = f"{folder}/{last}" if folder else last
    with requests.Session() as session:
        registry = _Registry(name, image, reader, session)
        answer = registry.get(f"manifests/{digest or tag or 'latest'}")
        digest = digest or f"sha256:{hashlib.sha256(answer.content).hexdigest()}"
        manifest = answer.json()
        if "manifests" in manifest:
            manifest = registry.get(f"manifests/{_for_the_machines(manifest, image)}").json()
        config = registry.get(f"blobs/{manifest['config']['digest']}").json()
    labels = (config.get("config") or {}).get("Labels") or {}
    digests = (layer["digest"] for layer in manifest.get("layers") or ())
    layers = tuple(Layer(f"{registry.url}/blobs/{layer}", layer) for layer in digests)
    return FoundImage(f"{name}@{digest}", _time(config.get("created")), labels, layers)


def _for_the_machines(index: dict[str, Any], image: str) -> str:
    for entry in index["manifests"]:
        platform = entry.get("platform", {})
        if (platform.get("os"), platform.get("architecture")) == ("linux", "amd64"):
            return str(entry["digest"])
    raise SpecError(f"{image} has no build for linux/amd64. {_BUILD_IT}")


def _time(text: str | None) -> datetime | None:
    # Registries write nanoseconds and `Z`, neither of which Python 3.10 reads.
    try:
        return datetime.fromisoformat(re.sub(r"\.\d+", "", text or "").replace("Z", "+00:00"))
    except ValueError:
        return None


class _Registry:
    def __init__(self, name: str, image: str, reader: Reader, session: requests.Session) -> None:
        host, _, path = name.partition("/")
        if not path or not re.search(r"[.:]|^localhost$", host):
            host, path = "docker.io", name
        if host == "docker.io":
            host, path = "registry-1.docker.io", path if "/" in path else f"library/{path}"
        self._image = image
        self._session = session
        self.url = f"https://{host}/v2/{path}"
        if reader.emulator:
            self.url = f"{reader.emulator}/v2/{name}"
        self._remedy = reader.remedy
        session.headers["Accept"] = ", ".join(_MANIFEST_TYPES)
        if authorization := reader.authorization(host):
            session.headers["Authorization"] = authorization

    def get(self, path: str) -> requests.Response:
        cannot = f"cannot look up {self._image}"
        try:
            answer = self._session.get(f"{self.url}/{path}", timeout=CALL_TIMEOUT)
            if answer.status_code == 401 and self._log_in_anonymously(answer):
                answer = self._session.get(f"{self.url}/{path}", timeout=CALL_TIMEOUT)
            if answer.ok:
                # A proxy's page, in place of the registry's answer, is as good as no answer.
                answer.json()
                return answer
        except OSError as error:
            raise ProvisionError("slow_down", f"{cannot}: {error}") from error
        status = answer.status_code
        if status == 404:
            raise MissingImage(f"the image {self._image} does not exist. {_BUILD_IT}")
        remedy = self._remedy if status in (401, 403) else ""
        raise ProvisionError(
            "slow_down" if status in _PASSING_STATUSES else "fatal",
            f"{cannot}: {answer.text[:500].strip()} (HTTP {status}). {remedy}".strip(),
        )

    def _log_in_anonymously(self, answer: requests.Response) -> bool:
        """Public registries want a token even for public images, and say where to get it."""
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', answer.headers.get("WWW-Authenticate", "")))
        realm = challenge.pop("realm", "")
        if "Authorization" in self._session.headers or not realm.startswith("https://"):
            return False
        granted = requests.get(realm, params=challenge, timeout=CALL_TIMEOUT)
        if granted.ok:
            token = granted.json().get("token") or granted.json().get("access_token")
            self._session.headers["Authorization"] = f"Bearer {token}"
        return granted.ok

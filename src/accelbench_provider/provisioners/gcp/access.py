"""Credentials and endpoints: Google's own, or the emulator's. The clients are the same for both."""

from __future__ import annotations

import functools
import ipaddress
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import urlsplit

import requests
from google.auth.credentials import Credentials
from google.auth.transport.requests import AuthorizedSession, Request

from accelbench_provider.errors import SpecError

if TYPE_CHECKING:
    from accelbench_provider.provisioners.gcp.gke_api import KubernetesApi

T = TypeVar("T")

# The key of a connection's extra that holds the emulator's endpoints.
EMULATOR_KEY = "accelbench_emulator"
# Seconds for one call. The TPU client sets no limit of its own.
CALL_TIMEOUT = 45.0
# Without it, GKE knows a service account only by number, and no RoleBinding matches that.
EMAIL_SCOPE = "https://www.googleapis.com/auth/userinfo.email"
_SCOPES = ("https://www.googleapis.com/auth/cloud-platform", EMAIL_SCOPE)

_EMULATED_SERVICES = ("token", "tpu", "container", "storage", "registry")


@dataclass(frozen=True)
class Access:
    credentials: Any
    # None for Google itself.
    endpoints: Mapping[str, str] | None = None
    poll_interval: float = 10.0
    # How long a machine keeps retrying what fails as it boots: new grants take minutes to apply.
    patience: float = 300.0
    _refreshing: threading.Lock = field(default_factory=threading.Lock, compare=False)
    _clients: dict[object, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def to_emulator(cls, settings: Mapping[str, Any]) -> Access:
        endpoints = {key: value for key, value in settings.items() if isinstance(value, str)}
        access = cls(None, endpoints)
        for service in _EMULATED_SERVICES:
            access.endpoint(service)
        return cls(
            _EmulatorCredentials(access.endpoint("token")),
            endpoints,
            poll_interval=float(settings.get("poll_interval", 1.0)),
            patience=float(settings.get("patience", 5.0)),
        )

    @property
    def emulated(self) -> bool:
        return self.endpoints is not None

    def endpoint(self, service: str) -> str:
        if self.endpoints is None:
            name = "cloudresourcemanager" if service == "resourcemanager" else service
            return f"https://{name}.googleapis.com"
        url = self.endpoints.get(service, "")
        if not _is_loopback(url):
            raise SpecError(
                f"the emulator's connection has no loopback endpoint for {service}. "
                "An emulated run never falls back on Google Cloud."
            )
        return url.rstrip("/")

    def client_arguments(self, service: str) -> dict[str, Any]:
        """For a generated client. REST, because gRPC does not survive the fork of a task."""
        options = {"api_endpoint": self.endpoint(service)} if self.emulated else None
        return {"credentials": self.credentials, "transport": "rest", "client_options": options}

    def clock(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def tpu_client(self) -> Any:
        from google.cloud.tpu_v2 import TpuClient

        return self._shared("tpu", lambda: TpuClient(**self.client_arguments("tpu")))

    def gke_client(self) -> Any:
        from google.cloud.container_v1 import ClusterManagerClient as Client

        return self._shared("container", lambda: Client(**self.client_arguments("container")))

    def kubernetes(self, cluster: Any, endpoint: str) -> KubernetesApi:
        from accelbench_provider.provisioners.gcp.gke_api import KubernetesApi

        key = (cluster.endpoint, cluster.master_auth.cluster_ca_certificate, endpoint)
        return self._shared(key, lambda: KubernetesApi(cluster, endpoint, self))

    def storage_client(self) -> Any:
        from google.cloud.storage import Client

        # Named outright, so that STORAGE_EMULATOR_HOST cannot redirect it.
        options = {"api_endpoint": self.endpoint("storage")}
        return self._shared(
            "storage",
            lambda: Client(project=None, credentials=self.credentials, client_options=options),
        )

    def bigquery_client(self, project: str) -> Any:
        from google.cloud.bigquery import Client

        # Named outright, so that BIGQUERY_EMULATOR_HOST cannot redirect it.
        options = {"api_endpoint": self.endpoint("bigquery")}
        return Client(project, credentials=self.credentials, client_options=options)

    def session(self) -> requests.Session:
        """For the REST APIs that are called too seldom to be worth a client."""
        return AuthorizedSession(self.credentials)  # type: ignore[no-untyped-call]

    def token(self) -> str:
        """A token that is good now. They last an hour, and runs last longer."""
        with self._refreshing:
            if not self.credentials.valid:
                self.credentials.refresh(functools.partial(Request(), timeout=CALL_TIMEOUT))
            return str(self.credentials.token)

    def _shared(self, key: object, make: Callable[[], T]) -> T:
        """One client serves all of a triggerer's targets: each costs memory and a connection."""
        if key not in self._clients:
            self._clients[key] = make()
        return cast(T, self._clients[key])


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class _EmulatorCredentials(Credentials):
    def __init__(self, url: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._url = url

    def refresh(self, request: Any) -> None:
        answer = requests.post(self._url, {"scope": " ".join(_SCOPES)}, timeout=CALL_TIMEOUT)
        answer.raise_for_status()
        self.token = answer.json()["access_token"]
        # google-auth compares times without a zone.
        now = datetime.now(timezone.utc).replace(tzinfo=None)
        self.expiry = now + timedelta(seconds=answer.json()["expires_in"])

"""Clients for Google Cloud, or for its emulator. Only the endpoints and credentials differ."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any, TypeVar, cast

import requests
from google.auth.credentials import Credentials
from google.auth.transport.requests import AuthorizedSession, Request

from accelbench_provider.auth.base import Access
from accelbench_provider.spec.settings import DEFAULT_CONNECTION

T = TypeVar("T")

# Seconds for one call. The TPU client sets no limit of its own.
CALL_TIMEOUT = 45.0
# Without this scope, GKE knows a service account only by number, and no RoleBinding matches that.
EMAIL_SCOPE = "https://www.googleapis.com/auth/userinfo.email"
_SCOPES = ("https://www.googleapis.com/auth/cloud-platform", EMAIL_SCOPE)

_EMULATED_SERVICES = ("token", "tpu", "container", "storage", "registry")


@dataclass(frozen=True)
class GoogleAccess(Access):
    """Makes and shares the clients that use one set of Google credentials."""

    type_name = "Google Cloud"
    default_id = DEFAULT_CONNECTION

    credentials: Any
    _refreshing: threading.Lock = field(default_factory=threading.Lock, compare=False)
    _clients: dict[object, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def to_emulator(cls, settings: Mapping[str, Any]) -> GoogleAccess:
        """Connect to the emulator. Raises `SpecError` if it lacks a service that runs need."""
        emulator = Access(emulator=settings)
        endpoints = {service: emulator.endpoint(service) for service in _EMULATED_SERVICES}
        return cls(_EmulatorCredentials(endpoints["token"]), emulator=settings)

    def endpoint(self, service: str) -> str:
        """Return a service's URL, at Google or in the emulator."""
        if self.emulated:
            return super().endpoint(service)
        name = "cloudresourcemanager" if service == "resourcemanager" else service
        return f"https://{name}.googleapis.com"

    def client_arguments(self, service: str) -> dict[str, Any]:
        """Return the arguments of a generated client. It uses REST: gRPC breaks in a fork."""
        options = {"api_endpoint": self.endpoint(service)} if self.emulated else None
        return {"credentials": self.credentials, "transport": "rest", "client_options": options}

    def tpu_client(self) -> Any:
        from google.cloud.tpu_v2 import TpuClient

        return self._shared("tpu", lambda: TpuClient(**self.client_arguments("tpu")))

    def gke_client(self) -> Any:
        from google.cloud.container_v1 import ClusterManagerClient as Client

        return self._shared("container", lambda: Client(**self.client_arguments("container")))

    def kubernetes(self, client: Callable[..., T], cluster: Any, endpoint: str) -> T:
        """Return the shared `client(cluster, endpoint, self)` for a cluster's control plane."""
        key = (cluster.endpoint, cluster.master_auth.cluster_ca_certificate, endpoint)
        return self._shared(key, lambda: client(cluster, endpoint, self))

    def storage_client(self) -> Any:
        from google.cloud.storage import Client

        # The endpoint is explicit, so that STORAGE_EMULATOR_HOST cannot redirect the client.
        options = {"api_endpoint": self.endpoint("storage")}
        return self._shared(
            "storage",
            lambda: Client(project=None, credentials=self.credentials, client_options=options),
        )

    def bigquery_client(self, project: str) -> Any:
        from google.cloud.bigquery import Client

        # The endpoint is explicit, so that BIGQUERY_EMULATOR_HOST cannot redirect the client.
        options = {"api_endpoint": self.endpoint("bigquery")}
        return Client(project, credentials=self.credentials, client_options=options)

    def session(self) -> requests.Session:
        """Return a new session, for REST APIs that are called too seldom to be worth a client."""
        return AuthorizedSession(self.credentials)  # type: ignore[no-untyped-call]

    def token(self) -> str:
        """Return a valid access token. Tokens last an hour, so this refreshes it when needed."""
        with self._refreshing:
            if not self.credentials.valid:
                self.credentials.refresh(functools.partial(Request(), timeout=CALL_TIMEOUT))
            return str(self.credentials.token)

    def _shared(self, key: object, make: Callable[[], T]) -> T:
        """Make a client once for all of a process's targets: each costs memory and a connection."""
        if key not in self._clients:
            self._clients[key] = make()
        return cast(T, self._clients[key])


class _EmulatorCredentials(Credentials):
    def __init__(self, url: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._url = url

    def refresh(self, request: Any) -> None:
        reply = requests.post(self._url, {"scope": " ".join(_SCOPES)}, timeout=CALL_TIMEOUT)
        reply.raise_for_status()
        self.token = reply.json()["access_token"]
        # google-auth compares times without a zone.
        now = datetime.now(timezone.utc).replace(tzinfo=None)
        self.expiry = now + timedelta(seconds=reply.json()["expires_in"])

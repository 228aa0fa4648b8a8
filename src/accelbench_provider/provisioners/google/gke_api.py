"""The Kubernetes API of a GKE cluster, as plain JSON."""

from __future__ import annotations

import base64
import json
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import requests.certs
from kubernetes import client
from kubernetes.client.exceptions import ApiException
from urllib3.exceptions import HTTPError

from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.provisioners.google.access import CALL_TIMEOUT, Access
from accelbench_provider.provisioners.google.failures import refusal, translated

Json = dict[str, Any]

PAGE = 200


def choose_endpoint(cluster: Any, wanted: str) -> tuple[str, bytes | None]:
    """The control plane's address, and the CA to trust for it: None for the public ones."""
    endpoints = cluster.control_plane_endpoints_config
    dns = endpoints.dns_endpoint_config
    # The DNS endpoint needs no route into the cluster's network, so it serves wherever it is open.
    if wanted == "dns" or (wanted == "auto" and dns.endpoint and dns.allow_external_traffic):
        host = dns.endpoint
    elif wanted == "ip" and cluster.endpoint.endswith(".gke.goog"):
        ips = endpoints.ip_endpoints_config
        host = ips.public_endpoint or ips.private_endpoint
    else:
        host = cluster.endpoint
    if not host:
        message = f"the cluster {cluster.name} has no {wanted} endpoint. Leave `endpoint` out."
        raise ProvisionError("fatal", message)
    # That name has a public certificate, which the cluster's own CA would reject.
    if host.endswith(".gke.goog"):
        return host, None
    return host, base64.b64decode(cluster.master_auth.cluster_ca_certificate)


class KubernetesApi:
    def __init__(self, cluster: Any, endpoint: str, access: Access) -> None:
        # The emulator cannot answer for a name under gke.goog, and Google must not be asked.
        host, authority = choose_endpoint(cluster, "ip" if access.emulated else endpoint)
        configuration = client.Configuration(host=f"https://{host}")
        configuration.retries = 0
        configuration.ssl_ca_cert = requests.certs.where()  # type: ignore[attr-defined]
        if authority:
            # The client takes a CA only as a file, which goes when this object does.
            self._authority = tempfile.NamedTemporaryFile(suffix=".pem")  # noqa: SIM115
            weakref.finalize(self, self._authority.close)
            self._authority.write(authority)
            self._authority.flush()
            configuration.ssl_ca_cert = self._authority.name
        self._access = access
        self._client = client.ApiClient(configuration)
        self.batch = client.BatchV1Api(self._client)
        self.core = client.CoreV1Api(self._client)
        self.authorization = client.AuthorizationV1Api(self._client)

    def call(
        self, doing: str, method: Callable[..., Any], *args: Any, ignore: int = 0, **options: Any
    ) -> Json | None:
        """The answer, or None for the one HTTP status that the caller expects."""
        with translated(doing):
            self._client.set_default_header("Authorization", f"Bearer {self._access.token()}")
            try:
                answer = method(*args, _request_timeout=CALL_TIMEOUT, **options)
            except ApiException as error:
                if error.status == ignore:
                    return None
                raise refusal(doing, error.status or 503, _message(error)) from error
            except HTTPError as error:
                raise ProvisionError("slow_down", f"cannot {doing}: {error}") from error
        return dict(self._client.sanitize_for_serialization(answer) or {})

    def items(
        self, doing: str, method: Callable[..., Any], *args: Any, **options: Any
    ) -> Iterator[Json]:
        more: dict[str, Any] = {}
        while True:
            page = self.call(doing, method, *args, limit=PAGE, **more, **options) or {}
            yield from page.get("items", ())
            if not (token := page.get("metadata", {}).get("continue")):
                return
            more = {"_continue": token}


def _message(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (KeyError, TypeError, ValueError):
        return str(error.reason)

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

from accelbench_provider.provisioners.base import ProvisionError, UnexpectedReply
from accelbench_provider.provisioners.gcp.access import CALL_TIMEOUT, Access
from accelbench_provider.provisioners.gcp.errors import refusal, translated

Json = dict[str, Any]

PAGE = 200
# Creates are forbidden in these words for a few seconds after a ResourceQuota is made or changed.
QUOTA_NOT_COUNTED = "status unknown for quota"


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
        self, doing: str, method: Callable[..., Any], *args: Any, ignore: str = "", **options: Any
    ) -> Json | None:
        """Return the reply, or None for the one failure `reason` that the caller expects."""
        with translated(doing):
            self._client.set_default_header("Authorization", f"Bearer {self._access.token()}")
            # Up to version 35 the client ignores a timeout that is a single float.
            timeout = (CALL_TIMEOUT, CALL_TIMEOUT)
            try:
                # The client's own parser turns a page of HTML into an empty object or list.
                reply = method(*args, _request_timeout=timeout, _preload_content=False, **options)
                answer: Json = json.loads(reply.data)
            except ApiException as error:
                reason, message = _failure(error)
                if ignore and reason == ignore:
                    return None
                raise _refusal(doing, error.status or 503, message) from error
            except HTTPError as error:
                raise ProvisionError("slow_down", f"cannot {doing}: {error}") from error
            if "kind" not in answer:
                raise UnexpectedReply(doing, ValueError(f"not a Kubernetes object: {answer}"))
        return answer

    def items(
        self, doing: str, method: Callable[..., Any], *args: Any, **options: Any
    ) -> Iterator[Json]:
        more: dict[str, Any] = {}
        while True:
            page = self.call(doing, method, *args, limit=PAGE, **more, **options) or {}
            yield from page.get("items") or ()
            if not (token := page.get("metadata", {}).get("continue")):
                return
            more = {"_continue": token}


def _failure(error: Any) -> tuple[str, str]:
    """Return the reason and the message. A proxy's error page has no reason."""
    try:
        status = json.loads(error.body)
        return str(status.get("reason", "")), str(status["message"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return "", str(error.reason)


def _refusal(doing: str, status: int, message: str) -> ProvisionError:
    # Writers in one namespace race to update its ResourceQuota, and the loser gets a 409.
    if status == 409 or QUOTA_NOT_COUNTED in message:
        return ProvisionError("slow_down", f"cannot {doing}: {message} (HTTP {status}).")
    return refusal(doing, status, message)

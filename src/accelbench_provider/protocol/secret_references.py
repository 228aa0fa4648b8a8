"""Parses references to secrets, such as `secret-manager:wandb-key`, and reads Secret Manager."""

from __future__ import annotations

import base64
import ipaddress
from typing import Any
from urllib.parse import urlsplit

from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.protocol.codec import digest

SECRET_MANAGER = "secret-manager"
AWS_SECRETS_MANAGER = "aws-secrets-manager"
KUBERNETES = "kubernetes"
ENVIRONMENT = "env"
CONNECTION = "connection"

ENDPOINT = "https://secretmanager.googleapis.com"
KUBERNETES_VARIABLE_PREFIX = "ACCELBENCH_SECRET_"
TRIES = 4


class SecretUnreachable(AccelbenchError):
    """Secret Manager did not answer, and may later."""


def split(reference: str) -> tuple[str, str]:
    """Split a reference into the provider that keeps the secret, and its name there."""
    provider, _, name = reference.partition(":")
    return provider, name


def full_reference(reference: str, project: str | None) -> str:
    """Add the project and `latest` to a Secret Manager reference that lacks them."""
    provider, name = split(reference)
    if provider != SECRET_MANAGER:
        return reference
    if not name.startswith("projects/"):
        if not project:
            raise SpecError(f"{reference} needs a project. Set `project` in the fleet.")
        name = f"projects/{project}/secrets/{name}"
    return f"{provider}:{name}" + ("/versions/latest" if name.count("/") == 3 else "")


def kubernetes_variable(reference: str) -> str:
    """Return the name of the variable in which Kubernetes hands a secret to the runner."""
    return KUBERNETES_VARIABLE_PREFIX + digest(reference).upper()


def is_loopback(url: str | None) -> bool:
    host = urlsplit(url or "").hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def access(version: str, session: Any, endpoint: str = ENDPOINT) -> str:
    """Read `projects/P/secrets/S/versions/V` through a `requests` session, with retries."""
    from requests.adapters import HTTPAdapter
    from urllib3 import Retry

    transient = {429, *range(500, 600)}
    retry = Retry(
        TRIES - 1, backoff_factor=1, status_forcelist=transient, respect_retry_after_header=False
    )
    session.mount(endpoint, HTTPAdapter(max_retries=retry))
    try:
        answer = session.get(f"{endpoint}/v1/{version}:access", timeout=30)
    except OSError as error:
        raise SecretUnreachable(f"cannot read the secret {version}: {error}.") from None
    if answer.status_code == 404:
        raise SpecError(f"there is no secret {version}. Create it, or correct the reference.")
    if not answer.ok:
        raise SpecError(
            f"cannot read the secret {version}: {' '.join(answer.text.split())[:300]} "
            "Grant roles/secretmanager.secretAccessor on it."
        )
    try:
        return base64.b64decode(answer.json()["payload"].get("data", "")).decode()
    except UnicodeDecodeError:
        raise SpecError(f"the secret {version} is not text. Store it as base64.") from None

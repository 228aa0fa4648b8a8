"""References to secrets, such as `secret-manager:wandb-key`, and reading Secret Manager."""

from __future__ import annotations

import base64
import ipaddress
import time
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
CARRIER_PREFIX = "ACCELBENCH_SECRET_"
TRIES = 4


class SecretUnreachable(AccelbenchError):
    """Secret Manager did not answer, and may later."""


def split(reference: str) -> tuple[str, str]:
    """Where the secret is kept, and its name there."""
    keeper, _, name = reference.partition(":")
    return keeper, name


def in_full(reference: str, project: str | None) -> str:
    keeper, name = split(reference)
    if keeper != SECRET_MANAGER:
        return reference
    if not name.startswith("projects/"):
        if not project:
            raise SpecError(f"{reference} needs a project. Set `project` in the fleet.")
        name = f"projects/{project}/secrets/{name}"
    return f"{keeper}:{name}" + "/versions/latest" * (name.count("/") == 3)


def carrier(reference: str) -> str:
    """The variable in which Kubernetes hands a secret to the runner."""
    return CARRIER_PREFIX + digest(reference).upper()


def is_loopback(url: str | None) -> bool:
    host = urlsplit(url or "").hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def access(version: str, session: Any, endpoint: str = ENDPOINT) -> str:
    """The value of `projects/P/secrets/S/versions/V`, through a session of `requests`."""
    for tries in range(1, TRIES + 1):
        try:
            answer = session.get(f"{endpoint}/v1/{version}:access", timeout=30)
        except OSError as error:
            cause = str(error)
        else:
            if answer.status_code < 500 and answer.status_code != 429:
                return _value(version, answer)
            cause = f"status {answer.status_code}"
        if tries < TRIES:
            time.sleep(2**tries / 2)
    raise SecretUnreachable(f"cannot read the secret {version}: {cause}.")


def _value(version: str, answer: Any) -> str:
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

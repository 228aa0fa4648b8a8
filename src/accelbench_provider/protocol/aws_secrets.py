"""Reads AWS Secrets Manager, for references like `aws-secrets-manager:prod/wandb#api_key`."""

from __future__ import annotations

import json
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.secret_references import TRIES, SecretUnreachable

_PERMANENT_ERRORS = {
    "ResourceNotFoundException": "Create it, or correct the reference.",
    "AccessDeniedException": "Allow the instance's role secretsmanager:GetSecretValue on it.",
    "DecryptionFailure": "Allow the instance's role kms:Decrypt on its key.",
    "InvalidRequestException": "Restore it, if it is marked for deletion.",
}


def region_in(name: str) -> str | None:
    """Return the region in a secret's ARN, or None for a plain name."""
    return name.split(":")[3] if name.startswith("arn:") else None


def access(name: str, endpoint: str | None = None) -> str:
    """Read `ARN` or `ARN#KEY` with this machine's own credentials."""
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    arn, _, key = name.partition("#")
    retries = {"mode": "standard", "total_max_attempts": TRIES}
    config = Config(connect_timeout=10, read_timeout=30, retries=retries)
    try:
        client = boto3.Session().client(
            "secretsmanager", region_name=region_in(arn), endpoint_url=endpoint, config=config
        )
        answer = client.get_secret_value(SecretId=arn)
    except ClientError as error:
        code, text = (error.response["Error"].get(field, "") for field in ("Code", "Message"))
        message = f"cannot read the secret {arn}: {text.rstrip('.')} ({code})."
        if code in _PERMANENT_ERRORS:
            raise SpecError(f"{message} {_PERMANENT_ERRORS[code]}") from None
        raise SecretUnreachable(message) from None
    except BotoCoreError as error:
        raise SecretUnreachable(
            f"cannot read the secret {arn}: {error}. See that the subnet reaches Secrets Manager."
        ) from None
    value = _text(arn, answer)
    return _field(arn, value, key) if key else value


def _text(arn: str, answer: dict[str, Any]) -> str:
    try:
        return str(
            answer["SecretString"] if "SecretString" in answer else answer["SecretBinary"].decode()
        )
    except UnicodeDecodeError:
        raise SpecError(f"the secret {arn} is not text. Store it as base64.") from None


def _field(arn: str, document: str, key: str) -> str:
    try:
        value = json.loads(document)[key]
    except (ValueError, KeyError, TypeError):
        raise SpecError(
            f"the secret {arn} is not a JSON object with the key {key}. Correct what follows #."
        ) from None
    return value if isinstance(value, str) else json.dumps(value)

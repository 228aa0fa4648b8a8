"""Secrets Manager. moto answers, in the emulator's own account."""

from __future__ import annotations

from accelbench_provider.emulator.aws.account import MotoAccount
from accelbench_provider.emulator.aws.refusals import DENIAL, json_error, signed_region
from accelbench_provider.emulator.core.context import EmulatorContext
from accelbench_provider.emulator.core.refusals import Refusal, not_emulated
from accelbench_provider.emulator.web.routes import Request, Response, Service, json_response

_METHODS = {"DescribeSecret": "describe_secret", "GetSecretValue": "get_secret_value"}


def secrets_service(account: MotoAccount, context: EmulatorContext) -> Service:
    def handle(request: Request) -> Response:
        action = request.headers.get("x-amz-target", "").removeprefix("secretsmanager.")
        if action not in _METHODS:
            raise not_emulated(action)
        region = signed_region(request, "secretsmanager")
        asked = request.json()
        with context.gate("secretsmanager", _METHODS[action], asked["SecretId"], DENIAL, region):
            status, answer = account.call_secrets_manager(region, action, asked)
        return json_response(answer, status)

    return Service([("POST", "/", handle)], error=_error)


def _error(error: Refusal) -> Response:
    return json_error(error, "ThrottlingException", "InternalServiceError")

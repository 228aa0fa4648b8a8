"""The AWS services besides EC2 that a run calls: Service Quotas, Secrets Manager and ECR."""

from __future__ import annotations

import base64
from collections.abc import Collection
from dataclasses import replace

from accelbench_provider.emulator.aws.account import MotoAccount
from accelbench_provider.emulator.aws.errors import DENIAL, aws_error, json_error, signed_region
from accelbench_provider.emulator.aws.instances import Instances
from accelbench_provider.emulator.core.context import EmulatorContext, Json
from accelbench_provider.emulator.core.errors import not_emulated
from accelbench_provider.emulator.registry import api as registry
from accelbench_provider.emulator.state import CloudState
from accelbench_provider.emulator.web.routes import (
    Handler,
    Request,
    Response,
    Service,
    json_response,
)

_SECRET_METHODS = {"DescribeSecret": "describe_secret", "GetSecretValue": "get_secret_value"}


def quotas_service(instances: Instances) -> Service:
    """Serve the limits on spot GPU instances."""

    def get_quota(request: Request) -> Json:
        _action(request, ["GetServiceQuota"])
        asked, region = request.json(), signed_region(request, "servicequotas")
        value = instances.quota(region, asked["ServiceCode"], asked["QuotaCode"])
        return {"Quota": asked | {"Value": value, "Unit": "None"}}

    return _json_service(get_quota, "TooManyRequestsException", "ServiceException")


def secrets_service(account: MotoAccount, context: EmulatorContext) -> Service:
    """Serve Secrets Manager. moto answers, in the emulator's own account."""

    def forward(request: Request) -> Response:
        action = _action(request, _SECRET_METHODS)
        asked, region = request.json(), signed_region(request, "secretsmanager")
        method = _SECRET_METHODS[action]
        with context.gate("secretsmanager", method, asked["SecretId"], DENIAL, region):
            status, answer = account.call_secrets_manager(region, action, asked)
        return json_response(answer, status)

    return _json_service(forward, "ThrottlingException", "InternalServiceError")


def ecr_service(cloud: CloudState) -> Service:
    """Serve the call that gets ECR's password."""

    def grant(request: Request) -> Json:
        _action(request, ["GetAuthorizationToken"])
        login = base64.b64encode(f"AWS:{cloud.tokens.issue().value}".encode()).decode()
        return {"authorizationData": [{"authorizationToken": login}]}

    return _json_service(grant, "ThrottlingException", "ServerException")


def images_service(cloud: CloudState) -> Service:
    """Serve the registry as AWS users reach it: only ECR's images need its password."""
    private = registry.service(cloud)
    public = replace(private, tokens=None)

    def serve(request: Request) -> Response:
        scheme, _, login = request.headers.get("authorization", "").partition(" ")
        if ".dkr.ecr" not in request.path:
            if login:
                return Response(400, b"a password for another host")
            return public.handle(request)
        decoded = base64.b64decode(login).decode() if scheme == "Basic" else ""
        headers = {**request.headers, "authorization": f"Bearer {decoded.partition('AWS:')[2]}"}
        return private.handle(replace(request, headers=headers))

    return Service([("GET", "/.*", serve)])


def _json_service(handler: Handler, throttled: str, other: str) -> Service:
    return Service([("POST", "/", handler)], error=lambda e: json_error(e, throttled, other))


def _action(request: Request, emulated: Collection[str]) -> str:
    """Return the action that a request names, and refuse any that is not emulated."""
    action = request.headers.get("x-amz-target", "").rpartition(".")[2]
    if action not in emulated:
        raise aws_error("UnknownOperationException", not_emulated(action).message)
    return action

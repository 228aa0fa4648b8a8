"""One EC2 instance's metadata service (IMDSv2 only), and the endpoint of its fake `shutdown`."""

from __future__ import annotations

import re
import secrets
import time
from typing import cast

from accelbench_provider.emulator.core.context import to_rfc3339
from accelbench_provider.emulator.core.executor import Ec2VmApi, VmConfig
from accelbench_provider.emulator.web.routes import Request, Response, Route, Service, json_response

_ROLES = "iam/security-credentials/"


def service(worker: VmConfig) -> Service:
    api, role, token = cast(Ec2VmApi, worker.api), worker.service_account, secrets.token_hex()

    def open_session(request: Request) -> Response:
        seconds = request.headers.get("x-aws-ec2-metadata-token-ttl-seconds", "")
        if not seconds.isdigit() or not 1 <= int(seconds) <= 21_600:
            return Response(400)
        return Response(200, token.encode())

    def read(request: Request, path: str) -> Response:
        if request.headers.get("x-aws-ec2-metadata-token") != token:
            return Response(401)
        if path == "spot/instance-action" and api.interruption is not None:
            return json_response({"action": "terminate", "time": to_rfc3339(api.interruption)})
        if role and path == _ROLES:
            return Response(200, role.encode())
        if role and path == _ROLES + role:
            expiry = to_rfc3339(time.time() + 6 * 3600)
            keys = {"AccessKeyId": "emulated", "SecretAccessKey": "emulated", "Token": "emulated"}
            return json_response({"Code": "Success", **keys, "Expiration": expiry})
        return Response(200, worker.id.encode()) if path == "instance-id" else Response(404)

    def shut_down(request: Request) -> Response:
        if not (asked := re.fullmatch(rb"-[hP] (?:now|\+(\d+))", request.body)):
            return Response(400)
        api.shut_down(60 * int(asked[1] or 0))
        return Response()

    routes: list[Route] = [
        ("PUT", "/latest/api/token", open_session),
        ("GET", "/latest/meta-data/(.*)", read),
        ("POST", "/emulator/shutdown", shut_down),
    ]
    return Service(routes)

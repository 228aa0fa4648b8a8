"""The registry as AWS users reach it: ECR's images need its password, and others are public."""

from __future__ import annotations

import base64
from dataclasses import replace

from accelbench_provider.emulator.registry import api as registry
from accelbench_provider.emulator.web.routes import Request, Response, Service, json_response
from accelbench_provider.emulator.world import World


def ecr_service(cloud: World) -> Service:
    def grant(request: Request) -> Response:
        if not request.headers.get("x-amz-target", "").endswith(".GetAuthorizationToken"):
            return json_response({"__type": "UnknownOperationException"}, 400)
        login = base64.b64encode(f"AWS:{cloud.tokens.issue().value}".encode()).decode()
        return json_response({"authorizationData": [{"authorizationToken": login}]})

    return Service([("POST", "/", grant)])


def images_service(cloud: World) -> Service:
    private = registry.service(cloud)
    public = replace(private, tokens=None)

    def serve(request: Request) -> Response:
        scheme, _, login = request.headers.get("authorization", "").partition(" ")
        if ".dkr.ecr" not in request.path:
            return (
                Response(400, b"a password for another host") if login else public.handle(request)
            )
        password = (
            base64.b64decode(login).decode().partition("AWS:")[2] if scheme == "Basic" else ""
        )
        headers = {**request.headers, "authorization": f"Bearer {password}"}
        return private.handle(replace(request, headers=headers))

    return Service([("GET", "/.*", serve)])

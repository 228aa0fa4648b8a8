"""Service Quotas, for the limits on spot GPU instances."""

from __future__ import annotations

import re

from accelbench_provider.emulator.aws.instances import Instances
from accelbench_provider.emulator.aws.refusals import json_error, signed_region
from accelbench_provider.emulator.core.refusals import Refusal
from accelbench_provider.emulator.web.routes import Request, Response, Service, json_response


def quotas_service(instances: Instances) -> Service:
    def get_quota(request: Request) -> Response:
        if not re.fullmatch(r"\w+\.GetServiceQuota", request.headers.get("x-amz-target", "")):
            return json_response({"__type": "UnknownOperationException"}, 400)
        asked = request.json()
        region = signed_region(request, "servicequotas")
        value = instances.quota(region, asked["ServiceCode"], asked["QuotaCode"])
        return json_response({"Quota": asked | {"Value": value, "Unit": "None"}})

    return Service([("POST", "/", get_quota)], error=_error)


def _error(error: Refusal) -> Response:
    return json_error(error, "TooManyRequestsException", "ServiceException")

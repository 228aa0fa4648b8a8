"""The product's requests and the emulator's replies, against Google's discovery documents."""

import functools
import json
import re
from dataclasses import replace

import pytest

from accelbench_provider.emulator import CloudState
from accelbench_provider.emulator.services import SERVICES
from tests.emulator.helpers import StillExecutor
from tests.system.oracles.discovery import problems
from tests.system.oracles.flows import FLOWS
from tests.system.oracles.traffic import RecordedCloud

# The emulator's endpoints for which Google publishes no discovery document.
UNDESCRIBED = {
    "registry": "Docker's protocol",
    "s3": "Amazon's protocol",
    "token": "the emulator's own source of tokens",
    "oauth2": "oauth2.googleapis.com has no document",
}
# Departures that are not ours, by flow. One that no longer occurs fails too.
EXPECTED = {
    # Google's own client adds it to every such request.
    "bigquery_sink": ["bigquery.jobs.get: there is no parameter projection"],
}


@pytest.fixture(scope="module")
def traffic_of(tmp_path_factory):
    @functools.cache
    def traffic_of(flow):
        folder = tmp_path_factory.mktemp(flow.__name__)
        with RecordedCloud(folder, delay=0.05) as cloud:
            flow(cloud, folder)
        return cloud.exchanges()

    return traffic_of


@pytest.fixture(scope="module")
def traffic(traffic_of):
    return [exchange for flow in FLOWS for exchange in traffic_of(flow)]


@pytest.mark.parametrize("flow", FLOWS)
def test_every_request_and_reply_is_as_google_describes_it(traffic_of, flow):
    described = [each for each in traffic_of(flow) if each.service not in UNDESCRIBED]
    assert described
    found = {problem for each in described for problem in problems(each)}
    assert sorted(found) == EXPECTED.get(flow.__name__, [])


def test_every_route_of_a_google_api_has_given_a_reply_that_was_checked(traffic):
    state = CloudState(StillExecutor())
    answered = [each for each in traffic if each.response.status < 300]
    unused = []
    for build in {build for name, build in SERVICES.items() if name not in UNDESCRIBED}:
        requests = {(r.verb, r.path) for name, r, _ in answered if SERVICES.get(name) is build}
        for verb, pattern, _ in build(state).routes:
            if not any(verb == sent and re.fullmatch(pattern, path) for sent, path in requests):
                unused.append(f"{verb} {pattern}")
    assert sorted(unused) == [], "Add a flow to flows.py that uses each."


def edited(side, path, value):
    """Sets a field of a JSON body, or with None removes it."""

    def plant(exchange):
        message = getattr(exchange, side)
        parent = body = json.loads(message.body)
        *keys, last = path.split(".")
        for key in keys:
            parent = parent[int(key) if key.isdigit() else key]
        if value is None:
            del parent[last]
        else:
            parent[last] = value
        return exchange._replace(**{side: replace(message, body=json.dumps(body).encode())})

    return plant


def sent_with(**changes):
    return lambda exchange: exchange._replace(request=replace(exchange.request, **changes))


CREATE_TPU, CREATE_POOL = "POST .*/queuedResources", "POST .*/nodePools"
LIST_OBJECTS, UPLOAD = "GET /storage/.*/o", "POST /upload/storage/.*"
NODE = "tpu.nodeSpec.0.node"
MISTAKES = [
    (CREATE_TPU, sent_with(verb="PUT"), "has no method"),
    (CREATE_TPU, sent_with(path="/v2/projects/p/zones/z/queuedResources"), "has no method"),
    (CREATE_TPU, sent_with(path="/v9/projects/p/locations/z/queuedResources"), "has no method"),
    (CREATE_TPU, lambda exchange: exchange._replace(service="container"), "has no method"),
    (CREATE_TPU, edited("request", "bestEffort", {}), "bestEffort"),
    (CREATE_TPU, edited("request", f"{NODE}.runtimeVersion", None), "runtimeVersion is missing"),
    (CREATE_TPU, edited("request", f"{NODE}.state", 2), "state is deprecated, or for replies"),
    (CREATE_POOL, edited("request", "nodePool.config.taints.0.effect", 99), "effect is 99"),
    (LIST_OBJECTS, sent_with(parameters=[("start_offset", "a")]), "no parameter start_offset"),
    (LIST_OBJECTS, sent_with(parameters=[("maxResults", "many")]), "not of the type integer"),
    (LIST_OBJECTS, sent_with(parameters=[("projection", "all")]), "not one of"),
    (LIST_OBJECTS, sent_with(parameters=[("prefix", "a")] * 2), "cannot be repeated"),
    (LIST_OBJECTS, sent_with(body=b"{}"), "should have no body"),
    ("GET .*/iam/testPermissions", sent_with(parameters=[]), "permissions is missing"),
    (UPLOAD, sent_with(body=b'--b\r\n\r\n{"nam": "a"}\r\n--b'), "request has no field nam"),
    (UPLOAD, edited("response", "size", 5), "not of the type string"),
    (UPLOAD, edited("response", "generation", "1.5"), "malformed"),
    (UPLOAD, edited("response", "updated", "2026-01-01 00:00"), "malformed"),
    ("GET .*:batchGet", edited("response", "services.0.state", "ON"), "not one of"),
    ("GET .*/subnetworks/.*", edited("response", "privateAccess", True), "no field privateAccess"),
    ("PUT /upload/bigquery/.*", edited("response", "status.errors", {}), "not of the type array"),
    (
        "DELETE .*/queuedResources/.*",
        lambda exchange: edited("response", "metadata.action", "delete")(
            sent_with(parameters=[])(exchange)
        ),
        "response.metadata has no field action",
    ),
]


@pytest.mark.parametrize(("route", "plant", "complaint"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_planted_mistake_is_found(traffic, route, plant, complaint):
    exchange = next(
        each
        for each in traffic
        if re.fullmatch(route, f"{each.request.verb} {each.request.path}")
        and each.response.status == 200
        and each.request.query("uploadType") != "media"
    )
    assert problems(exchange) == []
    assert complaint in "\n".join(problems(plant(exchange)))

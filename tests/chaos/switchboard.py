"""Every call that Airflow's side makes, to a cloud or to the store, and what can befall it."""

import copy
import functools
from collections import Counter
from dataclasses import dataclass

import requests
from botocore.exceptions import ReadTimeoutError
from urllib3.exceptions import ProtocolError

from accelbench_provider.errors import StoreError
from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.provisioners.connections import Connection
from accelbench_provider.provisioners.gcp.access import CALL_TIMEOUT, Access
from tests.chaos import clients
from tests.chaos.hosts import METHODS, Host
from tests.chaos.timeline import Killed

CREATES, DELETES = ("create", "run_instances"), ("delete", "terminate_instances")
CHANGES = (*CREATES, *DELETES, "replace")
# Those that the emulator itself answers with, under its own names for them.
REFUSALS = ("unavailable", "rate_limit", "lost_reply", "permission_denied", "unknown_error")
MAX_CALLS_AT_ONE_INSTANT = 3000

_BROKEN_CONNECTION = {
    "tpu": requests.ReadTimeout,
    "container": requests.ReadTimeout,
    "kubernetes": ProtocolError,
    "ec2": lambda text: ReadTimeoutError(endpoint_url=text),
    "ssh": functools.partial(ProvisionError, "slow_down"),
    "store": StoreError,
}


class Spinning(BaseException):
    """Production code goes round and round with no pause."""


class Garbled(Exception):
    """What a client raises on a reply that it cannot parse: an error that nobody planned for."""


class Switchboard:
    """`mishaps` maps (counter, number) to (kind, seconds).

    A counter is a role and `calls` or `changes`: most calls are polls, and the few that change
    something are where a crash hurts.
    """

    def __init__(self, timeline, world, mishaps, seen):
        self.timeline, self.world, self.seen = timeline, world, seen
        self.on_change = self.on_stall = self.on_trouble = lambda *_: None
        self._mishaps = dict(mishaps)
        self._counts = Counter()
        self._instant = (0.0, 0)

    def call(self, service, method, send):
        timeline, process = self.timeline, self.timeline.current
        if process is None or process.role == "machine":
            timeline.check_alive()
            return send()
        if process.latency:
            timeline.sleep(process.latency)
        timeline.check_alive()
        self._check_for_spinning()
        changes = method.startswith(CHANGES)
        if changes and service != "store":
            send = functools.partial(self._change, process.role, send)
        mishap = self._draw(f"{process.role} calls")
        if changes:
            mishap = self._draw(f"{process.role} changes") or mishap
        if not mishap:
            return send()
        self.on_trouble(process.role)
        self.seen[f"mishap: {mishap[0]}"] += 1
        self.seen[f"mishap at: {service} {method}"] += 1
        return self._befall(process, service, send, *mishap)

    def _draw(self, counter):
        self._counts[counter] += 1
        return self._mishaps.pop((counter, self._counts[counter]), None)

    def _check_for_spinning(self):
        time, calls = self._instant
        self._instant = self.timeline.now, calls + 1 if time == self.timeline.now else 1
        if calls > MAX_CALLS_AT_ONE_INSTANT:
            raise Spinning

    def _change(self, role, send):
        first = len(self.world.calls)
        self.on_change(role, None)
        try:
            return send()
        finally:
            self.on_change(role, self.world.calls[first:])

    def _befall(self, process, service, send, kind, seconds):
        if kind in REFUSALS and service != "store":
            rule = getattr(self.world.faults, kind).set(times=1, service=service)
            try:
                return send()
            finally:
                rule.cleared = True
        if kind == "freeze before":
            self._freeze(process, seconds)
            return send()
        if kind == "freeze after":
            try:
                return send()
            finally:
                self._freeze(process, seconds)
        if kind in ("crash after", "timeout", "lost_reply", "garbled_reply"):
            _ignoring_the_answer(send)
        if kind == "garbled_reply" and service != "store":
            raise Garbled
        if kind == "stall":
            self.timeline.sleep(CALL_TIMEOUT)
        if kind == "late arrival":
            self.timeline.spawn("network", lambda: _ignoring_the_answer(send), after=seconds)
        if kind.startswith("crash"):
            self.timeline.kill(process)
            raise Killed
        raise _BROKEN_CONNECTION[service]("no answer came")

    def _freeze(self, process, seconds):
        process.is_stale = True
        self.on_stall(process, seconds)
        self.timeline.sleep(seconds)


def _ignoring_the_answer(send):
    try:
        send()
    except Exception as error:
        if not type(error).__module__.startswith(("google.", "kubernetes.", "accelbench")):
            raise


class _Line:
    """A client, each of whose calls passes the switchboard."""

    def __init__(self, switchboard, service, client):
        self._switchboard, self._service, self._client = switchboard, service, client

    def __getattr__(self, name):
        method = getattr(self._client, name)

        def call(*arguments, **options):
            return self._switchboard.call(
                self._service, name, lambda: method(*arguments, **options)
            )

        setattr(self, name, call)
        return call


@dataclass(frozen=True)
class VirtualAccess(Access):
    """On the virtual clock. With `real`, another Access, it uses that one's clients."""

    switchboard: Switchboard | None = None
    real: Access | None = None

    def clock(self):
        return self.switchboard.timeline.now

    def sleep(self, seconds):
        self.switchboard.timeline.sleep(seconds)

    def token(self):
        return "unchecked"

    def tpu_client(self):
        client = self.real.tpu_client() if self.real else clients.TpuClient(self.switchboard.world)
        return _Line(self.switchboard, "tpu", client)

    def gke_client(self):
        client = self.real.gke_client() if self.real else clients.GkeClient(self.switchboard.world)
        return _Line(self.switchboard, "container", client)

    def kubernetes(self, cluster, endpoint):
        if self.real:
            api = copy.copy(self.real.kubernetes(cluster, endpoint))
        else:
            name = cluster.self_link.partition("/v1/")[2]
            api = clients.Kubernetes(self.switchboard.world.gke.clusters[name].kubernetes, self)
        api.batch = _Line(self.switchboard, "kubernetes", api.batch)
        api.core = _Line(self.switchboard, "kubernetes", api.core)
        return api


@dataclass(frozen=True)
class VirtualConnection(Connection):
    """To an SSH host. It is also its own line."""

    switchboard: Switchboard | None = None
    far_end: Host | None = None

    def ask(self, request):
        method = METHODS[request["verb"]]
        return self.switchboard.call("ssh", method, lambda: self.far_end.ask(request))

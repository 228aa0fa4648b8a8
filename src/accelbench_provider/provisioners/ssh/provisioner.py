"""The provisioner of a machine that the team owns."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import shlex
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import tenacity

from accelbench_provider.auth.ssh import SshConnection
from accelbench_provider.errors import SpecError, StoreError
from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.provisioners import images
from accelbench_provider.provisioners.base import (
    FoundImage,
    Observation,
    OwnedResource,
    Placement,
    ProvisionError,
    Resource,
    Scope,
)
from accelbench_provider.provisioners.images import MissingImage, RegistryLogin
from accelbench_provider.provisioners.ssh.agent.messages import HostJob, LeaseRequest
from accelbench_provider.provisioners.ssh.errors import parsing_reply
from accelbench_provider.provisioners.ssh.login import address_of
from accelbench_provider.provisioners.ssh.requirements import (
    as_emulated,
    host_requirements,
    runner_source,
)
from accelbench_provider.provisioners.ssh.rpc import RpcClient
from accelbench_provider.spec.targets.ssh import SshHost
from accelbench_provider.stores import scheme_of

# Seconds. Deadlines are absolute times, and only five minutes separate one from the next.
MAX_CLOCK_ERROR = 120.0
INSPECT_TRIES = 3


class SshProvisioner:
    """Runs each attempt as a lease on the host, which a detached supervisor process there holds."""

    api: str | None = None

    def __init__(self, target: SshHost, scope: Scope) -> None:
        self._scope = scope
        self._connection = connection = scope.credentials.open(SshConnection, target.host)
        self._target = as_emulated(target) if connection.emulated else target
        self._rpc = RpcClient(connection)
        self.is_emulated = connection.emulated
        # Poll seldom: each poll is a login, on a machine that is being timed.
        self.poll_interval = connection.poll_interval if connection.emulated else 20.0

    def check(self, plan: Plan) -> Plan:
        target, plan = self._target, replace(plan, emulated=self.is_emulated)
        found = self._inspect(plan)
        plan = replace(plan, target_spec=plan.target_spec | {"runtime": found["runtime"]})
        if not target.is_venv:
            return self._pin_image(plan, found["has_image"])
        needs_torch = any(not (w.program or w.workspace.setup) for w in plan.workloads)
        if target.system_packages and needs_torch and not (found["has_torch"] or target.packages):
            raise SpecError(
                f"{target.host}: {target.python or 'python3'} has no torch. Set `python` to an "
                "interpreter that has it, or remove `system_packages` to have it installed."
            )
        return plan

    def find_image(self, reference: str) -> FoundImage:
        return images.find_image(reference, self._registry_login(reference))

    def placements(self) -> list[Placement]:
        return [Placement(zone=self._target.host, capacity="owned")]

    def start(self, attempt: Attempt) -> None:
        scope, files = self._scope, self._scope.files
        try:
            plan = files.require(PLAN, Plan)
        except StoreError as error:
            raise ProvisionError("slow_down", str(error)) from error
        title = f"{files.fleet}'s run {files.run} ({files.target})"
        job = HostJob(
            LeaseRequest(
                attempt.name, attempt.zone, scope.owner, scope.group, title, attempt.expires
            ),
            host_requirements(self._target, plan, files.store.url),
            plan=files.url(PLAN),
            attempt=attempt.number,
            queue_deadline=attempt.queue_deadline,
            deadline=attempt.self_delete_at,
            hold=attempt.hold,
            runner=runner_source() if self._target.is_venv else {},
        )
        self._call("start", job=dataclasses.asdict(job))

    def observe(self, resource: Resource) -> Observation:
        reply = self._call("observe", name=resource.name, owner=self._scope.owner)
        with parsing_reply(self._target.host):
            return Observation(**reply)

    def release(self, resource: Resource) -> None:
        self._call("release", name=resource.name, owner=self._scope.owner)

    def console_url(self, resource: Resource) -> None:
        return None

    def how_to_reach(self, resource: Resource) -> str:
        target, (user, host, port) = self._target, address_of(self._connection)
        work = f"{target.scratch or '/var/tmp'}/{resource.name}.work"
        inside = f". {work}/venv/bin/activate"
        if not target.is_venv:
            inside = f"{target.runtime} exec -it {resource.name} bash"
        login = shlex.join(["ssh", "-p", str(port), f"{user}@{host}"])
        return f"{login}, and there: read {work}/console.log, or if the runner started: {inside}"

    def owned(self) -> list[OwnedResource]:
        reply = self._call("list", owner=self._scope.owner)
        with parsing_reply(self._target.host):
            leases = [LeaseRequest(**fields) for fields in reply["leases"]]
        return [
            OwnedResource(Resource(one.name, one.zone), one.group, one.expires) for one in leases
        ]

    def _call(self, command: str, **arguments: Any) -> dict[str, Any]:
        reply = self._rpc.call({"command": command, **arguments})
        if "error" in reply:
            cause = reply.get("cause", "slow_down")
            raise ProvisionError(cause, f"{self._target.host}: {reply['error']}")
        return reply

    def _inspect(self, plan: Plan) -> dict[str, Any]:
        """Run the agent's checks. A host that is down fails now, not after hours in the queue."""
        results, clock = self._scope.files.store.url, self._connection.clock
        requirements = dataclasses.asdict(host_requirements(self._target, plan, results))
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda e: getattr(e, "cause", "") == "slow_down"),
            stop=tenacity.stop_after_attempt(INSPECT_TRIES),
            wait=tenacity.wait_fixed(self.poll_interval / 20),
            sleep=self._connection.sleep,
            reraise=True,
        )
        try:
            with _probe_file(results) as probe:
                sent, found = retrying(
                    lambda: (clock(), self._call("inspect", requirements=requirements, probe=probe))
                )
        except ProvisionError as error:
            raise SpecError(str(error)) from None
        if (off := max(sent - found["time"], found["time"] - clock())) > MAX_CLOCK_ERROR:
            raise SpecError(
                f"{self._target.host}: its clock is {off:,.0f} s from Airflow's, so it would miss "
                "its deadlines. Run `timedatectl set-ntp true` there."
            )
        return found

    def _pin_image(self, plan: Plan, is_on_host: bool) -> Plan:
        """Pin the image if Airflow can look it up, and otherwise leave it to the host to check.

        The host may have registry logins and local images that Airflow lacks.
        """
        if str(self._target.image).startswith("localhost/") and not self.is_emulated:
            if not is_on_host:
                raise SpecError(
                    f"{self._target.host} has no image {self._target.image}. Build it there with "
                    "`accelbench image build`, or push it to a registry."
                )
            return plan
        try:
            return images.pin_image(
                plan, self._target, self._registry_login(str(self._target.image))
            )
        except MissingImage:
            if not is_on_host:
                raise
        except ProvisionError:
            pass
        return plan

    def _registry_login(self, image: str) -> RegistryLogin:
        target = self._target
        if self.is_emulated or re.match(r"([^/]*\.)?(pkg\.dev|gcr\.io)/", image):
            from accelbench_provider.auth.google import GoogleAccess
            from accelbench_provider.provisioners.gcp.images import registry_login

            # A team with no Google connection may still give its host a login there.
            with contextlib.suppress(SpecError):
                keys = (target.registry_connection, target.impersonation_chain)
                return registry_login(self._scope.credentials.open(GoogleAccess, *keys))
        return RegistryLogin(
            remedy="For an SSH host, Airflow looks into Google's registries and public ones.",
            emulator=self._connection.endpoint("registry") if self.is_emulated else None,
        )


@contextlib.contextmanager
def _probe_file(results: str) -> Iterator[str | None]:
    """Yield a new file in the results folder, for the host to look for. None for a bucket."""
    if scheme_of(results) != "file":
        yield None
        return
    probe = Path(results, f".probe-{uuid.uuid4().hex}", "probe")
    try:
        try:
            probe.parent.mkdir(parents=True)
            probe.touch()
        except OSError as error:
            raise SpecError(f"cannot write to {results}: {error.strerror}. Fix that.") from None
        yield str(probe)
    finally:
        shutil.rmtree(probe.parent, ignore_errors=True)

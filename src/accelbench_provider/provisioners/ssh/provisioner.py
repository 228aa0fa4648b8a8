"""A machine that the team owns. An attempt is a lease on it, and the process that keeps that."""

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

from accelbench_provider.errors import SpecError, StoreError
from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.provisioners import images
from accelbench_provider.provisioners.base import (
    Observation,
    Owned,
    Placement,
    ProvisionError,
    Resource,
    Scope,
)
from accelbench_provider.provisioners.images import FoundImage, MissingImage, Reader
from accelbench_provider.provisioners.ssh.agent.messages import HostJob, LeaseRequest
from accelbench_provider.provisioners.ssh.login import address_of
from accelbench_provider.provisioners.ssh.requirements import (
    as_emulated,
    host_requirements,
    runner_source,
)
from accelbench_provider.provisioners.ssh.rpc import RpcClient, readable
from accelbench_provider.spec.targets.ssh import SshHost
from accelbench_provider.stores import scheme_of

# Deadlines are absolute, and the margin between two of them is five minutes.
MAX_CLOCK_ERROR = 120.0
FIRST_TRIES = 3


class SshProvisioner:
    api: str | None = None

    def __init__(self, target: SshHost, scope: Scope) -> None:
        self._scope = scope
        self._connection = connection = scope.credentials.connection(target.host, "SSH")
        self._target = as_emulated(target) if connection.emulated else target
        self._line = RpcClient(connection)
        self.is_emulated = connection.emulated
        # Each look is a login, on a machine that is being timed.
        self.poll_interval = connection.poll_interval if connection.emulated else 20.0

    def check(self, plan: Plan) -> Plan:
        target, plan = self._target, replace(plan, emulated=self.is_emulated)
        found = self._inspect(plan)
        plan = replace(plan, target_spec=plan.target_spec | {"runtime": found["runtime"]})
        if not target.is_venv:
            return self._pinned(plan, found["has_image"])
        needs_torch = any(not (w.program or w.workspace.setup) for w in plan.workloads)
        if target.system_packages and needs_torch and not (found["has_torch"] or target.packages):
            raise SpecError(
                f"{target.host}: {target.python or 'python3'} has no torch. Set `python` to an "
                "interpreter that has it, or remove `system_packages` to have it installed."
            )
        return plan

    def find_image(self, reference: str) -> FoundImage:
        return images.find_image(reference, self._reader(reference))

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
        self._ask("start", job=dataclasses.asdict(job))

    def observe(self, resource: Resource) -> Observation:
        answer = self._ask("observe", name=resource.name, owner=self._scope.owner)
        with readable(self._target.host):
            return Observation(**answer)

    def release(self, resource: Resource) -> None:
        self._ask("release", name=resource.name, owner=self._scope.owner)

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

    def owned(self) -> list[Owned]:
        answer = self._ask("list", owner=self._scope.owner)
        with readable(self._target.host):
            tickets = [LeaseRequest(**fields) for fields in answer["tickets"]]
        return [Owned(Resource(t.name, t.zone), t.group, t.expires) for t in tickets]

    def _ask(self, verb: str, **arguments: Any) -> dict[str, Any]:
        answer = self._line.ask({"verb": verb, **arguments})
        if "trouble" in answer:
            cause = answer.get("cause", "slow_down")
            raise ProvisionError(cause, f"{self._target.host}: {answer['trouble']}")
        return answer

    def _inspect(self, plan: Plan) -> dict[str, Any]:
        """A host that is down fails the run now, and not after hours in its queue."""
        results, clock = self._scope.files.store.url, self._connection.clock
        needs = dataclasses.asdict(host_requirements(self._target, plan, results))
        with _probe(results) as probe:
            for tries in range(1, FIRST_TRIES + 1):
                try:
                    asked = clock()
                    found = self._ask("inspect", needs=needs, probe=probe)
                    break
                except ProvisionError as error:
                    if error.cause != "slow_down" or tries == FIRST_TRIES:
                        raise SpecError(str(error)) from None
                    self._connection.sleep(self.poll_interval / 20)
        if (off := max(asked - found["time"], found["time"] - clock())) > MAX_CLOCK_ERROR:
            raise SpecError(
                f"{self._target.host}: its clock is {off:,.0f} s from Airflow's, so it would miss "
                "its deadlines. Run `timedatectl set-ntp true` there."
            )
        return found

    def _pinned(self, plan: Plan, is_on_host: bool) -> Plan:
        """The host has logins and images that Airflow has not. It checks what it runs itself."""
        if str(self._target.image).startswith("localhost/") and not self.is_emulated:
            if not is_on_host:
                raise SpecError(
                    f"{self._target.host} has no image {self._target.image}. Build it there with "
                    "`accelbench image build`, or push it to a registry."
                )
            return plan
        try:
            return images.pin_image(plan, self._target, self._reader(str(self._target.image)))
        except MissingImage:
            if not is_on_host:
                raise
        except ProvisionError:
            pass
        return plan

    def _reader(self, image: str) -> Reader:
        target = self._target
        if self.is_emulated or re.match(r"([^/]*\.)?(pkg\.dev|gcr\.io)/", image):
            from accelbench_provider.provisioners.gcp.images import reader

            # A team with no Google connection may still give its host a login there.
            with contextlib.suppress(SpecError):
                keys = (target.registry_connection, target.impersonation_chain)
                return reader(self._scope.credentials.google(*keys))
        return Reader(
            remedy="For an SSH host, Airflow looks into Google's registries and public ones.",
            emulator=self._connection.endpoint("registry") if self.is_emulated else None,
        )


@contextlib.contextmanager
def _probe(results: str) -> Iterator[str | None]:
    """A new file in a folder of results, by which a host can tell that it has the same folder."""
    if scheme_of(results) != "file":
        yield None
        return
    probe = Path(results, f".probe-{uuid.uuid4().hex}", "probe")
    try:
        try:
            probe.parent.mkdir(parents=True)
            probe.touch()
        except OSError as error:
            raise SpecError(f"cannot write to {results}: {error.strerror}. Mend that.") from None
        yield str(probe)
    finally:
        shutil.rmtree(probe.parent, ignore_errors=True)

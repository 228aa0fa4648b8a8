"""Instances in time: their states, their tokens, and when they come to be listed. No HTTP."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping, Sequence

from accelbench_provider.emulator.aws.launches import Launch
from accelbench_provider.emulator.aws.refusals import DENIAL, refused
from accelbench_provider.emulator.core.executor import Image, Machine, Worker
from accelbench_provider.emulator.core.faults import Fault
from accelbench_provider.emulator.core.refusals import Code, Refusal
from accelbench_provider.emulator.core.site import Site

STATE_CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopped": 80}

_REASONS = {
    "Client.UserInitiatedShutdown": "User initiated shutdown",
    "Client.InstanceInitiatedShutdown": "Instance initiated shutdown",
    "Server.SpotInstanceTermination": "Spot instance termination",
    "Server.InternalError": "Internal error",
    "Server.InsufficientInstanceCapacity": "Insufficient capacity to satisfy instance request",
}
_LISTED_WHEN_TERMINATED = 3600


class Instance:
    """It is also its own guest: the cloud as the machine reaches it."""

    def __init__(self, instances: Instances, launch: Launch, id: str) -> None:
        self.launch = launch
        self.id = id
        self.name = launch.token or id
        self.tags = launch.tags
        self.state = "pending"
        self.reason = ""
        self.interruption: float | None = None
        self.console: Callable[[], str] = str
        self._instances = instances
        self._site = instances.site
        self._context = context = instances.site.context
        self._machine: Machine | None = None
        self._boots = 0
        self.launched = context.now
        self.listed_from = context.now + instances.lag
        self.listed_until = float("inf")
        context.soon(self._boot)

    @property
    def is_listed(self) -> bool:
        return self.listed_from <= self._context.now < self.listed_until

    @property
    def message(self) -> str:
        return f"{self.reason}: {_REASONS[self.reason]}" if self.reason else ""

    def terminate(self, reason: str, lag: float = 0.0) -> None:
        """For as long as `lag`, the machine runs on."""
        if self.state in ("shutting-down", "terminated"):
            return
        self.state, self.reason = "shutting-down", reason
        self._context.at(self._context.now + lag, self._power_off)
        self._context.at(self._context.now + lag + self._context.delay, self._vanish)

    def reboot(self) -> None:
        self._power_off()
        self._context.soon(self._boot)

    def shut_down(self, after: float = 0.0) -> None:
        def act(boots: int = self._boots) -> None:
            # A reboot forgets a shutdown that was scheduled.
            if self.state != "running" or boots != self._boots:
                return
            if self.launch.get("InstanceInitiatedShutdownBehavior") == "terminate":
                self.terminate("Client.InstanceInitiatedShutdown")
            else:
                self.state, self.reason = "stopped", "Client.InstanceInitiatedShutdown"
                self._power_off()

        # A machine that is being ended calls this, so it must not wait for its own end.
        with self._context.lock:
            self._context.at(self._context.clock() + after, act)

    def grant(self) -> dict[str, str | int]:
        return self._context.tokens.grant(of_machine=True)

    def check_token(self, token: str) -> None:
        self._context.tokens.check(token)

    def pull(self, reference: str) -> Image:
        if self._instances.full_disk.strike("ec2", self.name, self.launch.place):
            raise Refusal(Code.OUT_OF_RANGE, "write /usr/lib/libcuda.so: no space left on device")
        return self._site.pull(reference, self.launch.place)

    def set_attribute(self, namespace: str, key: str, value: str) -> None:
        """For an executor that only models the boot script, which writes this to the console."""
        line = f"{namespace}-{key} {base64.b64encode(value.encode()).decode()} end\n"
        self.console = lambda: line

    def sees_device(self) -> bool:
        return not self._context.faults.missing_device.strike("ec2", self.name, self.launch.place)

    def _boot(self) -> None:
        launch = self.launch
        if self.state not in ("pending", "running"):
            return
        late = self._instances.late_stockout
        if self.state == "pending" and late.strike("ec2", self.name, launch.place):
            self.terminate("Server.InsufficientInstanceCapacity")
            return
        self.state, self._boots = "running", self._boots + 1
        worker = Worker(
            id=self.id,
            node=self.name,
            index=0,
            project="",
            zone=launch.place,
            service_account=launch.profile,
            attributes=launch.files(),
            environment={**self._site.wiring(launch.place, True), **self._instances.wiring},
            guest=self,
            cloud="amazon",
        )
        self._machine = self._site.executor.boot(worker)

    def _power_off(self) -> None:
        if machine := self._machine:
            self._machine = None
            machine.power_off()

    def _vanish(self) -> None:
        self.state = "terminated"
        self.listed_until = self._context.now + _LISTED_WHEN_TERMINATED


class Instances:
    def __init__(self, site: Site, wiring: Mapping[str, str] | None = None) -> None:
        self.site = site
        #: The variables that point a machine at the rest of AWS.
        self.wiring = dict(wiring or {})
        #: For how long no call but RunInstances knows of a new instance. AWS allows five minutes.
        self.lag = min(2 * site.context.delay, 300)
        #: A pull finds the disk full.
        self.full_disk = Fault()
        #: A launch is accepted, and the instance then ends for want of capacity.
        self.late_stockout = Fault()
        #: Spot limits in vCPUs, by quota code: G and VT, P, and P5 where that has its own. They
        #: are only reported. The faults `quota` and `zero_quota` decide what a launch gets.
        self.spot_limits = {"L-3819A6DF": 768.0, "L-7212CCBC": 768.0, "L-C4BD4855": 768.0}
        self.all: list[Instance] = []
        self._context = site.context
        self._shortages: dict[tuple[str, str], Refusal] = {}
        # By region, whether the last launch that met a limit met one of 0.
        self._has_zero_limit: dict[str, bool] = {}

    def run(self, launch: Launch, create: Callable[[], str] | None = None) -> Instance:
        """`create` enters it wherever else it is kept, and gives its id."""
        with self._context.call("ec2", "run_instances", launch.token, DENIAL, launch.place):
            launch.check()
            if launch.get("DryRun") == "true":
                if create:
                    create()
                raise refused("DryRunOperation", "Request would have succeeded.", 412)
            if earlier := self._with_token(launch):
                return earlier
            self._check_room(launch)
            id = create() if create else f"i-{self._context.serial():017x}"
            self.all.append(Instance(self, launch, id))
            return self.all[-1]

    def describe(self, region: str, about: str) -> list[Instance]:
        """Those that are listed. `about` is what the call asked for, for faults and the log."""
        with self._context.call("ec2", "describe_instances", about, DENIAL, region):
            return [i for i in self.all if i.launch.region == region and i.is_listed]

    def terminate(self, region: str, ids: Sequence[str]) -> list[tuple[Instance, str]]:
        """Each instance, and the state that it was in."""
        names = ",".join(instance.name for instance in self.all if instance.id in ids)
        with self._context.call("ec2", "terminate_instances", names, DENIAL, region):
            found = [(i, i.state) for i in [self._listed(region, id) for id in ids]]
            for instance, state in found:
                if state not in ("shutting-down", "terminated"):
                    lag = self._context.delete_lag("ec2", "terminate_instances", names, region)
                    instance.terminate("Client.UserInitiatedShutdown", lag)
            return found

    def console(self, region: str, id: str) -> str:
        with self._context.call("ec2", "get_console_output", id, DENIAL, region):
            return self._listed(region, id).console()

    def quota(self, region: str, service: str, code: str) -> float:
        """What Service Quotas reports."""
        with self._context.call("service-quotas", "get_service_quota", code, DENIAL, region):
            if service != "ec2" or code not in self.spot_limits:
                raise refused("NoSuchResourceException", "The specified quota does not exist.")
            return 0.0 if self._has_zero_limit.get(region) else self.spot_limits[code]

    def resources(self) -> list[str]:
        """Every instance that is not terminated, and every volume that outlived one."""
        with self._context.changing():
            return [
                f"ec2/{i.launch.region}/{'volumes' if is_gone else 'instances'}/{i.name}"
                for i in self.all
                if not (is_gone := i.state == "terminated") or i.launch.keeps_a_volume
            ]

    def preempt(self, name: str, notice: float = 0.0) -> bool:
        """Interrupt a spot instance, or fail another's host. AWS does not promise any notice."""
        with self._context.changing():
            if instance := self._running(name):
                reason = "Server.InternalError"
                if instance.launch.is_spot:
                    reason = "Server.SpotInstanceTermination"
                    instance.interruption = self._context.now + notice
                self._context.at(self._context.now + notice, lambda: instance.terminate(reason))
        self._context.advance()
        return instance is not None

    def reboot(self, name: str) -> bool:
        with self._context.changing():
            if instance := self._running(name):
                instance.reboot()
            return instance is not None

    def _running(self, name: str) -> Instance | None:
        return next((i for i in self.all if i.name == name and i.state == "running"), None)

    def _listed(self, region: str, id: str) -> Instance:
        for instance in self.all:
            if (instance.launch.region, instance.id) == (region, id) and instance.is_listed:
                return instance
        raise refused("InvalidInstanceID.NotFound", f"The instance ID '{id}' does not exist")

    def _with_token(self, launch: Launch) -> Instance | None:
        """A token holds within a region, or within a zone if the request names one."""
        for earlier in self.all if launch.token else ():
            if (earlier.launch.token, earlier.launch.place) != (launch.token, launch.place):
                continue
            if earlier.launch != launch:
                message = "Arguments on this idempotent request are inconsistent with the first."
                raise refused("IdempotentParameterMismatch", message)
            if earlier.state == "terminated":
                message = "The client token is associated with a terminated instance."
                raise refused("IdempotentInstanceTerminated", message)
            return earlier
        return None

    def _check_room(self, launch: Launch) -> None:
        faults, where = self._context.faults, ("ec2", launch.token, launch.place)
        key, kind = (launch.token, launch.place), launch.get("InstanceType")
        # A shortage outlasts the client's own retries.
        if launch.token and key in self._shortages:
            raise self._shortages[key]
        if faults.stockout.strike(*where):
            message = f"We currently do not have sufficient {kind} capacity."
            self._shortages[key] = refused("InsufficientInstanceCapacity", message, 500)
            raise self._shortages[key]
        for fault, limit in ((faults.zero_quota, 0), (faults.quota, 64)):
            if not fault.strike(*where):
                continue
            if launch.is_spot:
                self._has_zero_limit[launch.region] = limit == 0
                raise refused("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
            raise refused(
                "VcpuLimitExceeded",
                f"You have requested more vCPU capacity than your current vCPU limit of {limit} "
                "allows for the instance bucket that the specified instance type belongs to.",
            )

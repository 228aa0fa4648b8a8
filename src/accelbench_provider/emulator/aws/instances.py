"""EC2 instances over time: their states, client tokens and eventual consistency. No HTTP."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence

from accelbench_provider.emulator.aws.errors import DENIAL, aws_error
from accelbench_provider.emulator.aws.launches import Launch
from accelbench_provider.emulator.core.errors import ApiError, Code
from accelbench_provider.emulator.core.executor import RegistryImage, RunningMachine, VmConfig
from accelbench_provider.emulator.core.faults import Fault
from accelbench_provider.emulator.core.infrastructure import Infrastructure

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
    """One EC2 instance. It is also the `Ec2VmApi` that its own machine calls."""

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
        self._infra = instances.infra
        self._context = context = instances.infra.context
        self._machine: RunningMachine | None = None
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
        """Start terminating the instance. Its machine keeps running for `lag` seconds."""
        if self.state in ("shutting-down", "terminated"):
            return
        self.state, self.reason = "shutting-down", reason
        self._context.after(lag, self._power_off)
        self._context.after(lag + self._context.delay, self._finish_terminating)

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

        # Only set a timer: the caller runs on the machine, and powering off would wait for it.
        with self._context.lock:
            self._context.at(self._context.clock() + after, act)

    def grant(self) -> dict[str, str | int]:
        return self._context.tokens.grant(of_machine=True)

    def check_token(self, token: str) -> None:
        self._context.tokens.check(token)

    def pull(self, reference: str) -> RegistryImage:
        if self._instances.full_disk.fire("ec2", self.name, self.launch.place):
            raise ApiError(Code.OUT_OF_RANGE, "write /usr/lib/libcuda.so: no space left on device")
        return self._infra.pull(reference, self.launch.place)

    def set_attribute(self, namespace: str, key: str, value: str) -> None:
        """Write a console line as the boot script does, for an executor that runs no script."""
        line = f"{namespace}-{key} {base64.b64encode(value.encode()).decode()} end\n"
        self.console = lambda: line

    def sees_device(self) -> bool:
        return not self._context.faults.missing_device.fire("ec2", self.name, self.launch.place)

    def _boot(self) -> None:
        launch = self.launch
        if self.state not in ("pending", "running"):
            return
        late = self._instances.late_stockout
        if self.state == "pending" and late.fire("ec2", self.name, launch.place):
            self.terminate("Server.InsufficientInstanceCapacity")
            return
        self.state, self._boots = "running", self._boots + 1
        worker = VmConfig(
            id=self.id,
            node=self.name,
            index=0,
            project="",
            zone=launch.place,
            service_account=launch.profile,
            attributes=launch.files(),
            environment={
                **self._infra.machine_environment(launch.place, True),
                **self._instances.environment,
            },
            api=self,
            cloud="amazon",
        )
        self._machine = self._infra.executor.boot(worker)

    def _power_off(self) -> None:
        if machine := self._machine:
            self._machine = None
            machine.power_off()

    def _finish_terminating(self) -> None:
        self.state = "terminated"
        self.listed_until = self._context.now + _LISTED_WHEN_TERMINATED


class Instances:
    """Every instance of the account, and the EC2 calls that act on them."""

    def __init__(self, infra: Infrastructure) -> None:
        self.infra = infra
        #: The variables that point a machine at the rest of AWS.
        self.environment: dict[str, str] = {}
        #: The seconds until other calls see a new instance. AWS allows up to five minutes.
        self.lag = min(2 * infra.context.delay, 300)
        #: A pull finds the disk full.
        self.full_disk = Fault()
        #: A launch is accepted, and the instance then ends for lack of capacity.
        self.late_stockout = Fault()
        #: Spot limits in vCPUs, by quota code: G and VT, P, and P5 where that has its own. They
        #: are only reported. The faults `quota` and `zero_quota` decide what a launch gets.
        self.spot_limits = {"L-3819A6DF": 768.0, "L-7212CCBC": 768.0, "L-C4BD4855": 768.0}
        self.all: list[Instance] = []
        self._context = infra.context
        self._shortages: dict[tuple[str, str], ApiError] = {}
        # By region, whether the last spot limit that refused a launch was 0.
        self._has_zero_limit: dict[str, bool] = {}

    def run(self, launch: Launch, create: Callable[[], str] | None = None) -> Instance:
        """Handle RunInstances. `create` registers the instance in moto, and returns its id."""
        with self._context.call("ec2", "run_instances", launch.token, DENIAL, launch.place):
            launch.check()
            if launch.get("DryRun") == "true":
                if create:
                    create()
                raise aws_error("DryRunOperation", "Request would have succeeded.", 412)
            if earlier := self._with_token(launch):
                return earlier
            self._check_capacity(launch)
            id = create() if create else f"i-{self._context.serial():017x}"
            self.all.append(Instance(self, launch, id))
            return self.all[-1]

    def describe(self, region: str, about: str) -> list[Instance]:
        """Return the visible instances. `about` is the call's filter, for faults and the log."""
        with self._context.call("ec2", "describe_instances", about, DENIAL, region):
            return [i for i in self.all if i.launch.region == region and i.is_listed]

    def terminate(self, region: str, ids: Sequence[str]) -> list[tuple[Instance, str]]:
        """Handle TerminateInstances. Return each instance with its previous state."""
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
        """Return the spot limit that Service Quotas reports."""
        with self._context.call("service-quotas", "get_service_quota", code, DENIAL, region):
            if service != "ec2" or code not in self.spot_limits:
                raise aws_error("NoSuchResourceException", "The specified quota does not exist.")
            return 0.0 if self._has_zero_limit.get(region) else self.spot_limits[code]

    def resources(self) -> list[str]:
        """Name every instance that is not terminated, and every volume that outlived one."""
        with self._context.changing():
            return [
                f"ec2/{i.launch.region}/{'volumes' if is_gone else 'instances'}/{i.name}"
                for i in self.all
                if not (is_gone := i.state == "terminated") or i.launch.keeps_a_volume
            ]

    def preempt(self, name: str, notice: float = 0.0) -> bool:
        """Interrupt a spot instance, or fail an on-demand one's host. AWS promises no notice."""
        with self._context.changing():
            if instance := self._running(name):
                reason = "Server.InternalError"
                if instance.launch.is_spot:
                    reason = "Server.SpotInstanceTermination"
                    instance.interruption = self._context.now + notice
                self._context.after(notice, lambda: instance.terminate(reason))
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
        raise aws_error("InvalidInstanceID.NotFound", f"The instance ID '{id}' does not exist")

    def _with_token(self, launch: Launch) -> Instance | None:
        """Find the earlier launch with this client token in the same region, or named zone."""
        for earlier in self.all if launch.token else ():
            if (earlier.launch.token, earlier.launch.place) != (launch.token, launch.place):
                continue
            if earlier.launch != launch:
                message = "Arguments on this idempotent request are inconsistent with the first."
                raise aws_error("IdempotentParameterMismatch", message)
            if earlier.state == "terminated":
                message = "The client token is associated with a terminated instance."
                raise aws_error("IdempotentInstanceTerminated", message)
            return earlier
        return None

    def _check_capacity(self, launch: Launch) -> None:
        faults, where = self._context.faults, ("ec2", launch.token, launch.place)
        key, kind = (launch.token, launch.place), launch.get("InstanceType")
        # A shortage outlasts the client's own retries.
        if launch.token and key in self._shortages:
            raise self._shortages[key]
        if faults.stockout.fire(*where):
            message = f"We currently do not have sufficient {kind} capacity."
            self._shortages[key] = aws_error("InsufficientInstanceCapacity", message, 500)
            raise self._shortages[key]
        for fault, limit in ((faults.zero_quota, 0), (faults.quota, 64)):
            if not fault.fire(*where):
                continue
            if launch.is_spot:
                self._has_zero_limit[launch.region] = limit == 0
                raise aws_error("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
            raise aws_error(
                "VcpuLimitExceeded",
                f"You have requested more vCPU capacity than your current vCPU limit of {limit} "
                "allows for the instance bucket that the specified instance type belongs to.",
            )

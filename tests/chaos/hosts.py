"""An SSH host on the virtual clock: a model of the agent, around the real code of its leases."""

import contextlib
import dataclasses
from dataclasses import dataclass, replace

from accelbench_provider.emulator import ApiError
from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.provisioners.ssh.agent.lease import (
    HOLDING,
    Lease,
    ahead_of,
    attempt_status,
    behind,
)
from accelbench_provider.provisioners.ssh.agent.messages import HostJob, LeaseRequest
from accelbench_provider.runner.supervisor import REPORTED, STOPPED
from tests.chaos.machines import BOOT_TIME, PAUSE
from tests.chaos.timeline import START

# From telling a runner to stop to killing it.
GRACE = 10
# Each command's name in the emulator's log of calls.
METHODS = {
    "start": "create_lease",
    "observe": "get_lease",
    "release": "delete_lease",
    "list": "list_leases",
}


@dataclass(eq=False)
class Folder:
    lease: Lease
    processes: tuple = ()
    runner: object = None

    def enter(self, stage, **changes):
        self.lease = replace(self.lease, stage=stage, **changes)


class Host:
    """`taken_for` is how long another installation has the lease, from the start."""

    def __init__(self, executor, taken_for=0):
        self.folders = {}
        self.taken_until = START + taken_for
        self._executor, self._timeline, self._context = (
            executor,
            executor.timeline,
            executor.cloud.context,
        )
        self._boot = "first"
        ticket = LeaseRequest(
            "accelbench-other", "lab", "other", "", "another run", self.taken_until
        )
        self._other_lease = Lease(replace(ticket, boot=self._boot), "running", has_supervisor=True)

    def call(self, request):
        arguments = dict(request)
        command = arguments.pop("command")
        name = (
            arguments["job"]["lease_request"]["name"]
            if command == "start"
            else arguments.get("name", "")
        )
        try:
            with self._context.gate("ssh", METHODS[command], name, "the login was refused"):
                return getattr(self, f"_{command}")(**arguments) or {}
        except ApiError as refusal:
            cause = "fatal" if refusal.status == 403 else "slow_down"
            raise ProvisionError(cause, refusal.message) from None

    def reboot(self, name):
        if name not in self.folders:
            return False
        self._boot += " again"
        self.taken_until = min(self.taken_until, self._timeline.now)
        for folder in self.folders.values():
            self._kill(folder)
            folder.enter(folder.lease.stage, has_supervisor=False)
        return True

    def preempt(self, name):
        """Nobody takes back a machine that the team owns."""
        return False

    def _start(self, job):
        job = HostJob.parse(job)
        if job.lease_request.name not in self.folders:
            ticket = replace(job.lease_request, boot=self._boot, arrived=self._timeline.now)
            folder = self.folders[ticket.name] = Folder(
                Lease(ticket, "queued", has_supervisor=True)
            )
            folder.processes = (
                self._timeline.spawn("machine", lambda: self._supervise(job, folder)),
            )
            if self._executor.own_deadline:
                left = max(job.deadline - self._timeline.now, 0)
                self._timeline.spawn("machine", lambda: self._at_the_deadline(folder), left)

    def _observe(self, name, owner):
        if folder := self._own(name, owner):
            return attempt_status(folder.lease, self._leases(), self._boot, self._timeline.now)
        return {"phase": "absent"}

    def _release(self, name, owner):
        if folder := self._own(name, owner):
            self._stop(folder, self._context.delete_lag("ssh", METHODS["release"], name))

    def _list(self, owner):
        tickets = (folder.lease.request for folder in self.folders.values())
        return {"leases": [dataclasses.asdict(t) for t in tickets if t.owner == owner]}

    def _own(self, name, owner):
        folder = self.folders.get(name)
        return folder if folder and folder.lease.request.owner == owner else None

    def _leases(self):
        return [self._other_lease, *(folder.lease for folder in self.folders.values())]

    def _supervise(self, job, folder):
        executor, timeline, ticket = self._executor, self._timeline, folder.lease.request
        while ahead := ahead_of(ticket, self._leases(), self._boot, timeline.now):
            executor.seen["a run queued for a host"] += 1
            if timeline.now >= job.queue_deadline:
                return self._fail(job, folder, "no_capacity", f"still queued {behind(ahead)}")
            timeline.sleep(PAUSE)
        self._enter(folder, "booting")
        behaviour = executor.behaviour_of(ticket.name)
        timeline.sleep(BOOT_TIME)
        while behaviour.kind == "never boots" or folder.lease.stage != "booting":
            timeline.wait()
        try:
            executor.cloud.registry.pull(job.requirements.image, "lab")
        except ApiError:
            return self._fail(job, folder, "fatal", "the image could not be pulled")
        self._enter(folder, "running")
        folder.runner = executor.start_runner(ticket.name, job.plan, job.attempt)
        status = folder.runner.run()
        if status not in (0, REPORTED, STOPPED) and folder.lease.stage == "running":
            return self._fail(job, folder, "fatal", f"the runner exited with status {status}")
        return self._stop(folder) if executor.own_deadline else None

    def _fail(self, job, folder, cause, why):
        if job.hold and cause == "fatal":
            self._enter(folder, "held", cause=cause, why=why)
            self._timeline.sleep(job.hold)
        if folder.lease.stage != "leaving":
            self._enter(folder, "failed", cause=cause, why=why)

    def _at_the_deadline(self, folder):
        if folder.lease.has_supervisor and folder in self.folders.values():
            self._executor.seen["a host ended a run at its deadline"] += 1
            self._stop(folder)

    def _stop(self, folder, lag=0):
        if folder.lease.stage == "leaving" and folder.lease.has_supervisor:
            return

        def clean_up():
            self._kill(folder)
            with contextlib.suppress(KeyError):
                del self.folders[folder.lease.request.name]
            self._executor.on_change()

        if folder.lease.stage not in HOLDING:
            clean_up()
            return
        if folder.runner:
            folder.runner.is_signalled = True
            self._timeline.wake(folder.processes[0])
        folder.processes += (self._timeline.spawn("machine", clean_up, GRACE + lag),)
        self._enter(folder, "leaving", has_supervisor=True)

    def _enter(self, folder, stage, **changes):
        folder.enter(stage, **changes)
        self._executor.on_change()

    def _kill(self, folder):
        if folder.runner:
            folder.runner.state = "ended"
        for process in folder.processes:
            if process is not self._timeline.current:
                self._timeline.kill(process)

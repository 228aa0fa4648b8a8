"""An SSH host on the virtual clock: a model of the agent's verbs and keeper, over its own lease."""

import contextlib
import dataclasses
from dataclasses import dataclass, replace

from accelbench_provider.emulator import Refusal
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
# As the log of calls has them.
METHODS = {
    "start": "create_claim",
    "observe": "get_claim",
    "release": "delete_claim",
    "list": "list_claims",
}


@dataclass(eq=False)
class Folder:
    claim: Lease
    processes: tuple = ()
    runner: object = None

    def enter(self, stage, **changes):
        self.claim = replace(self.claim, stage=stage, **changes)


class Host:
    """`taken_for` is how long another installation has the lease, from the start."""

    def __init__(self, floor, taken_for=0):
        self.folders = {}
        self.taken_until = START + taken_for
        self._floor, self._timeline, self._context = floor, floor.timeline, floor.world.context
        self._boot = "first"
        ticket = LeaseRequest(
            "accelbench-other", "lab", "other", "", "another run", self.taken_until
        )
        self._tenant = Lease(replace(ticket, boot=self._boot), "running", is_kept=True)

    def ask(self, request):
        arguments = dict(request)
        verb = arguments.pop("verb")
        name = arguments["job"]["ticket"]["name"] if verb == "start" else arguments.get("name", "")
        try:
            with self._context.gate("ssh", METHODS[verb], name, "the login was refused"):
                return getattr(self, f"_{verb}")(**arguments) or {}
        except Refusal as refusal:
            cause = "fatal" if refusal.status == 403 else "slow_down"
            raise ProvisionError(cause, refusal.message) from None

    def reboot(self, name):
        if name not in self.folders:
            return False
        self._boot += " again"
        self.taken_until = min(self.taken_until, self._timeline.now)
        for folder in self.folders.values():
            self._kill(folder)
            folder.enter(folder.claim.stage, is_kept=False)
        return True

    def preempt(self, name):
        """Nobody takes back a machine that the team owns."""
        return False

    def _start(self, job):
        job = HostJob.parse(job)
        if job.ticket.name not in self.folders:
            ticket = replace(job.ticket, boot=self._boot, arrived=self._timeline.now)
            folder = self.folders[ticket.name] = Folder(Lease(ticket, "queued", is_kept=True))
            folder.processes = (self._timeline.spawn("machine", lambda: self._keep(job, folder)),)
            if self._floor.own_end:
                left = max(job.deadline - self._timeline.now, 0)
                self._timeline.spawn("machine", lambda: self._at_the_deadline(folder), left)

    def _observe(self, name, owner):
        if folder := self._own(name, owner):
            return attempt_status(folder.claim, self._claims(), self._boot, self._timeline.now)
        return {"phase": "absent"}

    def _release(self, name, owner):
        if folder := self._own(name, owner):
            self._stop(folder, self._context.delete_lag("ssh", METHODS["release"], name))

    def _list(self, owner):
        tickets = (folder.claim.ticket for folder in self.folders.values())
        return {"tickets": [dataclasses.asdict(t) for t in tickets if t.owner == owner]}

    def _own(self, name, owner):
        folder = self.folders.get(name)
        return folder if folder and folder.claim.ticket.owner == owner else None

    def _claims(self):
        return [self._tenant, *(folder.claim for folder in self.folders.values())]

    def _keep(self, job, folder):
        floor, timeline, ticket = self._floor, self._timeline, folder.claim.ticket
        while ahead := ahead_of(ticket, self._claims(), self._boot, timeline.now):
            floor.seen["a run queued for a host"] += 1
            if timeline.now >= job.queue_deadline:
                return self._fail(job, folder, "no_capacity", f"still queued {behind(ahead)}")
            timeline.sleep(PAUSE)
        self._enter(folder, "booting")
        fate = floor.fate_of(ticket.name)
        timeline.sleep(BOOT_TIME)
        while fate.kind == "never boots" or folder.claim.stage != "booting":
            timeline.wait()
        try:
            floor.world.registry.pull(job.needs.image, "lab")
        except Refusal:
            return self._fail(job, folder, "fatal", "the image could not be pulled")
        self._enter(folder, "running")
        folder.runner = floor.start_runner(ticket.name, job.plan, job.attempt)
        status = folder.runner.run()
        if status not in (0, REPORTED, STOPPED) and folder.claim.stage == "running":
            return self._fail(job, folder, "fatal", f"the runner exited with status {status}")
        return self._stop(folder) if floor.own_end else None

    def _fail(self, job, folder, cause, why):
        if job.hold and cause == "fatal":
            self._enter(folder, "held", cause=cause, why=why)
            self._timeline.sleep(job.hold)
        if folder.claim.stage != "leaving":
            self._enter(folder, "failed", cause=cause, why=why)

    def _at_the_deadline(self, folder):
        if folder.claim.is_kept and folder in self.folders.values():
            self._floor.seen["a host ended a run at its deadline"] += 1
            self._stop(folder)

    def _stop(self, folder, lag=0):
        if folder.claim.stage == "leaving" and folder.claim.is_kept:
            return

        def sweep():
            self._kill(folder)
            with contextlib.suppress(KeyError):
                del self.folders[folder.claim.ticket.name]
            self._floor.on_change()

        if folder.claim.stage not in HOLDING:
            sweep()
            return
        if folder.runner:
            folder.runner.is_signalled = True
            self._timeline.wake(folder.processes[0])
        folder.processes += (self._timeline.spawn("machine", sweep, GRACE + lag),)
        self._enter(folder, "leaving", is_kept=True)

    def _enter(self, folder, stage, **changes):
        folder.enter(stage, **changes)
        self._floor.on_change()

    def _kill(self, folder):
        if folder.runner:
            folder.runner.state = "ended"
        for process in folder.processes:
            if process is not self._timeline.current:
                self._timeline.kill(process)

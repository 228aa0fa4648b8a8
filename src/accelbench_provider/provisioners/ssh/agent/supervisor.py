"""The detached process that sees one attempt through: queue, prepare, run, and leave nothing."""

from __future__ import annotations

import contextlib
import time
import traceback
from typing import Any

from . import containers, environments, preflight
from .folders import Folder, boot_id, claims, gate, remove_tree, work_of
from .lease import HOLDING, ahead_of, behind
from .messages import VENV, HostError, HostJob, HostRequirements, LeaseRequest
from .processes import AttemptStopped, Deadline, end_members

QUEUE_POLL = 2.0
# The runner's exit statuses when the store already says how it ended, and that of a kill.
_SAID = (0, 3, 143)
_KILLED = 137


def check_runtime(needs: HostRequirements) -> dict[str, Any]:
    return (environments.check if needs.runtime == VENV else containers.check)(needs)


def keep(job: HostJob, folder: Folder) -> None:
    shift = Deadline(job.deadline, work_of(job.ticket) / "console.log")
    try:
        with contextlib.suppress(AttemptStopped):
            trouble = _attempt(job, folder, shift)
            if trouble:
                _fail(job, folder, shift, trouble)
    finally:
        sweep(job.ticket, folder)


def sweep(ticket: LeaseRequest, folder: Folder) -> None:
    """The ticket goes last, so that what could not be removed is not forgotten."""
    if folder.stage() not in HOLDING:
        folder.remove()
        return
    folder.enter("leaving")
    if _clear(ticket, folder):
        folder.remove()


def _attempt(job: HostJob, folder: Folder, shift: Deadline) -> HostError | None:
    try:
        _await_turn(job, folder, shift)
        _measure(job, folder, shift)
    except AttemptStopped:
        raise
    except HostError as trouble:
        return trouble
    except OSError as error:
        return HostError(f"the run could not be set up: {error}. Check the host's disk.")
    except Exception:
        return HostError(f"the keeper failed:\n{traceback.format_exc()[-2000:]}")
    return None


def _await_turn(job: HostJob, folder: Folder, shift: Deadline) -> None:
    while True:
        with gate():
            ahead = ahead_of(job.ticket, claims(), boot_id(), time.time())
            if ahead is None:
                folder.enter("booting")
                return
        if time.time() >= job.queue_deadline:
            raise HostError(f"still queued {behind(ahead)}", "no_capacity")
        shift.sleep(QUEUE_POLL)


def _measure(job: HostJob, folder: Folder, shift: Deadline) -> None:
    needs = job.needs
    # Again, since hours may have passed in the queue.
    check_runtime(needs)
    gpus = preflight.choose_gpus(needs)
    work_of(job.ticket).mkdir(mode=0o700)
    prepare = environments.prepare if needs.runtime == VENV else containers.prepare
    command, variables = prepare(job, folder, shift, gpus)
    folder.enter("running")
    status = shift.run([*command, job.plan, "--attempt", str(job.attempt)], variables)
    if status == _KILLED:
        raise shift.failure(
            "the runner was killed on the host, perhaps for want of memory.", "lost"
        )
    if status == containers.ENGINE_FAILED and needs.runtime != VENV:
        toolkit = " A GPU takes the NVIDIA Container Toolkit." * bool(gpus)
        raise shift.failure(f"{needs.runtime} could not run the container.{toolkit}")
    if status not in _SAID:
        # On a full disk, the log cannot say so.
        preflight.check_folders(needs)
        raise shift.failure(
            f"the runner exited with status {status}. Check that the host's user may write to "
            f"{needs.results}."
        )


def _fail(job: HostJob, folder: Folder, shift: Deadline, trouble: HostError) -> None:
    """Free the host, and keep the reason until Airflow has read it or the time is up."""
    folder.explain(trouble)
    if folder.stage() in HOLDING:
        if job.hold and trouble.cause == "fatal":
            folder.enter("held")
            shift.sleep(job.hold)
        if not _clear(job.ticket, folder):
            return
    folder.enter("failed")
    shift.sleep(float("inf"))


def _clear(ticket: LeaseRequest, folder: Folder) -> bool:
    try:
        if ticket.runtime == VENV:
            end_members(folder.path)
        else:
            containers.clear(ticket.runtime, folder)
        remove_tree(work_of(ticket))
    except OSError as error:
        folder.explain(HostError(f"the host could not be cleaned: {error}. Mend that there."))
        return False
    return True

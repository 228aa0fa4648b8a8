"""The detached process that queues one attempt, prepares it, runs it and cleans up after it."""

from __future__ import annotations

import contextlib
import time
import traceback
from typing import Any

from . import containers, environments, preflight
from .folders import LeaseFolder, boot_id, queue_lock, read_leases, remove_tree, work_folder
from .lease import HOLDING, ahead_of, behind
from .messages import VENV, HostError, HostJob, HostRequirements, LeaseRequest
from .processes import AttemptStopped, Deadline, kill_attempt_processes

QUEUE_POLL = 2.0
# The exit statuses with which the runner has already written its ending to the store.
_REPORTED = (0, 3, 143)
_KILLED = 137


def check_runtime(requirements: HostRequirements) -> dict[str, Any]:
    return (environments.check if requirements.runtime == VENV else containers.check)(requirements)


def supervise(job: HostJob, folder: LeaseFolder) -> None:
    deadline = Deadline(job.deadline, work_folder(job.lease_request) / "console.log")
    try:
        with contextlib.suppress(AttemptStopped):
            error = _run_attempt(job, folder, deadline)
            if error:
                _fail(job, folder, deadline, error)
    finally:
        clean_up(job.lease_request, folder)


def clean_up(request: LeaseRequest, folder: LeaseFolder) -> None:
    """Remove what an attempt left. Its lease goes last, so that a failed cleanup is retried."""
    if folder.stage() not in HOLDING:
        folder.remove()
        return
    folder.set_stage("leaving")
    if _remove_leftovers(request, folder):
        folder.remove()


def _run_attempt(job: HostJob, folder: LeaseFolder, deadline: Deadline) -> HostError | None:
    """Wait for the lease and run the runner. Return the error that stopped it, if any."""
    try:
        _wait_for_lease(job, folder, deadline)
        _measure(job, folder, deadline)
    except AttemptStopped:
        raise
    except HostError as error:
        return error
    except OSError as error:
        return HostError(f"the run could not be set up: {error}. Check the host's disk.")
    except Exception:
        return HostError(f"the supervisor failed:\n{traceback.format_exc()[-2000:]}")
    return None


def _wait_for_lease(job: HostJob, folder: LeaseFolder, deadline: Deadline) -> None:
    while True:
        with queue_lock():
            ahead = ahead_of(job.lease_request, read_leases(), boot_id(), time.time())
            if ahead is None:
                folder.set_stage("booting")
                return
        if time.time() >= job.queue_deadline:
            raise HostError(f"still queued {behind(ahead)}", "no_capacity")
        deadline.sleep(QUEUE_POLL)


def _measure(job: HostJob, folder: LeaseFolder, deadline: Deadline) -> None:
    requirements = job.requirements
    # Check again, since hours may have passed in the queue.
    check_runtime(requirements)
    gpus = preflight.choose_gpus(requirements)
    work_folder(job.lease_request).mkdir(mode=0o700)
    prepare = environments.prepare if requirements.runtime == VENV else containers.prepare
    command, variables = prepare(job, folder, deadline, gpus)
    folder.set_stage("running")
    status = deadline.run([*command, job.plan, "--attempt", str(job.attempt)], variables)
    if status == _KILLED:
        raise deadline.failure(
            "the runner was killed on the host, perhaps for lack of memory.", "lost"
        )
    if status == containers.ENGINE_FAILED and requirements.runtime != VENV:
        toolkit = " A GPU needs the NVIDIA Container Toolkit." if gpus else ""
        raise deadline.failure(f"{requirements.runtime} could not run the container.{toolkit}")
    if status not in _REPORTED:
        # On a full disk, the log cannot say so.
        preflight.check_folders(requirements)
        raise deadline.failure(
            f"the runner exited with status {status}. Check that the host's user may write to "
            f"{requirements.results}."
        )


def _fail(job: HostJob, folder: LeaseFolder, deadline: Deadline, error: HostError) -> None:
    """Free the host after any hold, and keep the error until the release or the deadline."""
    folder.record_error(error)
    if folder.stage() in HOLDING:
        if job.hold and error.cause == "fatal":
            folder.set_stage("held")
            deadline.sleep(job.hold)
        if not _remove_leftovers(job.lease_request, folder):
            return
    folder.set_stage("failed")
    deadline.sleep(float("inf"))


def _remove_leftovers(request: LeaseRequest, folder: LeaseFolder) -> bool:
    """Remove the attempt's processes, container and files. Return whether all are gone."""
    try:
        if request.runtime == VENV:
            kill_attempt_processes(folder.path)
        else:
            containers.clear(request.runtime, folder)
        remove_tree(work_folder(request))
    except OSError as error:
        folder.record_error(HostError(f"the host could not be cleaned: {error}. Fix that there."))
        return False
    return True

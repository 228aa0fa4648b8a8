"""Doing a job in this process, or in one process for each chip."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import signal
import tempfile
import threading
import traceback
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.runner.messages import ExperimentJob, Report
from accelbench_provider.runner.workloads.models.errors import Unsupported, report_of
from accelbench_provider.runner.workloads.models.experiment import measure
from accelbench_provider.runner.workloads.models.process_group import ProcessGroup, SingleProcess
from accelbench_provider.runner.workloads.models.profiling import profile

# How long a rank's error waits for news that another rank's death caused it.
_GRACE = 0.2


def reports_of(job: ExperimentJob, experiment: Experiment, may_fork: bool) -> Iterator[Report]:
    """Each report replaces the one before."""
    if job.ranks == 1:
        return _do(job, experiment, SingleProcess())
    if experiment.mode != "train":
        raise Unsupported("data_parallel is for training. Measure eval without it.")
    if experiment.uses_xla(job.device):
        return _do(job, experiment, _mesh(job, experiment))
    return _lead(job, experiment, may_fork)


def _mesh(job: ExperimentJob, experiment: Experiment) -> SingleProcess:
    if experiment.backend == "eager":
        raise Unsupported("data_parallel on a TPU needs a whole step to split. Use xla or openxla.")
    from accelbench_provider.runner.workloads.models.spmd import Mesh

    return Mesh(job.device, job.ranks)


def _do(job: ExperimentJob, experiment: Experiment, team: SingleProcess) -> Iterator[Report]:
    if job.profile_into is None:
        yield from measure(job.device, experiment, team)
    else:
        yield profile(job.device, experiment, team, Path(job.profile_into))


def _lead(job: ExperimentJob, experiment: Experiment, may_fork: bool) -> Iterator[Report]:
    """This process computes nothing, so it can be forked, and outlives any rank's crash."""
    context = (
        multiprocessing.get_context("fork") if may_fork else multiprocessing.get_context("spawn")
    )
    ranks: dict[Connection, BaseProcess] = {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            for rank in range(job.ranks):
                ours, theirs = context.Pipe(duplex=False)
                arguments = (job, experiment, rank, Path(folder, "meeting"), theirs)
                process = context.Process(target=_be_rank, args=arguments, name=f"rank {rank}")
                process.start()
                theirs.close()
                ranks[ours] = process
            yield from _follow(ranks)
        finally:
            for started in ranks.values():
                started.kill()
                started.join()


def _follow(ranks: dict[Connection, BaseProcess]) -> Iterator[Report]:
    """Rank 0's reports, until it has finished or any rank has failed."""
    while True:
        pipe = next(iter(filter(Connection.poll, ranks)), None)
        if pipe is None:
            wait(list(ranks))
            continue
        try:
            report: Report | None = pipe.recv()
        except (EOFError, OSError):
            report = _death(ranks[pipe])
        if report is None:
            return
        if report.status == "ok":
            yield report
            continue
        dead = wait([process.sentinel for process in ranks.values()], _GRACE)
        if culprits := [process for process in ranks.values() if process.sentinel in dead]:
            report = _death(culprits[0])
        elif report.status != "skipped":
            report = replace(report, error=f"{ranks[pipe].name}: {report.error}")
        yield report
        return


def _death(process: BaseProcess) -> Report:
    process.join()
    code = process.exitcode or 0
    if code == -signal.SIGKILL:
        return Report("oom", f"{process.name} got SIGKILL, as a process does when memory runs out")
    how = f"crashed: {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
    return Report("failed", f"{process.name} {how}")


def _be_rank(
    job: ExperimentJob, experiment: Experiment, rank: int, meeting: Path, pipe: Connection
) -> None:
    faulthandler.enable()
    following = threading.Thread(target=_die_with_leader)
    following.start()
    try:
        for report in _do(job, experiment, ProcessGroup(job.device, rank, job.ranks, meeting)):
            if rank == 0:
                pipe.send(report)
        if rank == 0:
            pipe.send(None)
    except BaseException as error:
        traceback.print_exc()
        pipe.send(report_of(error))
    # Leaving would break the others' connections, and their errors would hide the cause.
    following.join()


def _die_with_leader() -> None:
    if leader := multiprocessing.parent_process():
        leader.join()
    os._exit(1)

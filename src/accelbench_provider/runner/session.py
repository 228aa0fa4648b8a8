"""The supervisor: runs what is left of a plan, and records each experiment as it ends."""

from __future__ import annotations

import contextlib
import itertools
import time
import traceback
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import AccelbenchError, FormatError
from accelbench_provider.runner.bench import Bench
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.isolation import Stopped
from accelbench_provider.runner.messages import Report
from accelbench_provider.runner.output import tail
from accelbench_provider.runner.recording import records_of
from accelbench_provider.runner.roster import draw_up
from accelbench_provider.wire.layout import settled, winners
from accelbench_provider.wire.plan import Experiment, why_unsupported
from accelbench_provider.wire.records import FAILURES, HEADLINE, OUT_OF_TIME, Outcome

# Exit statuses that boot scripts and provisioners know.
REPORTED = 3
STOPPED = 143


def run_session(channel: Channel, scratch: Path) -> int:
    """0 if the work is done, however the experiments went."""
    channel.mark("started")
    try:
        if not channel.plan.is_resolved:
            channel.resolve(draw_up(channel.plan))
        _Session(channel, scratch).run()
    except Stopped:
        # No marker: a machine that is being preempted should count as lost, and be replaced.
        channel.log("Stopped before the end.")
        return STOPPED
    except Exception as error:
        expected = isinstance(error, AccelbenchError)
        channel.log(str(error) if expected else traceback.format_exc())
        channel.mark("failed", str(error) if expected else f"the runner failed: {error!r}")
        return REPORTED
    channel.mark("done")
    return 0


class _Session:
    def __init__(self, channel: Channel, scratch: Path) -> None:
        self._channel = channel
        self._plan = channel.plan
        self._scratch = scratch
        self._spent: dict[int, float] = defaultdict(float)

    def run(self) -> None:
        def environment(experiment: Experiment) -> object:
            xla = experiment.uses_xla(self._channel.device)
            return experiment.workload, experiment.variant.env, xla

        for _, neighbours in itertools.groupby(self._unfinished(), environment):
            experiments = list(neighbours)
            with contextlib.closing(Bench(self._channel, self._scratch, experiments)) as bench:
                for experiment in experiments:
                    self._measure(bench, experiment)

    def _unfinished(self) -> list[Experiment]:
        files, round = self._channel.files, self._channel.attempt.round
        names = files.outcomes()
        # The hosts of a slice take every nth experiment each.
        experiments = self._plan.experiments()[
            self._channel.worker :: self._channel.attempt.workers
        ]
        keys = {experiment.key for experiment in experiments}
        for name in winners(names).values():
            # A replacement machine gets what is left of the time limit.
            if name.round == round and name.key in keys:
                with contextlib.suppress(FormatError):
                    outcome = files.require(name.path, Outcome)
                    self._spent[outcome.workload] += outcome.duration
        finished = settled(names, round)
        left = [experiment for experiment in experiments if experiment.key not in finished]
        self._channel.progress = (len(experiments) - len(left), len(experiments))
        if len(left) < len(experiments):
            self._channel.log(f"Resuming: {len(left)} of {len(experiments)} experiments are left.")
        return left

    def _measure(self, bench: Bench, experiment: Experiment) -> None:
        channel = self._channel
        if channel.stopping.is_set():
            raise Stopped
        began = time.monotonic()
        report, output = self._report(bench, experiment)
        duration = time.monotonic() - began
        self._spent[experiment.workload] += duration
        records = records_of(self._plan, channel.attempt, bench, experiment, report, output)
        channel.record(experiment.key, Outcome(experiment.workload, duration, records), output)

        finished, total = channel.progress = (channel.progress[0] + 1, channel.progress[1])
        if report.status == "ok":
            result = f"{report.metrics[HEADLINE] * 1000:,.3f} ms a step"
        else:
            result = f"{report.status}: {report.error}"
        channel.log(f"{finished} of {total}: {experiment.name}: {result}")
        if report.status in FAILURES and output:
            channel.log("\n".join(f"    {line}" for line in tail(output, 12).splitlines()))

    def _report(self, bench: Bench, experiment: Experiment) -> tuple[Report, str]:
        workload = self._plan.workloads[experiment.workload]
        if reason := why_unsupported(self._plan.device, experiment.backend, workload.release):
            return Report("skipped", reason), ""
        left = min(
            workload.timeout - self._spent[experiment.workload],
            self._channel.attempt.stop_by - time.time(),
        )
        out_of_time = {OUT_OF_TIME: "the workload's timeout was used up"}
        if left <= 0:
            error = f"{out_of_time[OUT_OF_TIME]} before its turn"
            return Report("timeout", error, details=out_of_time), ""
        report, output = bench.run(experiment, min(left, workload.experiment_timeout))
        if report.status == "timeout" and left < workload.experiment_timeout:
            error = f"{out_of_time[OUT_OF_TIME]} while it ran"
            report = replace(report, error=error, details=out_of_time)
        return report, output

"""A bench: one environment, checked once, in which experiments then run one after another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import Lane
from accelbench_provider.runner.environment import environment_hash, experiment_environment
from accelbench_provider.runner.isolation import IMPORT_TIMEOUT, Launcher
from accelbench_provider.runner.messages import Job, Libraries, Report
from accelbench_provider.runner.output import tail
from accelbench_provider.wire.plan import Experiment, is_release

# A forked probe that takes longer than this is taken to have hung because of the fork.
FORKED_PROBE_TIMEOUT = 120.0


class WrongMachine(AccelbenchError):
    """Nothing measured here would be what the plan says it is."""


class Bench:
    def __init__(
        self, channel: Channel, scratch: Path, experiments: Sequence[Experiment], lane: Lane
    ) -> None:
        self.lane = lane
        first, plan = experiments[0], channel.plan
        self._channel = channel
        self._workload = plan.workloads[first.workload]
        self.device = channel.device
        xla = first.uses_xla(self.device)
        compiler = any(e.backend in ("inductor", "openxla") for e in experiments)
        models = tuple({e.model.name: e.model for e in experiments}.values())
        self._job = Job(self.device, Libraries(xla, compiler, models))
        variables = experiment_environment(
            self.device, xla, first.variant.env, scratch, first.method.seed, lane
        )
        if self.device != plan.device:
            # Emulated machines share this one's cores, and idle OpenMP threads spin.
            variables.setdefault("OMP_NUM_THREADS", "1")
        self._launcher = Launcher(self._workload.isolation, variables, scratch, channel.stopping)
        self._probe: tuple[Report, str] | None = None
        self.environment_hash = environment_hash(first.variant.env)

    @property
    def isolation(self) -> str:
        return self._launcher.isolation

    def prepare(self) -> tuple[Report, str]:
        """Import the libraries and check the device, the first time that this is called."""
        if self._probe is None:
            self._probe = self._run_probe()
            self._check(self._probe[0])
        return self._probe

    def run(self, experiment: Experiment, timeout: float) -> tuple[Report, str]:
        probe, output = self.prepare()
        if probe.status != "ok":
            return probe, output
        libraries = replace(self._job.libraries, models=(experiment.model,))
        report, output = self._launcher.run(Job(self._job.device, libraries, experiment), timeout)
        return replace(report, machine=probe.machine), output

    def close(self) -> None:
        self._launcher.close()

    def _run_probe(self) -> tuple[Report, str]:
        if self._launcher.isolation == "fork":
            report, output = self._launcher.run(self._job, FORKED_PROBE_TIMEOUT)
            if report.status in ("ok", "skipped"):
                return report, output
            if not report.wrong_device:
                self._channel.log(f"A forked process failed ({report.error}). Using fresh ones.")
            self._launcher.close()
            self._launcher.isolation = "fresh"
        report, output = self._launcher.run(self._job, IMPORT_TIMEOUT)
        if report.status not in ("ok", "skipped") and not report.wrong_device:
            self._channel.log(tail(output, 15))
        return report, output

    def _check(self, probe: Report) -> None:
        if probe.wrong_device:
            raise WrongMachine(str(probe.error))
        release, found = self._workload.release, probe.machine.versions.get("torch")
        # The emulator has one torch, whatever the image would have had.
        if release and found and not self._channel.plan.emulated and not is_release(found, release):
            raise WrongMachine(
                f"release {release} was asked for, and the machine has torch {found}"
            )
        if probe.status == "ok" and not self.lane.number:
            library = "torch_xla" if self._job.libraries.xla else "torch"
            version = probe.machine.versions.get(library)
            self._channel.log(f"Measuring on {probe.machine.device_name} with {library} {version}")

"""A bench: one environment, checked once, in which experiments then run one after another."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.protocol.plan import Experiment, Plan, WorkloadPlan, is_release
from accelbench_provider.protocol.programs import fill
from accelbench_provider.runner.artifacts import with_artifacts
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import Lane
from accelbench_provider.runner.environment import environment_hash, experiment_environment
from accelbench_provider.runner.isolation import IMPORT_TIMEOUT, Launcher
from accelbench_provider.runner.messages import ExperimentJob, Libraries, MachineInfo, Report
from accelbench_provider.runner.multi_host import Hosts
from accelbench_provider.runner.output import tail
from accelbench_provider.runner.trial import Trial
from accelbench_provider.runner.workspace import PreparedWorkspace

# A forked probe that takes longer than this is taken to have hung because of the fork.
FORKED_PROBE_TIMEOUT = 120.0
MAX_OPERATORS = 5


class WrongMachine(AccelbenchError):
    """Nothing measured here would be what the plan says it is."""


def check_release(plan: Plan, workload: WorkloadPlan, machine: MachineInfo) -> None:
    release, found = workload.release, machine.versions.get("torch")
    # The emulator has one torch, whatever the image would have had.
    if release and found and not plan.emulated and not is_release(found, release):
        raise WrongMachine(f"release {release} was asked for, and the machine has torch {found}")


class ModelExecutor:
    def __init__(
        self,
        channel: Channel,
        scratch: Path,
        experiments: Sequence[Experiment],
        lane: Lane,
        site: PreparedWorkspace,
    ) -> None:
        self.lane = lane
        self.site = site
        self._scratch = scratch
        first, plan = experiments[0], channel.plan
        self._channel = channel
        self._workload = plan.workloads[first.workload]
        self.device = channel.device_of(first)
        xla = first.uses_xla(self.device)
        compiler = any(e.backend in ("inductor", "openxla") for e in experiments)
        models = tuple({e.model.name: e.model for e in experiments}.values())
        self._job = ExperimentJob(self.device, Libraries(xla, compiler, models))
        declared = {key: fill(text, site.folders) for key, text in first.variant.env.items()}
        variables = experiment_environment(
            self.device, xla, site.variables | declared, scratch, first.method.seed, lane
        )
        if site.revision:
            searched = [str(site.workdir), variables.get("ACCELBENCH_MODEL_PATH", "")]
            variables["ACCELBENCH_MODEL_PATH"] = os.pathsep.join(searched)
        if channel.device != plan.device:
            # Emulated machines share this one's cores, and idle OpenMP threads spin.
            variables.setdefault("OMP_NUM_THREADS", "1")
        self._launcher = Launcher(
            self._workload.isolation,
            variables,
            scratch,
            channel.stopping,
            channel.mask,
            site.python,
        )
        self._probe: tuple[Report, str] | None = None
        self.environment_hash = environment_hash(first.variant.env, site.packages)

    @property
    def isolation(self) -> str:
        return self._launcher.isolation

    def prepare(self) -> tuple[Report, str]:
        """Import the libraries and check the device, the first time that this is called."""
        if self._probe is None:
            self._probe = self._run_probe()
            self._check(self._probe[0])
        return self._probe

    def run(self, experiment: Experiment, timeout: float, hosts: Hosts) -> Trial:
        probe, output = self.prepare()
        if probe.status != "ok":
            return Trial(probe, output)
        if checkout := experiment.model.checkout:
            model = replace(experiment.model, checkout=fill(checkout, self.site.folders))
            experiment = replace(experiment, model=model)
        libraries = replace(self._job.libraries, models=(experiment.model,))
        job = ExperimentJob(self._job.device, libraries, experiment, ranks=self.lane.chips)
        report, output = self._launcher.run(job, timeout)
        trial = Trial(replace(report, machine=probe.machine), output)
        if self._workload.profile and report.status == "ok" and experiment.process == 0:
            left = self._channel.attempt.stop_by - time.time()
            return self._with_profile(trial, job, experiment.key, min(timeout, left))
        return trial

    def _with_profile(self, trial: Trial, job: ExperimentJob, key: str, timeout: float) -> Trial:
        """In a second process. Whatever becomes of that, the timings stand."""
        folder = self._scratch / "profile"
        shutil.rmtree(folder, ignore_errors=True)
        report, output = self._launcher.run(replace(job, profile_into=str(folder)), timeout)
        if report.status != "ok":
            trial = replace(trial, output=f"{trial.output}== profiling\n{output}")
            return trial.noting(not_profiled=str(report.error))
        written = {path.name: path for path in sorted(folder.iterdir())}
        slowest = [f"{o.name} {o.seconds * 1000:.3g} ms" for o in report.operators[:MAX_OPERATORS]]
        notes = {"slowest_operators": ", ".join(slowest)} if slowest else {}
        return with_artifacts(self._channel, trial.noting(**report.details, **notes), key, written)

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
        check_release(self._channel.plan, self._workload, probe.machine)
        if probe.status == "ok" and not self.lane.number:
            library = "torch_xla" if self._job.libraries.xla else "torch"
            version = probe.machine.versions.get(library)
            self._channel.log(f"Measuring on {probe.machine.device_name} with {library} {version}")

"""A bench for programs. Each run has a new process, empty caches and a folder of its own."""

from __future__ import annotations

import contextlib
import functools
import itertools
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.formats import Measurement
from accelbench_provider.formats.directions import Directions
from accelbench_provider.formats.statuses import NO_VALUE
from accelbench_provider.protocol.masking import Mask
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.protocol.programs import COMMAND, PYTEST, USERBENCHMARK, Program, fill
from accelbench_provider.protocol.records import WALL_TIME
from accelbench_provider.runner.artifacts import with_artifacts
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import Lane
from accelbench_provider.runner.environment import CACHES, environment_hash, program_environment
from accelbench_provider.runner.messages import Report
from accelbench_provider.runner.multi_host import Hosts
from accelbench_provider.runner.trial import Trial
from accelbench_provider.runner.workloads.models.executor import check_release
from accelbench_provider.runner.workloads.programs import device, suites, userbenchmarks
from accelbench_provider.runner.workloads.programs.files import Watched, measurements_in
from accelbench_provider.runner.workloads.programs.patterns import Listener
from accelbench_provider.runner.workloads.programs.process import Exit, ProgramCall, run_program
from accelbench_provider.runner.workspace import PreparedWorkspace

# Of a wall time, the share that may go on reading output before the record says so.
MAX_HELD_UP = 0.02


class ProgramExecutor:
    isolation = "fresh"

    def __init__(
        self,
        channel: Channel,
        scratch: Path,
        first: Experiment,
        lane: Lane,
        site: PreparedWorkspace,
        time_left: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """`time_left` gives the seconds that remain of the workload's timeout."""
        self._time_left = time_left
        self.lane = lane
        self.site = site
        self.device = channel.device_of(first)
        self.environment_hash = environment_hash(first.variant.env, site.packages)
        self._channel = channel
        self._scratch = scratch
        self._workload = channel.plan.workloads[first.workload]
        self._program = self._workload.program or Program(())

    def close(self) -> None:
        """No process outlives its experiment."""

    def list_suite(self, experiment: Experiment, timeout: float) -> list[str]:
        """The files that hold benchmarks."""
        hosts = Hosts()
        call, values = self._prepare(experiment, hosts)
        return self._suite(call, values, hosts).list_files(timeout)

    def _suite(self, call: ProgramCall, values: dict[str, object], hosts: Hosts) -> suites.Suite:
        run = functools.partial(run_program, self._channel, is_futile=hosts.has_lost_one)
        own = self._scratch / "own"
        return suites.Suite(self._program, call, values, own, self._channel.mask, run)

    def run(self, experiment: Experiment, timeout: float, hosts: Hosts) -> Trial:
        call, values = self._prepare(experiment, hosts)
        machine = device.describe(self.device, call.variables, self.site.packages)
        check_release(self._channel.plan, self._workload, machine)
        with contextlib.ExitStack() as held:
            item = str(experiment.model.recipe.get("item"))
            trial = None
            if self._workload.kind == USERBENCHMARK:
                # Two processes of one userbenchmark would write into one folder.
                held.enter_context(self.site.lock(item))
                began = time.monotonic()
                trial = self._install(item, call, timeout)
                timeout -= time.monotonic() - began
            trial = trial or self._run(experiment, item, call, values, timeout, hosts)
        return replace(trial, report=replace(trial.report, machine=machine))

    def _prepare(
        self, experiment: Experiment, hosts: Hosts
    ) -> tuple[ProgramCall, dict[str, object]]:
        for name in (CACHES, "output", "own"):
            shutil.rmtree(self._scratch / name, ignore_errors=True)
            (self._scratch / name).mkdir(parents=True, exist_ok=True)
        ours: dict[str, object] = {
            **self.site.folders,
            "output": self._scratch / "output",
            "device": self.device,
            "chips": self.lane.chips,
            "rank": hosts.rank,
            "world_size": hosts.count,
            "coordinator": f"{hosts.address}:{hosts.port}",
        }
        values = experiment.model.recipe["params"] | ours
        variables = {f"ACCELBENCH_{key.upper()}": str(value) for key, value in ours.items()}
        variables |= hosts.variables if experiment.data_parallel else {}
        variables |= {key: fill(text, values) for key, text in experiment.variant.env.items()}
        variables = program_environment(
            self.device, variables | self.site.secrets, self._scratch, self.lane, self.site.python
        )
        arguments = [fill(word, values) for word in self._program.command]
        return ProgramCall(arguments, self.site.workdir, variables), values

    def _install(self, name: str, call: ProgramCall, timeout: float) -> Trial | None:
        """Runs a userbenchmark's own installer, once. Gives the reason that it cannot run."""
        try:
            userbenchmarks.check(name, call.folder)
        except SpecError as error:
            return Trial(Report("failed", str(error)))
        folder = call.folder / userbenchmarks.folder_of(name)
        if name in self.site.installed or not (folder / "install.py").is_file():
            return None
        installer = ProgramCall([*call.arguments, "install.py"], folder, call.variables)
        ended = run_program(self._channel, installer, timeout)
        if (report := ended.report).status != "ok":
            return Trial(replace(report, error=f"its install.py: {report.error}"), ended.output)
        self.site.installed.add(name)
        return None

    def _run(
        self,
        experiment: Experiment,
        item: str,
        call: ProgramCall,
        values: dict[str, object],
        timeout: float,
        hosts: Hosts,
    ) -> Trial:
        kind, program = self._workload.kind, self._program
        wanted, declared = program.results, program.artifacts
        if kind == USERBENCHMARK:
            options = [fill(word, values) for word in program.options]
            call = replace(call, arguments=[*call.arguments, "run_benchmark.py", item, *options])
            folder = userbenchmarks.output_of(item)
            wanted, declared = (f"{folder}/metrics-*.json",), (folder, *declared)
        mask = self._channel.mask
        results, artifacts = (Watched(globs, call.folder, values) for globs in (wanted, declared))
        listener = Listener(program.patterns, mask)

        before = device.state(self.device, call.variables)
        if kind == PYTEST:
            # One host of several cannot start again on its own.
            suite, may_restart = self._suite(call, values, hosts), hosts.count == 1
            ended, report, found = suite.measure(item, timeout, self._time_left(), may_restart)
            after = device.state(self.device, call.variables)
        else:
            ended = run_program(self._channel, call, timeout, listener.add, hosts.has_lost_one)
            after = device.state(self.device, call.variables)
            report, found = _read(ended, results, mask)
        if kind == COMMAND:
            # pandas writes NaN as an empty cell or null, which must not leave the run green.
            found = [replace(m, status="failed") if m.error == NO_VALUE else m for m in found]
        found = [replace(m, name=self._name_of(experiment, m.name)) for m in found]
        if report.status == "ok":
            found += listener.measurements(experiment.name)
        declared_of = Directions(program.better).of
        found = [replace(m, better=declared_of(m.name, m.metric, m.better)) for m in found]
        trial = Trial(_with_usage(report, ended), ended.output, tuple(found))
        trial = trial.noting(device_before=before, device_after=after)
        # A result file that could not be used is kept, for what can be saved from it.
        return self._keep(trial, experiment, [artifacts, *[results] * (report.status != "ok")])

    def _name_of(self, experiment: Experiment, measured: str) -> str:
        if self._workload.kind != PYTEST:
            return f"{experiment.name}/{measured}"
        # A test keeps the name that it has in an imported file.
        return "/".join(filter(None, [self._program.name, measured])) + experiment.model.suffix

    def _keep(self, trial: Trial, experiment: Experiment, watched: list[Watched]) -> Trial:
        written = [(files, files.written()) for files in watched]
        paths = {f.name_of(p): p for f, found in written for p in itertools.chain(*found.values())}
        unwritten = [Path(pattern).name for pattern, found in written[0][1].items() if not found]
        missing = unwritten if trial.report.status == "ok" else []
        trial = with_artifacts(self._channel, trial, experiment.key, paths, missing)
        if self._workload.kind == USERBENCHMARK and self.lane.is_packed:
            # Another chip may run this userbenchmark, in the same folder, before they are stored.
            for number, (path, file) in enumerate(trial.pending.items()):
                with contextlib.suppress(OSError):
                    copy = shutil.copyfile(file, self._scratch / "own" / f"artifact-{number}")
                    trial.pending[path] = str(copy)
        return trial


def _read(ended: Exit, results: Watched, mask: Mask) -> tuple[Report, list[Measurement]]:
    if (report := ended.report).status != "ok":
        return report, []
    try:
        return report, measurements_in(results, mask)
    except SpecError as error:
        return Report("failed", str(error)), []


def _with_usage(report: Report, ended: Exit) -> Report:
    """How long a failure took is no measurement, and is kept as text."""
    usage = {WALL_TIME: ended.seconds, "peak_memory": float(ended.peak_memory)}
    details = {"left_behind": f"{ended.left_behind}"} if ended.left_behind else {}
    if ended.held_up > MAX_HELD_UP * ended.seconds:
        details["held_up_by_output"] = f"{ended.held_up:.3g} s"
    if report.status == "ok":
        return replace(report, metrics=usage, details=details)
    spent = {WALL_TIME: f"{ended.seconds:.3f}", "peak_memory": str(ended.peak_memory)}
    return replace(report, details=details | spent)

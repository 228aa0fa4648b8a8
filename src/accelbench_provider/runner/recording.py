"""From an experiment's trial to its records."""

from __future__ import annotations

import dataclasses
import os
import time
from dataclasses import replace

from accelbench_provider.formats import Measurement
from accelbench_provider.formats.statuses import is_check
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.comparison import HEAT
from accelbench_provider.protocol.identity import full_name
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.plan import Experiment, Plan
from accelbench_provider.protocol.programs import PYTEST, Program, spelt
from accelbench_provider.protocol.records import (
    FAILURES,
    HEADLINE,
    METRICS,
    STAND_IN,
    WALL_TIME,
    Record,
    timestamp,
)
from accelbench_provider.protocol.workspace import FOLDER
from accelbench_provider.runner.output import tail
from accelbench_provider.runner.overlays import Packages
from accelbench_provider.runner.trial import Trial
from accelbench_provider.runner.workloads.models.executor import ModelExecutor
from accelbench_provider.runner.workloads.programs.executor import ProgramExecutor

AnyBench = ModelExecutor | ProgramExecutor


def records_of(
    plan: Plan,
    attempt: Attempt,
    bench: AnyBench,
    experiment: Experiment,
    trial: Trial,
    facts: dict[str, str],
) -> tuple[Record, ...]:
    """One record for each metric. A failure is one record of the headline metric, with no value.

    `facts` are the machine's.
    """
    headline = _headline(plan, attempt, bench, experiment, trial)
    program = plan.workloads[experiment.workload].program
    if program:
        records = _of_program(headline, program, experiment, trial)
    else:
        records = _of_model(headline, experiment, trial)
    if experiment.heat:
        facts = facts | bench.site.details | {HEAT: str(experiment.heat)}
    first, *rest = (replace(record, details=record.details | facts) for record in records)
    log_tail = (tail(trial.output) or None) if first.status in FAILURES else None
    return replace(first, log_tail=log_tail, artifacts=trial.artifacts), *rest


def _headline(
    plan: Plan, attempt: Attempt, bench: AnyBench, experiment: Experiment, trial: Trial
) -> Record:
    report, machine, workload = (
        trial.report,
        trial.report.machine,
        plan.workloads[experiment.workload],
    )
    metric = WALL_TIME if experiment.is_program else HEADLINE
    definition = experiment.definition_hash
    for part in filter(None, [report.source, bench.site.dataset_version]):
        definition = digest([definition, part])
    chips = bench.lane.chips * (attempt.workers if experiment.data_parallel else 1)
    # The emulator runs both on the CPU, and they must not pass for repeats of one experiment.
    is_doubled = len(workload.devices) > 1 and not experiment.device and bench.device != plan.device
    return Record(
        run=plan.run,
        time=timestamp(time.time()),
        fleet=plan.fleet,
        target=plan.target,
        device=bench.device,
        emulated=plan.emulated,
        smoke=plan.smoke,
        packed=bench.lane.is_packed or (plan.shards > 1 and attempt.capacity == "local"),
        name=experiment.name,
        process=experiment.process,
        attempt=attempt.number,
        status=report.status,
        metric=metric,
        unit="s",
        better="lower",
        value=report.metrics.get(metric),
        error=report.error,
        workload=workload.kind,
        device_name=machine.device_name,
        driver=machine.driver,
        versions=_libraries(machine.versions, bench.site.packages) | _revision(bench.site.revision),
        # A host says which it pulled, if only its own login could look that up.
        image=bench.site.image or plan.image or os.environ.get("ACCELBENCH_IMAGE"),
        environment_hash=bench.environment_hash,
        definition_hash=definition,
        isolation=bench.isolation,
        threads=machine.threads,
        background_load=report.background_load,
        details=report.details | ({STAND_IN: plan.device} if is_doubled else {}),
        params={k: spelt(v) for k, v in experiment.model.recipe.get("params", {}).items()},
        dataset_version=bench.site.dataset_version,
        chips_used=None if plan.device == "cpu" else 0 if experiment.device else chips,
        chips_billed=plan.chips and plan.chips * attempt.workers,
        side=experiment.role,
    )


def _libraries(versions: dict[str, str], packages: Packages | None) -> dict[str, str]:
    """With what a side's build brought along. The revision stands for what it built itself."""
    if packages is None:
        return versions
    return packages.added | {name: v for name, v in versions.items() if name not in packages.own}


def _revision(revision: str | None) -> dict[str, str]:
    if revision is None:
        return {}
    return {"source" if revision.startswith(FOLDER) else "commit": revision}


def _of_model(headline: Record, experiment: Experiment, trial: Trial) -> list[Record]:
    report, model = trial.report, experiment.model
    shared = replace(
        headline,
        model=model.name,
        mode=experiment.mode,
        backend=experiment.backend,
        variant=experiment.variant.name,
        dtype=experiment.method.dtype,
        batch_size=report.batch_size or model.batch_size,
        matches_eager=report.matches_eager,
        versions=headline.versions | ({"torchbench_commit": model.commit} if model.commit else {}),
        seed=experiment.method.seed,
        matmul_precision=experiment.method.matmul_precision,
    )
    return [replace(shared, samples=report.samples or None), *_others(shared, trial)]


def _others(headline: Record, trial: Trial) -> list[Record]:
    return [
        replace(headline, metric=metric, unit=unit, better=better, value=value)
        for metric, (unit, better) in METRICS.items()
        if metric != headline.metric and (value := trial.report.metrics.get(metric)) is not None
    ]


def _of_program(
    headline: Record, program: Program, experiment: Experiment, trial: Trial
) -> list[Record]:
    what = [program.command, program.options, [dataclasses.astuple(p) for p in program.patterns]]
    headline = replace(headline, definition_hash=digest([headline.definition_hash, what]))
    # What is said of the whole process is said once, on the first record.
    plain = replace(headline, details={k: v for k, v in headline.details.items() if k == STAND_IN})
    records = [_measured(plain, measurement) for measurement in trial.measurements]
    # pytest-benchmark chooses how long to run, so how long a suite took measures nothing.
    if headline.workload != PYTEST or headline.status != "ok":
        records = [plain, *_others(plain, trial), *records]
    if headline.workload != PYTEST:
        records = _without_timings(records, experiment.name, trial)
    # The first record speaks for all, so failures and mismatches come first.
    first, *rest = sorted(
        records,
        key=lambda r: (r.status not in FAILURES, r.matches_eager is not False, r.status != "ok"),
    )
    return [replace(first, details=first.details | headline.details), *rest]


def _without_timings(records: list[Record], name: str, trial: Trial) -> list[Record]:
    """Keep a process's own figures out of history if anything that it reported has failed.

    It may have done only part of its work, though it exited with status 0. Its times and memory
    lose their values, and the other metrics that it printed are marked as doubtful. The entries of
    a result file are benchmarks of their own, and are doubtful only if their own check failed.
    """
    failures = [m for m in trial.measurements if m.status in FAILURES or m.matches_eager is False]
    if not failures:
        return records
    printed = next((m for m in failures if m.name == name), None)
    cause = str(printed.error) if printed else f"{failures[0].name} failed in the same process"

    def withdrawn(record: Record) -> Record:
        if record.unit != "s" and record.metric != "peak_memory":
            return replace(record, disturbed=cause)
        return replace(
            record,
            # An entry's failure is not repeated under another name, which quarantine would miss.
            status="failed" if printed else "skipped",
            error=cause,
            value=None,
            samples=None,
            details=record.details | {record.metric: f"{record.value:.10g}"},
        )

    checks = {full_name(m): m.metric for m in failures if m.status != "ok" and is_check(m.metric)}
    kept, own = [], []
    for record in records:
        if record.status == "ok" and record.name == name:
            own.append(withdrawn(record))
        elif record.status == "ok" and (check := checks.get(full_name(record))):
            kept.append(replace(record, disturbed=f"its check {check} failed"))
        else:
            kept.append(record)
    return kept + own


def _measured(process: Record, m: Measurement) -> Record:
    """A program may say that it measured on the CPU, whatever the machine has."""
    is_elsewhere = m.device == "cpu" != process.device
    return replace(
        process,
        name=m.name,
        metric=m.metric,
        unit=m.unit,
        better=m.better,
        status=m.status,
        value=m.value,
        samples=m.samples,
        error=m.error or (f"the program says {m.status}" if m.status != "ok" else None),
        model=m.model,
        mode=m.mode,
        backend=m.backend,
        variant=m.variant,
        dtype=m.dtype,
        batch_size=m.batch_size,
        predicted_for=m.predicted_for,
        matches_eager=m.matches_eager,
        disturbed=m.disturbed if m.status == "ok" else None,
        device="cpu" if is_elsewhere else process.device,
        device_name=None if is_elsewhere else process.device_name,
        chips_used=0 if is_elsewhere else process.chips_used,
        # Its interpreter may not be the runner's.
        versions=process.versions | m.versions | _revision(process.revision),
        details=m.details | process.details,
    )

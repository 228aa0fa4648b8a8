"""Builds the records of an experiment from its result."""

from __future__ import annotations

import os
import time
from dataclasses import replace

from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.comparison import PAIR_NUMBER
from accelbench_provider.protocol.placeholders import parameter_text
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.protocol.records import FAILURES, METRICS, STAND_IN, Record, timestamp
from accelbench_provider.protocol.workspace import FOLDER_PREFIX
from accelbench_provider.runner.output import tail
from accelbench_provider.runner.overlays import Packages
from accelbench_provider.runner.try_result import TryResult
from accelbench_provider.runner.workloads.base import WorkloadExecutor


def records_of(
    executor: WorkloadExecutor, experiment: Experiment, result: TryResult, facts: dict[str, str]
) -> tuple[Record, ...]:
    """Return one record for each metric. `facts` describe the machine.

    A failure is one record of the headline metric, with no value.
    """
    records = executor.records(_headline(executor, experiment, result), experiment, result)
    if experiment.pair:
        facts = facts | executor.workspace.details | {PAIR_NUMBER: str(experiment.pair)}
    first, *rest = (replace(record, details=record.details | facts) for record in records)
    log_tail = (tail(result.output) or None) if first.status in FAILURES else None
    return replace(first, log_tail=log_tail, artifacts=result.artifacts), *rest


def _headline(executor: WorkloadExecutor, experiment: Experiment, result: TryResult) -> Record:
    """Build the record of the headline metric, with the fields that every kind shares."""
    plan, attempt, workload = executor.channel.plan, executor.channel.attempt, executor.workload
    report, machine, workspace = result.report, result.report.machine, executor.workspace
    definition = experiment.definition_hash
    for part in filter(None, [report.source, workspace.dataset_version]):
        definition = digest([definition, part])
    chips = executor.slot.chips * (attempt.workers if experiment.data_parallel else 1)
    # The emulator runs both devices on the CPU. They must not pass for repeats of one experiment.
    is_stand_in = (
        len(workload.devices) > 1 and not experiment.device and executor.device != plan.device
    )
    return Record(
        run=plan.run,
        time=timestamp(time.time()),
        fleet=plan.fleet,
        target=plan.target,
        device=executor.device,
        emulated=plan.emulated,
        smoke=plan.smoke,
        packed=executor.slot.is_packed or (plan.shards > 1 and attempt.capacity == "local"),
        name=experiment.name,
        process=experiment.process,
        attempt=attempt.number,
        status=report.status,
        metric=executor.headline_metric,
        unit="s",
        better="lower",
        value=report.metrics.get(executor.headline_metric),
        error=report.error,
        workload=workload.kind,
        device_name=machine.device_name,
        driver=machine.driver,
        versions=_libraries(machine.versions, workspace.packages)
        | revision_version(workspace.revision),
        # An SSH host sets this variable when only its own registry login could find the digest.
        image=workspace.image or plan.image or os.environ.get("ACCELBENCH_IMAGE"),
        environment_hash=executor.environment_hash,
        definition_hash=definition,
        isolation=executor.isolation,
        threads=machine.threads,
        background_load=report.background_load,
        details=report.details | ({STAND_IN: plan.device} if is_stand_in else {}),
        params={k: parameter_text(v) for k, v in experiment.model.recipe.get("params", {}).items()},
        dataset_version=workspace.dataset_version,
        config_hash=experiment.model.recipe.get("config_hash"),
        chips_used=None if plan.device == "cpu" else 0 if experiment.device else chips,
        chips_billed=plan.chips and plan.chips * attempt.workers,
        side=experiment.role,
    )


def _libraries(versions: dict[str, str], packages: Packages | None) -> dict[str, str]:
    """Add what a side's build installed, and drop its own packages, which its revision covers."""
    if packages is None:
        return versions
    return packages.added | {name: v for name, v in versions.items() if name not in packages.own}


def revision_version(revision: str | None) -> dict[str, str]:
    """Return the entry of a record's `versions` that names a commit or a source folder."""
    if revision is None:
        return {}
    return {"source" if revision.startswith(FOLDER_PREFIX) else "commit": revision}


def other_metrics(headline: Record, result: TryResult) -> list[Record]:
    """Return a copy of `headline` for each other metric in the process's report."""
    return [
        replace(headline, metric=metric, unit=unit, better=better, value=value)
        for metric, (unit, better) in METRICS.items()
        if metric != headline.metric and (value := result.report.metrics.get(metric)) is not None
    ]

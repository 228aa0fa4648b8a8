"""From an experiment's report to its records."""

from __future__ import annotations

import time

from accelbench_provider.runner.bench import Bench
from accelbench_provider.runner.messages import Report
from accelbench_provider.runner.output import tail
from accelbench_provider.wire.codec import digest
from accelbench_provider.wire.markers import Attempt
from accelbench_provider.wire.plan import Experiment, Plan
from accelbench_provider.wire.records import FAILURES, HEADLINE, METRICS, Record, timestamp


def records_of(
    plan: Plan, attempt: Attempt, bench: Bench, experiment: Experiment, report: Report, output: str
) -> tuple[Record, ...]:
    """One record for each metric. A failure is one record of the headline metric, with no value."""
    now, machine = timestamp(time.time()), report.machine
    commit = {"torchbench_commit": experiment.model.commit} if experiment.model.commit else {}
    definition = experiment.definition_hash
    if report.source:
        definition = digest([definition, report.source])
    return tuple(
        Record(
            run=plan.run,
            time=now,
            fleet=plan.fleet,
            target=plan.target,
            device=bench.device,
            emulated=plan.emulated,
            smoke=plan.smoke,
            packed=bench.lane.is_packed,
            name=experiment.name,
            model=experiment.model.name,
            mode=experiment.mode,
            backend=experiment.backend,
            variant=experiment.variant.name,
            dtype=experiment.method.dtype,
            batch_size=report.batch_size or experiment.model.batch_size,
            process=experiment.process,
            attempt=attempt.number,
            status=report.status,
            metric=metric,
            unit=unit,
            better=better,
            value=report.metrics.get(metric),
            samples=(report.samples or None) if metric == HEADLINE else None,
            matches_eager=report.matches_eager,
            error=report.error,
            log_tail=(tail(output) or None) if report.status in FAILURES else None,
            workload=plan.workloads[experiment.workload].kind,
            device_name=machine.device_name,
            driver=machine.driver,
            versions=machine.versions | commit,
            image=plan.image,
            environment_hash=bench.environment_hash,
            definition_hash=definition,
            seed=experiment.method.seed,
            matmul_precision=experiment.method.matmul_precision,
            isolation=bench.isolation,
            threads=machine.threads,
            background_load=report.background_load,
            details=report.details,
        )
        for metric, (unit, better) in METRICS.items()
        if metric == HEADLINE or metric in report.metrics
    )

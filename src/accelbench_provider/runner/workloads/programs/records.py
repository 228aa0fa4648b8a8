"""Turns what a program measured into records, and withdraws the figures of one that failed."""

from __future__ import annotations

from dataclasses import replace

from accelbench_provider.formats import Measurement
from accelbench_provider.formats.statuses import is_check
from accelbench_provider.protocol.identity import full_name
from accelbench_provider.protocol.records import FAILURES, Record
from accelbench_provider.runner.recording import revision_version
from accelbench_provider.runner.try_result import TryResult


def withdraw_if_failed(records: list[Record], name: str, result: TryResult) -> list[Record]:
    """Keep a process's own figures out of history if anything that it reported has failed.

    It may have done only part of its work, though it exited with status 0. Its times and memory
    lose their values, and the other metrics that it printed are marked as doubtful. The entries of
    a result file are benchmarks of their own, and are doubtful only if their own check failed.
    """
    failures = [m for m in result.measurements if m.status in FAILURES or m.matches_eager is False]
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


def record_of(process: Record, m: Measurement) -> Record:
    """Build a measurement's record. It may say that it ran on the CPU of a GPU machine."""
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
        # The program's own versions win, since its interpreter may not be the runner's.
        versions=process.versions | m.versions | revision_version(process.revision),
        details=m.details | process.details,
    )

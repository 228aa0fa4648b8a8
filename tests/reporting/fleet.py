"""Runs with plans, ledgers and records, and what their report says."""

import csv
import dataclasses
import io
from datetime import timedelta

import pytest

from accelbench_provider.protocol.cases import Model
from accelbench_provider.protocol.layout import PLAN, GroupFiles, OutcomeName
from accelbench_provider.protocol.ledger import Ending, Ledger, Usage
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.plan import Plan, WorkloadPlan
from accelbench_provider.protocol.records import METRICS, Outcome, Record, timestamp
from accelbench_provider.reporting.overview.loader import load_overview
from accelbench_provider.results.repository import list_runs
from accelbench_provider.results.storage.compaction import compact
from accelbench_provider.spec.reports import ReportOptions
from accelbench_provider.stores import open_store
from tests.support.histories import FIRST_NIGHT

HOSTILE = "</script><img src=x onerror=alert(1)>[a](http://e.example) | `<!channel>` {{7*7}}"


def run_id(night):
    return f"{FIRST_NIGHT + timedelta(days=night):%Y%m%d-%H%M%S}-abcdef"


def step(model, seconds, backend="eager", **fields):
    """One experiment. With no seconds, it failed before its model was built."""
    return {"model": model, "seconds": seconds, "backend": backend} | fields


def store_group(
    folder, night, target, *steps, price=0.0, ending=None, closed=True, workload=(), **shared
):
    """`shared` are fields of every record, and `workload` of each workload's plan."""
    shared = {"fleet": "nightly", "device": "cuda", "device_name": target.upper()} | shared
    files = GroupFiles(open_store(str(folder)), shared["fleet"], run_id(night), target)
    start = (FIRST_NIGHT + timedelta(days=night)).timestamp()
    workloads = tuple(
        WorkloadPlan(
            "models", (Model(s["model"], "own", {}),), ("eval",), (s["backend"],), **dict(workload)
        )
        for s in steps
    )
    marks = {key: shared.get(key, False) for key in ("emulated", "smoke")}
    plan = Plan(
        files.fleet, files.run, timestamp(start), "tests", target, "cuda", workloads, **marks
    )
    files.put(PLAN, plan)
    limits = (start + 600, start + 7200, start + 7800)
    attempt = Attempt(1, 1, f"m-{target}", "zone-a", "spot", start, *limits, price=price)
    ledger = Ledger(files)
    ledger.add(attempt)
    ledger.note_allocated(attempt, start + 60)
    ledger.end(attempt, ending or Ending("done", "", start + 3600))
    if closed:
        ledger.note_usage(attempt, Usage(60, 300, 3000, 300, price))
        ledger.note_round(1, "closed", start + 3700)
    shared |= {"run": files.run, "time": timestamp(start + 400), "target": target, "attempt": 1}
    for experiment, own in zip(plan.experiments(), steps, strict=True):
        if ending is None:
            records = _records(shared | {"name": experiment.name}, dict(own))
            name = OutcomeName(experiment.key, 1, 1, "boot", records[0].status)
            files.put(name.path, Outcome(experiment.workload, 1.0, records))
    compact(files, pytest.fail)
    return files


def _records(shared, own):
    seconds = own.pop("seconds")
    fields = {"mode": "eval", "dtype": "float32", "batch_size": 8, "workload": "models", **shared}
    fields |= {"status": "ok", "metric": "step_time", "unit": "s", "better": "lower"}
    if seconds is None:
        failure = {"status": "failed", "error": "it broke", "log_tail": "Traceback\nBoom"}
        return (Record(**fields | failure | {"batch_size": None, "device_name": None} | own),)
    first = Record(**fields | own, value=seconds)
    ranks = int(first.details.get("ranks", 1))
    unit, better = METRICS["throughput"]
    rate = {"metric": "throughput", "value": first.batch_size * ranks / seconds}
    return first, dataclasses.replace(first, unit=unit, better=better, **rate)


def overview_of(folder, night=14, ended=None, **options):
    store, now = open_store(str(folder)), (FIRST_NIGHT + timedelta(days=night)).timestamp()
    return load_overview(
        store, list_runs(store, with_unplanned=True), ReportOptions(**options), now, ended
    )


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"), newline="")))

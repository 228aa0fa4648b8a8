"""Ledgers and reports as a run would leave them, at a time that the test chooses."""

from dataclasses import replace
from datetime import datetime, timezone

from accelbench_provider import Local
from accelbench_provider.protocol.layout import PLAN, GroupFiles, ReportFiles, marker_path
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.markers import Attempt, Marker
from accelbench_provider.spec.planning import Run, make_plan
from tests.support.runs import quick

HOUR = 3600.0
RUN = "20260101-020000-abc123"
HOSTILE = "<img src=x onerror=alert(1)>\"'&{{7*7}}"

_PLAN = make_plan(Run("", "", datetime.now(timezone.utc), ""), [quick("mlp")], Local(), False)


def rent(store, fleet, target, created, *, run=RUN, stage="running", emulated=False, **fields):
    """A machine at $36 an hour that queued for 10 minutes, and expires 4 hours after `created`."""
    files = GroupFiles(store, fleet, run, target)
    files.put(PLAN, replace(_PLAN, fleet=fleet, run=run, target=target, emulated=emulated))
    times = (created, created + HOUR, created + 3 * HOUR, created + 4 * HOUR)
    attempt = Attempt(1, 1, f"accelbench-{target}-1", "us-central2-b", "spot", *times, price=36.0)
    attempt = replace(attempt, **fields)
    Ledger(files).add(attempt)
    if stage != "requested":
        Ledger(files).note_allocated(attempt, created + 600)
    if stage == "running":
        files.put(marker_path(attempt.number, 0, "boot", "started"), Marker(created + 900))
    return files, attempt


def publish(store, fleet, html="<p>the report</p>"):
    reports = ReportFiles(store, fleet)
    store.replace(reports.index, html.encode())
    store.replace(reports.of_run(RUN), b"<p>one run</p>")
    store.replace(reports.summary, b"# The summary")
    store.replace(f"{reports.folder}/data/0a.js", b"const year = 1;")


def addresses(fleet):
    """Everything that `publish` makes readable."""
    stored = ["index.html", "summary.md", "data/0a.js", f"runs/{RUN}.html"]
    return [f"reports/{fleet}", f"reports/{fleet}/{RUN}", *(f"files/{fleet}/{n}" for n in stored)]

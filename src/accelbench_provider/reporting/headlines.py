"""The morning's five questions, each answered in a line. The page and the summaries share them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from accelbench_provider.analysis.changes import MIN_HISTORY
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.reporting.markdown import counted, percent
from accelbench_provider.reporting.overview.current_runs import OLDEST_NEWS
from accelbench_provider.reporting.overview.grid import Cell
from accelbench_provider.reporting.overview.loader import Overview
from accelbench_provider.reporting.overview.price_performance import Ranking
from accelbench_provider.reporting.overview.runs import MachineReport, run_time
from accelbench_provider.results.findings import Change

Tone = Literal["good", "bad", "wary", "plain"]

_DAY = 24 * 3600


@dataclass(frozen=True)
class Headline:
    question: str
    # Holds none of the users' text.
    line: str
    tone: Tone


def did_it_run(overview: Overview) -> Headline:
    question = "Did it run?"
    targets = [t for run in overview.latest for t in run.targets if t.state != "skipped"]
    # A smoke run can show that a target is broken, but is not what was asked about.
    targets = [t for t in targets if t.mishaps or not t.smoke] or targets
    if not targets:
        line = "Only imported results" if overview.grid.labels else "Nothing has run yet"
        return Headline(question, line, "plain")
    whole = sum(t.state in ("passed", "failed") and not t.mishaps for t in targets)
    running = sum(target.state == "running" for target in targets)
    age = overview.time - overview.latest[0].time
    ago = f", {age // _DAY:,.0f} days ago" * (age > OLDEST_NEWS)
    if whole == len(targets):
        where = {1: "its one target", 2: "both targets"}.get(whole, f"all {whole:,} targets")
        return Headline(question, f"Yes, on {where}{ago}", "wary" if ago else "good")
    line = f"{whole:,} of {counted(len(targets), 'target')} ran to the end{ago}"
    is_waiting = whole + running == len(targets)
    return Headline(question, line + f"; {running:,} running" * bool(running), _tone(is_waiting))


def what_broke(overview: Overview) -> Headline:
    question, failures = "What broke?", overview.failures
    recovered = f"; {len(overview.recoveries):,} recovered" * bool(overview.recoveries)
    if failures:
        new = sum(is_new_failure(overview, cell) for cell in failures)
        line = f"{counted(len(failures), 'failure')}, {f'{new:,}' if new else 'none'} new"
        return Headline(
            question, line + recovered, _tone(all(map(overview.is_quarantined, failures)))
        )
    passed = (cell for cell in overview.grid.cells if cell.has_passed)
    if not any(not overview.latest or overview.is_fresh(cell) for cell in passed):
        return Headline(question, "Nothing was measured", "plain")
    if any(target.mishaps for run in overview.latest for target in run.targets):
        return Headline(question, f"None of the benchmarks that ran{recovered}", "plain")
    return Headline(question, f"No benchmark failed{recovered}", "good")


def what_got_slower(overview: Overview) -> Headline:
    question, series = "What got slower?", overview.live_series
    slower = [*_open_suites(overview), *overview.slower]
    young = sum(len(one.values) < MIN_HISTORY for one in series)
    if young == len(series) and not slower:
        line = f"Unknown before {MIN_HISTORY} real runs"
        return Headline(question, line, "plain")
    live = {one.key for one in series}
    caveats = {
        "too new to tell": young,
        "disturbed": len(overview.disturbed),
        "stopped": sum(change.key in live for change in overview.survey.stopped),
        "unreadable": overview.unreadable,
    }
    unjudged = "".join(f"; {count:,} {what}" for what, count in caveats.items() if count)
    if not slower:
        line = f"None of {len(series) - young:,}, by more than {overview.survey.threshold * 100:g}%"
        is_wary = sum(caveats.values()) > young
        return Headline(
            question, line + unjudged, "wary" if is_wary else "plain" if young else "good"
        )
    confirmed = [change for change in slower if change.is_open]
    worse = [change for change in confirmed if change.verdict == "regression"]
    recent = sum(change.time >= timestamp(overview.time - 7 * _DAY) for change in worse)
    old, units = len(worse) - recent, sum(change.is_of_unit for change in confirmed)
    others = {
        "changed in an unknown direction": len(confirmed) - len(worse) - units,
        "changed unit": units,
        "suspected": len(slower) - len(confirmed),
    }
    parts = [f"{counted(recent, 'regression')} this week"] if recent else []
    if old:
        parts.append(f"{old:,} older" if recent else counted(old, "older regression"))
    parts += (f"{count:,} {what}" for what, count in others.items() if count)
    return Headline(question, ", ".join(parts) + unjudged, _tone(not confirmed))


def other_findings(overview: Overview) -> list[tuple[str, Change]]:
    """Describe the open changes of suites and the stopped series. The lines are not escaped."""
    live = {one.key for one in overview.live_series}
    stopped = [change for change in overview.survey.stopped if change.key in live]
    return [(change_line(change), change) for change in (*_open_suites(overview), *stopped)]


def change_line(change: Change) -> str:
    name = f"The suite of {change.benchmarks:,}" if change.benchmarks else change.key.full_name
    what = percent(change.change)
    if change.verdict == "stopped":
        what = "has not been measured"
    elif change.is_of_unit:
        what = "has had another unit"
    elif change.verdict == "changed":
        what += " (its direction is unknown: declare `better`)"
    return f"{name} on {where(change)}: {change.key.metric} {what} since {change.night}"


def _open_suites(overview: Overview) -> list[Change]:
    live = {(one.key.fleet, one.key.target) for one in overview.live_series}
    return [c for c in overview.survey.suite if c.is_open and (c.key.fleet, c.key.target) in live]


def what_did_it_cost(overview: Overview) -> Headline:
    question, runs = "What did it cost?", [run for run in overview.tonight if not run.emulated]
    total, paid = sum(run.cost for run in runs), sum(bool(run.cost) for run in runs)
    unknown = sum(not target.is_cost_known for run in runs for target in run.targets)
    if unknown:
        line = f"At least {dollars(total)}; unknown" if total else "Unknown"
        line += f" for {counted(unknown, 'target')}"
    elif total:
        is_open = any(run.machines("alive", "held", "leaked") for run in runs)
        line = f"About {dollars(total)}" + " so far" * is_open + f", in {paid} runs" * (paid > 1)
    elif overview.tonight and not runs:
        line = "Nothing: it was emulated"
    else:
        line = "No priced machine was used"
    if leaks := sum(len(run.machines("leaked")) for run in overview.recent if not run.emulated):
        return Headline(question, f"{line}; {counted(leaks, 'machine')} may still be up", "bad")
    return Headline(question, line, "wary" if unknown else "plain")


def costs(overview: Overview) -> list[tuple[str, float]]:
    """What each target really cost on the last night, the dearest first."""
    totals = defaultdict[str, float](float)
    for target in (t for run in overview.tonight for t in run.targets if not t.emulated):
        totals[target.name] += target.cost
    return sorted(filter(lambda item: item[1], totals.items()), key=lambda item: -item[1])


def best_buy(overview: Overview) -> Headline:
    question = "Which is the best buy?"
    if not overview.rankings:
        return Headline(question, "No model has run on a priced device", "plain")
    if overview.rankings[0].emulated:
        return Headline(question, "Emulated runs cannot say", "plain")
    return Headline(question, "By samples per dollar of the chips used", "plain")


def headlines_of(overview: Overview) -> list[Headline]:
    asked = (did_it_run, what_broke, what_got_slower, what_did_it_cost, best_buy)
    return [answer(overview) for answer in asked]


def winners(overview: Overview) -> list[tuple[str, int]]:
    """Each device, and for how many models it beat another."""
    contested = (r for r in real_rankings(overview) if len(r.offers) > 1)
    return Counter(overview.grid.labels[r.offers[0].cell.column] for r in contested).most_common()


def real_rankings(overview: Overview) -> Sequence[Ranking]:
    return [ranking for ranking in overview.rankings if not ranking.emulated]


def is_new_failure(overview: Overview, cell: Cell) -> bool:
    return overview.is_fresh(cell) and not cell.failed_before and not overview.is_quarantined(cell)


def failure_note(overview: Overview, cell: Cell) -> str:
    if overview.is_quarantined(cell):
        return "quarantined"
    if not (before := cell.failed_before):
        return "new" if overview.is_fresh(cell) else f"on {cell.record.time[:10]}"
    is_older = len(before) == len(cell.earlier)
    return f"since {_day(before[-1])}" + " or before" * is_older


def machine_note(machine: MachineReport) -> str:
    attempt, how = machine.entry.attempt, "was never seen to be deleted"
    fate = {"leaked": how, "held": "is held for debugging"}.get(machine.fate, "is up")
    return f"{attempt.name} in {attempt.zone} {fate}"


def where(change: Change) -> str:
    key = change.key
    is_host = key.device == "cpu" and key.chips_used == 0
    return (key.target or "") + " · cpu" * is_host


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.005 or not amount else "under $0.01"


def _day(run: str) -> str:
    time = run_time(run)
    return f"{time:%Y-%m-%d}" if time else run


def _tone(is_mild: bool) -> Tone:
    return "wary" if is_mild else "bad"

"""The morning's five questions, each answered in a line. The page and the summaries share them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from accelbench_provider.analysis.changes import SHORTEST_HISTORY
from accelbench_provider.reporting.markdown import counted
from accelbench_provider.reporting.overview.buys import Ranking
from accelbench_provider.reporting.overview.gathering import Overview
from accelbench_provider.reporting.overview.grid import Cell
from accelbench_provider.reporting.overview.runs import Machine, run_time
from accelbench_provider.results.regressions import Change
from accelbench_provider.wire.records import timestamp

Tone = Literal["good", "bad", "wary", "plain"]

_WEEK = 7 * 24 * 3600


@dataclass(frozen=True)
class Answer:
    question: str
    # Holds none of the users' text.
    line: str
    tone: Tone


def did_it_run(overview: Overview) -> Answer:
    question = "Did it run?"
    targets = [t for run in overview.latest for t in run.targets if t.state != "skipped"]
    if not targets:
        line = "Only imported results" if overview.grid.labels else "Nothing has run yet"
        return Answer(question, line, "plain")
    whole = sum(t.state in ("passed", "failed") and not t.mishaps for t in targets)
    running = sum(target.state == "running" for target in targets)
    if whole == len(targets):
        where = "its one target" if whole == 1 else "both" if whole == 2 else f"all {whole:,}"
        return Answer(question, f"Yes, on {where}{' targets' * (whole > 1)}", "good")
    line = f"{whole:,} of {counted(len(targets), 'target')} ran to the end"
    is_waiting = whole + running == len(targets)
    return Answer(question, line + f"; {running:,} running" * bool(running), _tone(is_waiting))


def what_broke(overview: Overview) -> Answer:
    question, failures = "What broke?", overview.failures
    recovered = f"; {len(overview.recoveries):,} recovered" * bool(overview.recoveries)
    if not overview.grid.cells:
        return Answer(question, "No benchmark has a result", "plain")
    if not failures:
        return Answer(question, f"No benchmark failed{recovered}", "good")
    new = sum(is_new_failure(overview, cell) for cell in failures)
    line = f"{counted(len(failures), 'failure')}, {f'{new:,}' if new else 'none'} new{recovered}"
    return Answer(question, line, _tone(all(map(overview.is_quarantined, failures))))


def what_got_slower(overview: Overview) -> Answer:
    question, slower = "What got slower?", overview.slower
    if not overview.survey.judged:
        return Answer(
            question, f"Too early to tell: that takes {SHORTEST_HISTORY} real runs", "plain"
        )
    if not slower:
        return Answer(
            question, f"Nothing, by more than {overview.survey.threshold * 100:g}%", "good"
        )
    end = max(int(one.times[-1]) for one in overview.series) / 1000
    confirmed = [change for change in slower if change.is_open]
    recent = sum(change.time >= timestamp(end - _WEEK) for change in confirmed)
    counts = (
        (recent, f"{counted(recent, 'regression')} this week"),
        (
            old := len(confirmed) - recent,
            f"{old:,} older" if recent else counted(old, "older regression"),
        ),
        (doubts := len(slower) - len(confirmed), f"{doubts:,} suspected"),
    )
    return Answer(
        question, ", ".join(text for count, text in counts if count), _tone(not confirmed)
    )


def what_did_it_cost(overview: Overview) -> Answer:
    question, runs = "What did it cost?", overview.latest
    real = sum(run.cost for run in runs if not run.emulated)
    if real:
        is_open = any(run.machines("alive", "held", "leaked") for run in runs)
        line = f"About {dollars(real)}" + " so far" * is_open
    elif any(run.emulated for run in runs):
        line = "Nothing: it was emulated"
    else:
        line = "No priced machine was used"
    leaks = sum(len(run.machines("leaked")) for run in overview.recent if not run.emulated)
    if leaks:
        return Answer(question, f"{line}; {counted(leaks, 'machine')} may still be up", "bad")
    return Answer(question, line, "plain")


def best_buy(overview: Overview) -> Answer:
    question = "Which is the best buy?"
    if not overview.rankings:
        return Answer(question, "No model has run on a priced device", "plain")
    if overview.rankings[0].emulated:
        return Answer(question, "Emulated runs cannot say", "plain")
    return Answer(question, "By samples per dollar of the chips used", "plain")


def answers(overview: Overview) -> list[Answer]:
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
        return "new" if overview.is_fresh(cell) else f"on {day(cell.files.run)}"
    is_older = len(before) == len(cell.earlier)
    return f"since {day(before[-1])}" + " or before" * is_older


def machine_note(machine: Machine) -> str:
    attempt, how = machine.entry.attempt, "was never seen to be deleted"
    fate = {"leaked": how, "held": "is held for debugging"}.get(machine.fate, "is up")
    return f"{attempt.name} in {attempt.zone} {fate}"


def where(change: Change) -> str:
    key = change.key
    is_host = key.device == "cpu" and key.chips_used == 0
    return (key.target or "") + " · cpu" * is_host


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.005 or not amount else "under $0.01"


def day(run: str) -> str:
    time = run_time(run)
    return f"{time:%Y-%m-%d}" if time else run


def _tone(is_mild: bool) -> Tone:
    return "wary" if is_mild else "bad"

"""Builds the short message that a notifier sends about one run."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from accelbench_provider.reporting import headlines
from accelbench_provider.reporting.markdown import code, counted, shortened
from accelbench_provider.reporting.overview.grid import Cell
from accelbench_provider.reporting.overview.loader import Overview
from accelbench_provider.reporting.overview.runs import RunReport
from accelbench_provider.reporting.summary import is_plain_url
from accelbench_provider.results.history.changes import Change
from accelbench_provider.spec.machine_choice import label_of

# For each section. Slack folds a message of more than a few dozen lines.
MAX_LINES = 8
MAX_LINE_LENGTH = 200

# Slack reads `<!channel>` even within a code span, and a template may put the text into HTML.
_SAFE_CHARACTERS = str.maketrans({"<": "\u2039", ">": "\u203a", "`": "'"})


@dataclass(frozen=True, kw_only=True)
class Digest:
    """The `digest` variable of a notifier's templates. Its lists hold plain, unescaped lines."""

    fleet: str
    run: str
    passed: bool = False
    emulated: bool = False
    smoke: bool = False
    problems: tuple[str, ...] = ()
    new_failures: tuple[str, ...] = ()
    recoveries: tuple[str, ...] = ()
    regressions: tuple[str, ...] = ()
    leaks: tuple[str, ...] = ()
    # How many lines were cut from each list, in the order of `_sections`.
    more: tuple[int, ...] = (0, 0, 0, 0, 0)
    still_failing: int = 0
    # US dollars at list prices. None if that is unknown.
    cost: float | None = None
    links: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        marks = ("[EMULATED] " if self.emulated else "") + ("[SMOKE] " if self.smoke else "")
        counts = [counted(count, name, _plural(name)) for name, _, count in self._sections()]
        return f"{marks}{self.fleet}: {', '.join(['passed' if self.passed else 'FAILED', *counts])}"

    @property
    def text(self) -> str:
        """The message as plain text, with nothing that Slack or Markdown would act on."""
        lines = [self.title]
        for name, shown, count in self._sections():
            lines += ["", f"{_plural(name).capitalize()}:"]
            lines += (f"- {code(line.translate(_SAFE_CHARACTERS))}" for line in shown)
            lines += [f"- and {count - len(shown):,} more"] if count > len(shown) else []
        links = (link.translate(_SAFE_CHARACTERS) for link in self.links)
        return "\n".join([*lines, "", self._footer(), *links])

    @property
    def html(self) -> str:
        parts = [f"<p><b>{html.escape(self.title)}</b></p>"]
        for name, shown, count in self._sections():
            lines = [*shown, f"and {count - len(shown):,} more"] if count > len(shown) else shown
            items = "".join(f"<li>{html.escape(line)}</li>" for line in lines)
            parts.append(f"<p>{_plural(name).capitalize()}:</p><ul>{items}</ul>")
        parts.append(f"<p>{html.escape(self._footer())}</p>")
        for link in self.links:
            text = html.escape(link)
            parts.append(f'<p><a href="{text}">{text}</a></p>' if is_plain_url(link) else text)
        return "\n".join(parts)

    def __str__(self) -> str:
        return self.text

    def _sections(self) -> Iterator[tuple[str, Sequence[str], int]]:
        names = ("leak", "problem", "new failure", "regression", "recovery")
        lists = (self.leaks, self.problems, self.new_failures, self.regressions, self.recoveries)
        for name, lines, more in zip(names, lists, self.more, strict=True):
            if lines:
                yield name, lines, len(lines) + more

    def _footer(self) -> str:
        cost = "unknown" if self.cost is None else f"about {headlines.dollars(self.cost)}"
        if self.emulated or self.cost == 0:
            cost = "nothing, as it was emulated" if self.emulated else "nothing"
        old = f" Still failing: {self.still_failing:,}." if self.still_failing else ""
        return f"Cost: {cost}.{old} Run {self.run}."


def digest_of(
    overview: Overview, run: RunReport, confirmed: Sequence[Change], links: Iterable[str | None]
) -> Digest:
    """Build a run's digest. `confirmed` are the changes that this run is the first to confirm."""

    def named(cell: Cell) -> str:
        return f"{overview.name_of(cell)} on {overview.grid.labels[cell.column]}"

    def described(change: Change) -> str:
        return headlines.change_line(change, overview.name_of(change))

    fresh = [cell for cell in overview.failures if cell.files.run == run.id]
    new = [cell for cell in fresh if headlines.is_new_failure(overview, cell)]
    unsent = (d for d in overview.deliveries if d.has_failed)
    # A suite's change is small, but must not be among the lines that are cut.
    regressions = sorted(
        (change for change in confirmed if change.is_open),
        key=lambda change: (not change.benchmarks, -abs(change.change or 0)),
    )
    lists = (
        [
            f"{target.name}: {headlines.machine_note(machine)}"
            + (f" (run {r.id})" if r.id != run.id else "")
            for r in overview.recent
            for target, machine in r.machines("leaked")
            if run.emulated or not r.emulated
        ],
        [
            *(f"{target.name}: {line}" for target in run.targets for line in target.run_problems),
            *(f"{delivery.sink} was not sent: {delivery.detail}" for delivery in unsent),
            *(described(change) for change in confirmed if change.verdict == "stopped"),
        ],
        [f"{named(cell)}: {cell.status}: {cell.error}" for cell in new],
        list(map(described, regressions)),
        [
            *_recovered_targets(overview, run),
            *(named(c) for c in overview.recoveries if c.files.run == run.id),
        ],
    )
    leaks, problems, failures, slower, recoveries = (
        tuple(shortened(line, MAX_LINE_LENGTH) for line in lines[:MAX_LINES]) for lines in lists
    )
    urls = (d.url for d in overview.deliveries if is_plain_url(d.url))
    return Digest(
        fleet=run.fleet,
        run=run.id,
        passed=run.state == "passed",
        emulated=run.emulated,
        smoke=run.smoke,
        problems=problems,
        new_failures=failures,
        recoveries=recoveries,
        regressions=slower,
        leaks=leaks,
        more=tuple(max(len(lines) - MAX_LINES, 0) for lines in lists),
        still_failing=len(fresh) - len(new),
        cost=run.cost if all(target.is_cost_known for target in run.targets) else None,
        links=tuple(filter(None, [*links, *urls])),
    )


def _recovered_targets(overview: Overview, run: RunReport) -> Iterator[str]:
    earlier = [t for r in overview.recent if r.id < run.id for t in r.targets if t.machines]
    for target in run.targets:
        last = next((t for t in earlier if label_of(t.name) == label_of(target.name)), None)
        if last and target.ran_to_the_end and not last.ran_to_the_end:
            yield f"{target.name} ran to the end again"


def _plural(name: str) -> str:
    return "recoveries" if name == "recovery" else f"{name}s"

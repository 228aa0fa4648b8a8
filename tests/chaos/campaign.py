"""Runs many seeds, and adds up their results."""

from collections import Counter
from dataclasses import dataclass, field

from tests.chaos.scenarios import draw
from tests.chaos.simulation import Simulation


@dataclass
class Totals:
    lifecycles: int = 0
    # Each is a seed, a promise, and how it was broken.
    broken: list = field(default_factory=list)
    # In how many lifecycles each thing happened.
    seen: Counter = field(default_factory=Counter)
    # The longest that a resource was left after its expiry while it could have been deleted.
    longest_overdue: float = 0.0
    # The largest part of a max_cost that was billed.
    worst_spending: float = 0.0

    def __add__(self, other):
        return Totals(
            self.lifecycles + other.lifecycles,
            self.broken + other.broken,
            self.seen + other.seen,
            max(self.longest_overdue, other.longest_overdue),
            max(self.worst_spending, other.worst_spending),
        )


def run_seeds(seeds):
    return sum(map(_run_seed, seeds), Totals())


def _run_seed(seed):
    scenario = draw(seed)
    simulation = Simulation(scenario).run()
    audit = simulation.audit
    seen = {what for what, count in simulation.seen.items() if count}
    seen |= {f"target: {setup.kind}" for setup in scenario.targets}
    seen |= {f"assumption: {name} = {value}" for name, value in scenario.assumptions.items()}
    seen |= {f"fault: {name}" for name, _ in scenario.faults if simulation.has_fired(name)}
    broken = [(seed, promise, detail) for promise, detail in audit.broken.items()]
    return Totals(1, broken, Counter(seen), audit.longest_overdue, audit.spending)

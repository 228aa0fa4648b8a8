"""`python -m tests.chaos`: seeded lifecycles, planted bugs and the table of guards, as Markdown.

It exits 1 if a promise is broken or a planted bug goes uncaught.
"""

import argparse
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

from tests.chaos import bugs, guards
from tests.chaos.audit import PROMISES
from tests.chaos.campaign import Tally, play
from tests.chaos.reaper import PERIOD
from tests.chaos.scenarios import OTHER_SEEDS, draw
from tests.chaos.simulation import Simulation
from tests.chaos.switchboard import CHANGES
from tests.chaos.timeline import START

# Without --seed or --lifecycles.
CAMPAIGNS = (range(10_000), range(OTHER_SEEDS, OTHER_SEEDS + 5_000))
BATCH = 100
MAX_LISTED = 20


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--lifecycles", type=positive, metavar="N")
    parser.add_argument("--seed", type=int, metavar="S", help="the first seed")
    parser.add_argument("--jobs", type=positive, default=os.cpu_count(), metavar="J")
    parser.add_argument("--replay", type=int, metavar="S", help="tell one seed's story, and stop")
    asked = parser.parse_args(arguments)
    if asked.replay is not None:
        return replay(asked.replay)

    campaigns = CAMPAIGNS
    if (asked.seed, asked.lifecycles) != (None, None):
        first = asked.seed or 0
        campaigns = (range(first, first + (asked.lifecycles or len(CAMPAIGNS[0]))),)
    with ProcessPoolExecutor(asked.jobs) as pool:
        tallies = [campaign(pool, seeds) for seeds in campaigns]
        catches = list(pool.map(bugs.hunt, bugs.BUGS))
        print("\n## Planted bugs\n\n" + bugs.table(catches), flush=True)
        print("\n## Guards: billing stops / the resource goes\n\n" + guards.table(pool.map))
    times = os.times()
    print(f"\nCPU time: {times.children_user + times.children_system:.0f} s.")
    return int(any(tally.broken for tally in tallies) or None in catches)


def campaign(pool, seeds):
    batches = (seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH))
    tally = Tally()
    for batch in pool.map(play, batches):
        tally += batch
        broken = [f"{seed} ({promise})" for seed, promise, _ in batch.broken]
        if broken or tally.lifecycles % (10 * BATCH) == 0:
            print(f"{tally.lifecycles:,} played.", *broken, file=sys.stderr)
    print_lifecycles(tally, seeds)
    return tally


def print_lifecycles(tally, seeds):
    print(f"## {tally.lifecycles:,} lifecycles, seeds {seeds[0]} to {seeds[-1]}\n")
    print("| Promise | Broken in |\n|---|---|")
    for promise, words in PROMISES.items():
        print(f"| {words} | {sum(each[1] == promise for each in tally.broken)} |")
    print(
        f"\nThe longest that an expired resource was left: {tally.worst_neglect:.0f} s, with a "
        f"period of {PERIOD} s. The most of a `max_cost` that was billed: "
        f"{tally.worst_spending:.0%}.\n"
    )
    for seed, promise, detail in tally.broken[:MAX_LISTED]:
        print(f"- `--replay {seed}`: {promise}, {detail}")
    print("\n| What happened | In lifecycles |\n|---|---|")
    for what, count in sorted(tally.seen.items()):
        print(f"| {what} | {count:,} |", flush=True)


def replay(seed):
    simulation = Simulation(draw(seed)).run()
    changes = (call for call in simulation.world.calls if call.method.startswith(CHANGES))
    calls = [(call.time - START, f"> {call.method} {call.resource}") for call in changes]
    print(simulation.scenario)
    for time, line in sorted(simulation.log + calls, key=lambda event: event[0]):
        print(f"{time:7.0f} {line}")
    for promise, detail in simulation.audit.broken.items():
        print(f"Broken: {PROMISES[promise]}, {detail}")
    if simulation.error:
        traceback.print_exception(simulation.error)
    return int(bool(simulation.audit.broken))


if __name__ == "__main__":
    sys.exit(main())

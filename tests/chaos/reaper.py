"""The production reaper, run on its period as its DAG runs it."""

from accelbench_provider.lifecycle.reaper import Reaper
from tests.chaos.timeline import START

# The schedule and the execution_timeout of `reaper_dag`, whose task is not retried.
PERIOD, TIMEOUT = 900, 840


def keep_reaping(simulation, phase):
    timeline, audit, due = simulation.timeline, simulation.audit, START + phase * PERIOD
    while True:
        timeline.sleep(due - timeline.now)
        process = timeline.spawn("reaper", lambda: _reap(simulation))
        process.waiters.append(timeline.current)
        timeline.sleep(TIMEOUT)
        process.waiters.clear()
        timeline.kill(process)
        audit.on_reaped()
        due += PERIOD


def _reap(simulation):
    timeline, groups = simulation.timeline, simulation.groups
    targets = [group.target for group in groups if simulation.scenario.reaper_knows_targets]
    installation = groups[0].plan.installation
    reaper = Reaper(
        simulation.store, installation, targets, simulation, timeline.clock, timeline.sleep
    )
    result = reaper.reap()
    for line in [*result.candidates, *result.problems]:
        simulation.write_log(f"reaper: {line}")
    simulation.seen["the reaper spared a machine"] += result.spared

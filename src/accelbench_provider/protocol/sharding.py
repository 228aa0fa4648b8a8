"""Divides a plan's experiments among machines. Airflow and each machine get the same answer."""

from __future__ import annotations

import heapq
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.plan import Experiment, Plan

Estimate = Callable[[Experiment], float]

# How much later a run may end for the sake of keeping each model on one machine.
TOLERANCE = 1.03


def estimator(plan: Plan) -> Estimate:
    """Return a function that predicts an experiment's seconds. A new one gets the average."""
    usual = statistics.fmean(plan.durations.values()) if plan.durations else 1.0
    return lambda experiment: plan.durations.get(experiment.label, usual)


def shards_of(plan: Plan) -> list[list[Experiment]]:
    return balance(plan.experiments(), plan.shards, estimator(plan))


def share_of(plan: Plan, attempt: Attempt, worker: int) -> list[Experiment]:
    """List what one host of one shard measures. Every host gets the data-parallel experiments."""
    shard = shards_of(plan)[attempt.shard]
    alone = [experiment for experiment in shard if not experiment.data_parallel]
    own = {id(e) for e in balance(alone, attempt.workers, estimator(plan))[worker]}
    return [e for e in shard if e.data_parallel or id(e) in own]


def balance(
    experiments: Sequence[Experiment], count: int, estimate: Estimate
) -> list[list[Experiment]]:
    """Divide the experiments into `count` shares of about equal duration, keeping their order.

    A model stays on one machine where that costs little, so that no difference between machines
    passes for one between its backends.
    """
    if count == 1:
        return [list(experiments)]
    seconds = [estimate(experiment) for experiment in experiments]
    models: dict[object, list[int]] = defaultdict(list)
    for index, experiment in enumerate(experiments):
        models[experiment.workload, experiment.model.identity].append(index)
    together, longest = _assign(models.values(), seconds, count)
    apart, shortest = _assign(([index] for index in range(len(seconds))), seconds, count)
    shares = together if longest <= TOLERANCE * shortest else apart
    return [[experiments[index] for index in sorted(share)] for share in shares]


def _assign(
    groups: Iterable[list[int]], seconds: Sequence[float], count: int
) -> tuple[list[list[int]], float]:
    """Give each group, longest first, to the shortest share. Also returns the longest time."""
    shares: list[list[int]] = [[] for _ in range(count)]
    lengths = [(0.0, number) for number in range(count)]
    weighed = [(sum(seconds[index] for index in group), group) for group in groups]
    for weight, group in sorted(weighed, key=lambda pair: -pair[0]):
        length, number = lengths[0]
        shares[number] += group
        heapq.heapreplace(lengths, (length + weight, number))
    return shares, max(lengths)[0]

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider.protocol.cases import Model
from accelbench_provider.protocol.plan import Plan, WorkloadPlan
from accelbench_provider.protocol.sharding import TOLERANCE, shards_of


def plan_of(seconds, shards, modes=("eval",)):
    models = tuple(Model(f"m{index}", "builtin", {}) for index in range(len(seconds)))
    plan = Plan(
        "f", "r", "t", "i", "t", "cpu", (WorkloadPlan("models", models, modes, ("eager",)),)
    )
    durations = {e.name: seconds[int(e.model.name[1:])] for e in plan.experiments()}
    return replace(plan, shards=shards, durations=durations)


@given(st.lists(st.floats(0, 5000), min_size=1, max_size=40), st.integers(1, 12))
def test_every_experiment_has_one_shard_and_none_is_far_longer_than_the_rest(seconds, count):
    plan = plan_of(seconds, count, ("eval", "train"))
    shards = shards_of(plan)
    assert sorted(e.key for s in shards for e in s) == sorted(e.key for e in plan.experiments())
    longest = max(sum(plan.durations[e.name] for e in shard) for shard in shards)
    assert longest <= TOLERANCE * (2 * sum(seconds) / count + max(seconds)) + 1e-6


def test_a_model_stays_on_one_machine_unless_that_would_hold_the_run_up():
    def models(seconds):
        shards = shards_of(plan_of(seconds, 2, ("eval", "train")))
        return [[e.model.name for e in shard] for shard in shards]

    assert models([4, 2, 2]) == [["m0", "m0"], ["m1", "m1", "m2", "m2"]]
    assert models([9, 1]) == [["m0", "m1"], ["m0", "m1"]]

from datetime import timedelta

import pytest
from airflow.providers.common.compat.sdk import DAG, BaseOperator, TaskGroup, task

from accelbench_provider import (
    Command,
    Local,
    Models,
    SpecError,
    benchmark,
    bisect_revisions,
    check_regressions,
    compare_revisions,
    report,
)
from accelbench_provider.testing import check_dag
from accelbench_provider.testing.integrity.simulation import Simulation

JOB = Command("true", source="https://example.com/a.git")


def by_name(group, argument):
    return {each.task_id.rpartition(".")[2]: getattr(each, argument) for each in group}


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("wire", [lambda g, t: g >> t, lambda g, t: t << g, lambda g, t: [g] >> t])
def test_a_task_after_a_group_waits_for_collect_and_hides_no_failure(wire, is_nested):
    with DAG("plain", schedule=None) as dag:
        with TaskGroup("outer") as outer:
            group = benchmark(JOB, on=Local(), group_id="g")
        after = BaseOperator(task_id="after", trigger_rule="all_done")
        wire(outer if is_nested else group, after)
    assert after.upstream_task_ids == {"outer.g.run", "outer.g.collect"}
    simulation = Simulation(dag)
    assert not any(simulation.is_green(simulation.states(each.task_id)) for each in group)
    assert check_dag(dag) == []


@pytest.mark.parametrize("builder", [benchmark, compare_revisions, bisect_revisions])
def test_a_group_has_an_id_an_output_and_arguments_for_its_tasks(builder):
    with DAG("plain", schedule=None) as dag:
        group = builder(JOB, on=Local(), group_id="mine", operator_args={"pool": "tpus"})
        task(lambda url: url, task_id="read")(group.output)
    assert dag.get_task("read").upstream_task_ids == {"mine.collect"}
    assert set(by_name(group, "pool").values()) == {"tpus"}
    assert check_dag(dag) == []


@pytest.mark.parametrize(("retries", "teardowns"), [(0, 10), ("2", 10), (25, 25)])
@pytest.mark.parametrize("where", ["dag", "group", "operator_args"])
def test_only_teardown_overrides_the_users_retries(where, retries, teardowns):
    given = {where: {"retries": retries}}
    with (
        DAG("plain", schedule=None, default_args=given.get("dag", {})) as dag,
        TaskGroup("outer", default_args=given.get("group", {})),
    ):
        group = benchmark(Models("mlp"), on=Local(), operator_args=given.get("operator_args"))
        if where != "operator_args":
            check_regressions(group)
            report(group)
    others = {each.task_id: each.retries for each in dag.tasks if each.retries != int(retries)}
    assert others == ({} if retries == teardowns else {"outer.local-cpu.teardown": teardowns})


def test_no_operator_args_can_hold_back_a_teardown():
    hour = timedelta(hours=1)
    risky = {"execution_timeout": hour, "retry_delay": hour, "priority_weight": 2}
    risky |= {"trigger_rule": "none_failed", "depends_on_past": True, "wait_for_downstream": True}
    with DAG("plain", schedule=None) as dag:
        group = benchmark(JOB, on=Local(), operator_args=risky)
    assert all(by_name(group, key)["plan"] == value for key, value in risky.items())
    assert not any(by_name(group, key)["teardown"] == value for key, value in risky.items())
    assert check_dag(dag) == []


@pytest.mark.parametrize(
    ("calls", "said"),
    [
        ([{"operator_args": {"pol": "a"}}], r"(?s)operator_args: .*pol"),
        ([{"operator_args": {"task_id": "a"}}], "cannot set task_id"),
        ([{"operator_args": "pool"}], "takes a mapping"),
        ([{"group_id": ""}], "cannot be a group_id"),
        ([{"group_id": "a"}, {"group_id": "a", "on": Local(name="b")}], "'a' is taken"),
        ([{"group_id": "a"}, {"group_id": "b"}], "different `name`"),
    ],
)
def test_a_wrong_id_or_argument_is_refused(calls, said):
    with pytest.raises(SpecError, match=said), DAG("plain", schedule=None):
        [benchmark(JOB, **{"on": Local()} | call) for call in calls]

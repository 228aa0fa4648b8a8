"""The checks on one DAG. tests/system/scheduler compares their simulation with real Airflow."""

from datetime import timedelta
from importlib.metadata import version

import pytest
from airflow.providers.common.compat.sdk import (
    DAG,
    BaseBranchOperator,
    BaseOperator,
    BaseSensorOperator,
    TaskGroup,
)

from accelbench_provider import Local, Models, benchmark
from accelbench_provider.operators.machines import ProvisionOperator
from accelbench_provider.testing import check_dag

HOUR = timedelta(hours=1)


class Task(BaseOperator):
    def execute(self, context):
        return self.task_id


class Branch(BaseBranchOperator):
    def choose_branch(self, context):
        return None


class Sensor(BaseSensorOperator):
    def __init__(self, *, thing=None, deferrable=False, **kwargs):
        super().__init__(**kwargs)
        self.thing = thing
        self.deferrable = deferrable

    def poke(self, context):
        return False


class Job(BaseOperator):
    def __init__(self, *, deferrable=False, wait_for_completion=True, limit=None, **kwargs):
        super().__init__(**kwargs)
        self.deferrable = deferrable
        self.wait_for_completion = wait_for_completion
        self.limit = limit

    def execute(self, context):
        if self.deferrable:
            self.defer(trigger=None, method_name="execute", timeout=self.limit)


class AlwaysDefers(BaseOperator):
    def execute(self, context):
        self.defer(trigger=None, method_name="execute")


class DefersForAnHour(BaseOperator):
    def execute(self, context):
        self.defer(trigger=None, method_name="execute", timeout=HOUR)


@pytest.fixture
def dag():
    with DAG("checked", schedule=None) as dag:
        yield dag


def group(name="a"):
    return benchmark(Models("mlp"), on=Local("cpu", name=name))


def task_of(tasks, name):
    return tasks.get_child_by_label(name)


def verdict(name="a"):
    return task_of(group(name), "verdict")


def found(dag):
    return [(problem.check, problem.task_id) for problem in check_dag(dag)]


def cut(tasks, first, second):
    first, second = task_of(tasks, first), task_of(tasks, second)
    first.downstream_task_ids.remove(second.task_id)
    second.upstream_task_ids.remove(first.task_id)


def test_groups_with_tasks_before_after_and_around_them_are_sound(dag):
    with TaskGroup("nested"):
        first = group("a")
    Sensor(task_id="image", timeout=HOUR) >> first >> group("b") >> Task(task_id="after")
    [verdict("c"), verdict("d")] >> Task(task_id="report", trigger_rule="none_failed")

    assert check_dag(dag) == []


def test_a_problem_names_its_file_dag_task_cause_and_remedy(dag):
    dag.fileloc = "/dags/nightly.py"
    Sensor(task_id="image")

    assert [str(problem) for problem in check_dag(dag)] == [
        "/dags/nightly.py, DAG checked, task image: this sensor waits for Airflow's default of 7 "
        "days, or longer. Set its `timeout` to the longest wait that makes sense."
    ]


def test_a_provision_is_not_covered_by_another_targets_teardown(dag):
    plan = task_of(group("a"), "plan")
    with DAG("other", schedule=None):
        other = task_of(group("b"), "plan")
    plan >> ProvisionOperator(
        task_id="rent",
        benchmark_group=other.benchmark_group,
        benchmark_settings=other.benchmark_settings,
    )

    assert found(dag) == [("teardown", "rent")]


@pytest.mark.parametrize(
    ("rewire", "cause"),
    [
        (lambda g: setattr(task_of(g, "teardown"), "is_teardown", False), "not marked"),
        (lambda g: setattr(task_of(g, "teardown"), "trigger_rule", "all_success"), "all_success"),
        (lambda g: setattr(task_of(g, "teardown"), "depends_on_past", True), "depends_on_past"),
        (lambda g: setattr(task_of(g, "plan"), "is_setup", False), "its setup task"),
        (lambda g: cut(g, "plan", "teardown"), "its setup task"),
        (lambda g: cut(g, "provision", "teardown"), "does not wait for a.provision"),
        (lambda g: cut(g, "run", "teardown"), "does not wait for a.run"),
        (lambda g: task_of(g, "collect") >> task_of(g, "teardown"), "waits for a.collect"),
        (lambda g: Task(task_id="upload") >> task_of(g, "teardown"), "waits for upload"),
        (lambda g: Task(task_id="approve") >> task_of(g, "run"), "waits for approve"),
    ],
)
def test_a_teardown_that_may_not_run_or_may_be_held_back_is_found(dag, rewire, cause):
    rewire(group())

    (problem,) = (problem for problem in check_dag(dag) if problem.check == "teardown")
    assert problem.task_id == "a.teardown"
    assert cause in problem.cause


def test_dagrun_timeout_is_a_problem_only_once_a_machine_is_rented():
    with DAG("timed", schedule=None, dagrun_timeout=HOUR) as dag:
        Task(task_id="work")
        assert found(dag) == []
        group()

    assert found(dag) == [("teardown", None)]


@pytest.mark.parametrize(
    ("operator", "arguments", "limited"),
    [
        (Sensor, {}, False),
        (Sensor, {"timeout": HOUR}, True),
        (Sensor, {"execution_timeout": HOUR}, True),
        (Sensor, {"execution_timeout": HOUR, "mode": "reschedule"}, False),
        (Sensor, {"deferrable": True}, False),
        (Sensor, {"deferrable": True, "timeout": 60}, True),
        (Job, {}, False),
        (Job, {"execution_timeout": HOUR}, True),
        (Job, {"wait_for_completion": False}, True),
        (Job, {"deferrable": True}, False),
        (Job, {"deferrable": True, "limit": HOUR}, True),
        (Job, {"deferrable": True, "execution_timeout": HOUR}, version("apache-airflow") < "3"),
        (AlwaysDefers, {}, False),
        (DefersForAnHour, {}, True),
    ],
)
def test_a_wait_needs_a_limit_that_airflow_enforces(dag, operator, arguments, limited):
    operator(task_id="wait", **arguments)

    assert found(dag) == ([] if limited else [("wait", "wait")])


def test_a_mapped_sensor_needs_a_limit_too(dag):
    Sensor.partial(task_id="endless").expand(thing=[1, 2])
    Sensor.partial(task_id="limited", timeout=60).expand(thing=[1, 2])

    assert found(dag) == [("wait", "endless")]


@pytest.mark.parametrize("rule", ["all_done", "one_failed", "all_failed", "none_skipped", "always"])
def test_a_last_task_that_succeeds_after_a_failed_verdict_hides_it(dag, rule):
    verdict() >> Task(task_id="notify", trigger_rule=rule)

    (problem,) = check_dag(dag)
    assert (problem.check, problem.task_id) == ("failure", "a.verdict")
    assert f"notify ({rule})" in problem.cause


def test_the_remedy_for_a_hidden_failure_fixes_it(dag):
    last = verdict()
    last >> Task(task_id="notify", trigger_rule="all_done")
    assert 'trigger_rule="none_failed"' in check_dag(dag)[0].remedy

    last >> Task(task_id="end", trigger_rule="none_failed")

    assert check_dag(dag) == []


def test_a_filtered_target_can_hide_anothers_failure_from_a_task_that_needs_both(dag):
    [verdict("a"), verdict("b")] >> Task(task_id="report")

    assert found(dag) == [("failure", "a.verdict"), ("failure", "b.verdict")]
    assert "with b.plan skipped" in check_dag(dag)[0].cause


def test_the_only_target_is_never_filtered_out(dag):
    [verdict(), Task(task_id="notes")] >> Task(task_id="report")

    assert check_dag(dag) == []


def test_a_branch_not_taken_or_a_soft_sensor_can_hide_a_failure(dag):
    optional = Task(task_id="optional")
    Branch(task_id="branch") >> optional
    [Task(task_id="one"), optional] >> Task(task_id="join")
    soft = Sensor(task_id="soft", soft_fail=True, timeout=60)
    [Task(task_id="two"), soft] >> Task(task_id="end")

    assert found(dag) == [("failure", "one"), ("failure", "two")]


def test_a_teardown_of_ones_own_hides_its_failure_or_that_of_the_work_before_it(dag):
    Task(task_id="one") >> Task(task_id="ignored").as_teardown()
    Task(task_id="two") >> Task(task_id="counted").as_teardown(on_failure_fail_dagrun=True)

    assert found(dag) == [("failure", "ignored"), ("failure", "two")]


def test_a_verdict_does_not_cover_a_task_that_it_does_not_wait_for(dag):
    tasks = group()
    cut(tasks, "collect", "verdict")
    task_of(tasks, "collect") >> Task(task_id="notify", trigger_rule="all_done")

    assert found(dag) == [("failure", "a.collect")]

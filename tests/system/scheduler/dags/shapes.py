"""Airflow DAGs of many shapes. The scheduler passes empty tasks without running them."""

import itertools

from airflow.providers.common.compat.sdk import DAG, AirflowSkipException, BaseOperator, TriggerRule

try:
    from airflow.providers.standard.operators.empty import EmptyOperator
except ImportError:
    from airflow.operators.empty import EmptyOperator


class Work(BaseOperator):
    def execute(self, context):
        raise (AirflowSkipException if self.task_id == "skips" else RuntimeError)(self.task_id)


def empty(name, rule="all_success"):
    return EmptyOperator(task_id=name, trigger_rule=rule)


with DAG("rules", schedule=None) as rules:
    skips, fails, passes, blocked = Work(task_id="skips"), Work(task_id="fails"), *map(empty, "pb")
    skips >> empty("then", "all_done") >> fails >> blocked
    kinds = [skips, fails, passes, blocked]
    for rule in sorted({rule.value for rule in TriggerRule} - {"dummy", "none_failed_or_skipped"}):
        for upstream in [*zip(kinds), *itertools.combinations(kinds, 2)]:
            list(upstream) >> empty(".".join([rule, *(task.task_id for task in upstream)]), rule)

with DAG("teardown_ignored", schedule=None) as teardown_ignored:
    Work(task_id="fails") >> empty("tidy").as_teardown()

with DAG("teardown_counted", schedule=None) as teardown_counted:
    Work(task_id="fails") >> empty("tidy").as_teardown(on_failure_fail_dagrun=True)

with DAG("setup_fails", schedule=None) as setup_fails:
    setup = Work(task_id="fails")
    tidy = empty("tidy").as_teardown(setups=setup)
    setup >> empty("first") >> empty("second", "all_done") >> tidy

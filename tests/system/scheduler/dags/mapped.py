"""An Airflow DAG that maps a group over a task's output."""

from pathlib import Path

from airflow.providers.common.compat.sdk import task, task_group

from accelbench_provider import (
    Command,
    Local,
    benchmark,
    benchmark_dag,
    check_regressions,
    load_results,
    report,
)


@task
def codes():
    return [0, 3]


@task_group
def each(code):
    job = Command(["sh", "-c", "exit $CODE"], name="job", env={"CODE": code})
    return benchmark(job, on=Local("cpu", name="here"), group_id="measure", deferrable=False)


@task
def read(urls):
    return sorted(set(load_results(list(urls))["target"].to_pylist()))


@task(trigger_rule="all_done")
def whatever_happened():
    pass


with benchmark_dag("mapped", results=Path(__file__).parents[1] / "results"):
    group = each.expand(code=codes())
    read(group.output)
    group >> whatever_happened()
    check_regressions(group)
    report(group)

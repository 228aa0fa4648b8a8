"""Airflow DAGs with a group for each phase. They take all that they can from the settings."""

from datetime import timedelta

from airflow.providers.common.compat.sdk import DAG

from accelbench_provider import GkePool, Models, TpuVm, benchmark, benchmark_dag

SUITE = Models("mlp", modes="eval", backends="eager", repeats=2)


def add_groups(dag, on_gke):
    with dag:
        for phase in ("provision", "run", "teardown"):
            name = f"in-{phase}"
            tpu = TpuVm("v4-8", zones="us-central2-b", name=name)
            benchmark(SUITE, on=GkePool("L4", name=name) if phase == on_gke else tpu)
    for task in dag.tasks:
        # This Airflow is quick to take a slow task for dead, and each time costs a retry.
        task.retries, task.retry_delay = 10, timedelta(seconds=1)


add_groups(benchmark_dag("deferred", max_active_runs=10), on_gke="run")
add_groups(benchmark_dag("in_slots", max_active_runs=10, deferrable=False), on_gke="provision")
add_groups(DAG("timed", schedule=None, dagrun_timeout=timedelta(hours=1)), on_gke="provision")

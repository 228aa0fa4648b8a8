"""Finds what slowed a benchmark. This airflow DAG runs only when triggered."""

from accelbench_provider import fleet_dag

dag = fleet_dag("configs/bisection.yaml")

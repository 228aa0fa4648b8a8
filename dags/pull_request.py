"""Compares a pull request with its base. This airflow DAG runs only when triggered."""

from accelbench_provider import fleet_dag

dag = fleet_dag("configs/pull_request.yaml")

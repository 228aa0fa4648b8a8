"""Qualifies a release on TorchBench. This airflow DAG runs only when triggered."""

from accelbench_provider import fleet_dag

dag = fleet_dag("configs/torchbench_release.yaml")

"""Deletes expired, failed and abandoned machines. Leave this airflow DAG unpaused."""

from accelbench_provider import reaper_dag

dag = reaper_dag(
    "configs/nightly.yaml",
    "configs/torchbench_release.yaml",
    "configs/pull_request.yaml",
    "configs/bisection.yaml",
)

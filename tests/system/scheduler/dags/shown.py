"""Airflow DAGs whose reports and machines the page shows, each with its results elsewhere."""

from pathlib import Path

from airflow.providers.common.compat.sdk import DAG

from accelbench_provider import Local, Models, benchmark, benchmark_dag

FOLDER = Path(__file__).parents[1]
SUITE = Models("mlp", modes="eval", backends="eager")

# In the configured bucket, which takes a connection from Airflow's database.
with benchmark_dag("shown"):
    benchmark(SUITE, on=Local("cpu"))

with DAG("hidden.plain", schedule=None):
    benchmark(SUITE, on=Local("cpu"), results=FOLDER / "hidden")

with benchmark_dag("unreachable", results="gs://no-such-bucket"):
    benchmark(SUITE, on=Local("cpu"))

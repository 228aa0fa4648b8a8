"""The nightly benchmarks. They start when image_build.py has built their images."""

from airflow.providers.common.compat.sdk import Asset

from accelbench_provider import fleet_dag

dag = fleet_dag("configs/nightly.yaml", schedule=[Asset("accelbench-nightly-images")])

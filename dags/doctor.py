"""Checks both fleets as the airflow workers' own identity. This DAG rents nothing."""

from accelbench_provider import doctor_dag

dag = doctor_dag("configs/nightly.yaml", "configs/torchbench_release.yaml")

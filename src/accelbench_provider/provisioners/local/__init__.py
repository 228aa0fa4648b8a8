"""Targets on the machine that runs the Airflow task."""

"""The `accelbench` command. Airflow is imported only where it is needed, as by `run`."""

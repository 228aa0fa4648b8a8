"""The `accelbench` command. It imports Airflow only in the processes that `run` starts."""

from importlib.metadata import version

AIRFLOW_3 = not version("apache-airflow").startswith("2.")

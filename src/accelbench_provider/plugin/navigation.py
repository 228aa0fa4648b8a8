"""The page's title and path in Airflow's navigation."""

TITLE = "Benchmarks"
PREFIX = "/accelbench"

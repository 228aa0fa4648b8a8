"""An Airflow DAG that builds a fleet's images."""

from airflow.providers.common.compat.sdk import DAG, Asset

from accelbench_provider import build_images

with DAG("images", schedule=None):
    # Queued again before it has heard that the last poke ended, a task looks killed to Airflow 3.
    build_images("images.yaml", outlets=[Asset("accelbench://images")], poke_interval=20)

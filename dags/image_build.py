"""Builds the nightly's images every day, which starts it, and the release's when triggered."""

from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import DAG, Asset

from accelbench_provider import build_images

CONFIGS = Path(__file__).absolute().with_name("configs")
ARGUMENTS: dict[str, Any] = {
    "start_date": datetime(2024, 1, 1, tzinfo=timezone.utc),
    "catchup": False,
    "max_active_runs": 1,
    "is_paused_upon_creation": True,
    "tags": ["accelbench", "images"],
}

with DAG("nightly-images", schedule="0 17 * * *", **ARGUMENTS) as nightly:
    build_images(CONFIGS / "nightly.yaml", outlets=[Asset("accelbench-nightly-images")])

with DAG("torchbench-release-images", schedule=None, **ARGUMENTS) as release:
    build_images(CONFIGS / "torchbench_release.yaml")

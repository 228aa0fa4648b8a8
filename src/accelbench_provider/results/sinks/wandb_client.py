"""The process that talks to Weights & Biases: `order.json` in, and `answer.json` out."""

from __future__ import annotations

import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

import wandb

# Seconds before each look at whether a summary has been stored.
_LOOKS = (0, 1, 2, 4, 8, 15)


def upload(entity: str, project: str, offline: bool, runs: list[dict[str, Any]]) -> str | None:
    url = None
    for fields in runs:
        summary = fields.pop("summary")
        if offline:
            for earlier in Path(os.environ["WANDB_DIR"]).glob(f"wandb/offline-*-{fields['id']}"):
                shutil.rmtree(earlier)
            Path(os.environ["WANDB_DIR"]).mkdir(parents=True, exist_ok=True)
        run = wandb.init(
            entity=entity,
            project=project,
            job_type="benchmark",
            mode="offline" if offline else "online",
            resume=None if offline else "allow",
            # This machine measured nothing, so nothing about it is recorded.
            settings=wandb.Settings(
                console="off",
                silent=True,
                disable_git=True,
                save_code=False,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            ),
            **fields,
        )
        run.summary.update(summary)
        url = None if offline else run.url
        run.finish()
        if not offline:
            _confirm(f"{entity}/{project}/{fields['id']}", summary["accelbench_digest"])
    return url


def _confirm(path: str, digest: str) -> None:
    """`finish` returns as usual when the server has refused the summary."""
    for pause in _LOOKS:
        time.sleep(pause)
        if wandb.Api().run(path).summary_metrics.get("accelbench_digest") == digest:
            return
    raise RuntimeError("the summary was sent, and is not there")


def main() -> None:
    try:
        answer = {"url": upload(**json.loads(Path("order.json").read_text()))}
    except Exception as error:
        answer = {"error": str(error) or type(error).__name__}
    Path("answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main()

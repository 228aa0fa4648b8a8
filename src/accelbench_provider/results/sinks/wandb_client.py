"""The process that talks to Weights & Biases: `order.json` in, and `answer.json` out."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import tempfile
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
            _make_room(Path(os.environ["WANDB_DIR"], "wandb"), fields["id"])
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


def _make_room(folder: Path, id: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # Given a folder that it cannot write to, the client quietly uses a temporary one.
    for each in (folder.parent, folder):
        tempfile.TemporaryFile(dir=each).close()
    for earlier in folder.glob(f"offline-run-*-{id}"):
        shutil.rmtree(earlier)


def _confirm(path: str, digest: str) -> None:
    """`finish` returns as usual when the server has refused the summary."""
    for pause in _LOOKS:
        time.sleep(pause)
        if wandb.Api().run(path).summary_metrics.get("accelbench_digest") == digest:
            return
    raise RuntimeError("the summary was sent, and is not there")


def main() -> None:
    # In case whoever waits for this process is killed first.
    signal.alarm(int(sys.argv[1]))
    try:
        answer = {"url": upload(**json.loads(Path("order.json").read_text()))}
    except Exception as error:
        answer = {"error": str(error) or type(error).__name__}
    Path("answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main()

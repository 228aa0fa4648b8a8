"""The subprocess that uploads to Weights & Biases. Reads request.json, writes response.json."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import tenacity
import wandb

# Seconds to start a run. An id that is refused with a 409 takes all of them.
INIT_TIMEOUT = 30
MAX_DELETIONS = 20


def upload(entity: str, project: str, offline: bool, runs: list[dict[str, Any]]) -> str | None:
    """Send every run, and return the last one's URL. A run that fails stops no other."""
    url, errors = None, []
    for fields in runs:
        try:
            url = _send(entity, project, offline, fields)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return url


def _send(entity: str, project: str, offline: bool, fields: dict[str, Any]) -> str | None:
    summary = fields.pop("summary")
    if offline:
        _prepare_offline_folder(Path(os.environ["WANDB_DIR"], "wandb"), fields["id"])
    with _open_run(entity, project, offline, **fields) as run:
        run.summary.update(summary)
        path, url = f"{entity}/{project}/{run.id}", None if offline else run.url
    if not (offline or _has_summary(path, summary["accelbench_digest"])):
        raise RuntimeError("the summary was sent, and is not there")
    return url


def _open_run(entity: str, project: str, offline: bool, id: str, **fields: Any) -> Any:
    """Start or resume the run. A deleted run's id is refused for ever, so ID-2 follows ID."""
    for candidate in (id, *(f"{id}-{number}" for number in range(2, MAX_DELETIONS + 2))):
        try:
            return wandb.init(
                entity=entity,
                project=project,
                id=candidate,
                job_type="benchmark",
                mode="offline" if offline else "online",
                resume=None if offline else "allow",
                # This machine measured nothing, so nothing about it is recorded.
                settings=wandb.Settings(
                    console="off",
                    silent=True,
                    disable_git=True,
                    save_code=False,
                    init_timeout=INIT_TIMEOUT,
                    x_disable_meta=True,
                    x_disable_stats=True,
                    x_save_requirements=False,
                ),
                **fields,
            )
        except Exception as error:
            if not _was_deleted(candidate, error):
                raise
    raise RuntimeError(f"the run {id} has been deleted too often. Restore it there")


def _was_deleted(id: str, error: Exception) -> bool:
    """Older clients retry a 409 until they time out, and give the reason only in their log."""
    logs = Path(os.environ["WANDB_DIR"], "wandb").glob(f"run-*-{id}/logs/debug-internal.log")
    texts = (str(error), *(log.read_text(errors="replace") for log in logs))
    return any("previously created and deleted" in text for text in texts)


def _prepare_offline_folder(folder: Path, id: str) -> None:
    """Check that the folder is writable, and remove an earlier copy of the run from it."""
    folder.mkdir(parents=True, exist_ok=True)
    # Given a folder that it cannot write to, the client quietly uses a temporary one.
    for each in (folder.parent, folder):
        tempfile.TemporaryFile(dir=each).close()
    for earlier in folder.glob(f"offline-run-*-{id}"):
        shutil.rmtree(earlier)


@tenacity.retry(
    retry=tenacity.retry_if_not_result(bool),
    wait=tenacity.wait_exponential(max=15),
    stop=tenacity.stop_after_attempt(6),
    retry_error_callback=lambda state: False,
)
def _has_summary(path: str, digest: str) -> bool:
    """Poll for the summary, because `finish` returns normally even if the server refused it."""
    return bool(wandb.Api().run(path).summary_metrics.get("accelbench_digest") == digest)


def main() -> None:
    # End this process even if its parent is killed first.
    signal.alarm(int(sys.argv[1]))
    try:
        response = {"url": upload(**json.loads(Path("request.json").read_text()))}
    except Exception as error:
        response = {"error": str(error) or type(error).__name__}
    Path("response.json").write_text(json.dumps(response))


if __name__ == "__main__":
    main()

"""`run --emulate`: the same DAG, with every connection leading to an emulated cloud."""

from __future__ import annotations

import contextlib
import enum
import json
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelbench_provider.cli.console import say
from accelbench_provider.cli.contests import with_other_images
from accelbench_provider.cli.credentials import CommandLineCredentials
from accelbench_provider.cli.embedded import home
from accelbench_provider.cli.request import Request
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.planning import Run
from accelbench_provider.spec.settings import DEFAULT_CONNECTION, Settings
from accelbench_provider.wire.layout import GroupFiles
from accelbench_provider.wire.stores import open_store

_BUCKET = "emulated-results"
_GAPS = {
    "project": "emulated-project",
    "image_repository": "us-docker.pkg.dev/emulated-project/accelbench",
    "cluster": "us-central1/emulated",
}

# A lasting shortage is otherwise waited for as long as a real one, which is hours.
NO_CAPACITY_PATIENCE = 30.0


class Fault(str, enum.Enum):
    stockout = "stockout"
    preempt = "preempt"
    flaky_api = "flaky-api"
    slow_delete = "slow-delete"
    no_capacity = "no-capacity"
    boot_failure = "boot-failure"


def emulated(request: Request, is_named: bool) -> tuple[Request, Path]:
    """The request as the DAG sees it, and the folder that stands behind its bucket.

    Only a folder named on the command line is used, so that the fleet's real results stay real.
    """
    results = request.settings.results
    if not is_named or results is None or "://" in results:
        results = tempfile.mkdtemp(prefix="accelbench-emulated-")
    settings = request.settings.over(Settings.parse(_GAPS)).changed(results=f"gs://{_BUCKET}")
    return replace(request, settings=settings), Path(results)


Affliction = Callable[[Any], contextlib.AbstractContextManager[None]]


def affliction(faults: Collection[Fault], run: Run, groups: list[GroupFiles]) -> Affliction:
    """`groups` are in the folder that stands behind the bucket."""
    from accelbench_provider.testing.mishaps import Victim, afflicting

    victims = []
    for behind in groups:
        files = replace(behind, store=open_store(f"gs://{_BUCKET}"))
        scope = Scope(run.installation, files, CommandLineCredentials())
        victims.append(Victim(behind, scope.attempt_name(1).removesuffix("1")))
    if Fault.no_capacity in faults:
        say(f"With no-capacity, queue_timeout is cut to {NO_CAPACITY_PATIENCE:g} s at most.")
    return lambda cloud: afflicting(cloud, [fault.value for fault in faults], victims)


@contextlib.contextmanager
def emulating(
    request: Request, results: Path, left: list[str], afflict: Affliction | None = None
) -> Iterator[dict[str, str]]:
    """Run the cloud, and give the variables that lead Airflow to it. What it still holds at the
    end is added to `left`."""
    from accelbench_provider.testing.emulator import Cloud
    from accelbench_provider.testing.secrets import stage_secrets
    from accelbench_provider.testing.staging import stage

    say("Emulated: no cloud is used, and every workload runs on this machine's CPU.")
    chosen = [selection for selection in request.selections.values() if not selection.skipped]
    targets = [s.target.resolved(request.settings, s.workloads) for s in chosen]
    with (
        tempfile.TemporaryDirectory(prefix="accelbench-cloud-") as folder,
        Cloud(Path(folder)) as cloud,
        afflict(cloud) if afflict else contextlib.nullcontext(),
    ):
        cloud.add_bucket(_BUCKET, results)
        stage(cloud, [*targets, *with_other_images(request)])
        for target, selection in zip(targets, chosen, strict=True):
            stage_secrets(cloud, target, selection.workloads, request.settings.project)
        extra = cloud.connection_extra()
        connection = json.dumps({"conn_type": "google_cloud_platform", "extra": extra})
        named = {getattr(target, "connection", None) for target in targets}
        ids = {DEFAULT_CONNECTION, request.settings.connection, *named} - {None}
        yield {
            **{home.connection_variable(str(id)): connection for id in ids},
            # For a local target's runner, which has no connection.
            "STORAGE_EMULATOR_HOST": extra["accelbench_emulator"]["storage"],
            "NO_GCE_CHECK": "true",
        }
        left += cloud.resources()

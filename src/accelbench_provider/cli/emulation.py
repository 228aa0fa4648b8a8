"""`run --emulate`: runs the same DAG with every connection pointed at an emulated cloud."""

from __future__ import annotations

import contextlib
import enum
import json
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelbench_provider.cli.checks import comparisons
from accelbench_provider.cli.console import say
from accelbench_provider.cli.credentials import CommandLineCredentials
from accelbench_provider.cli.embedded import home
from accelbench_provider.cli.request import FleetRequest
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.planning import Run
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.targets.images import unrendered_image
from accelbench_provider.stores import open_store, scheme_of

_BUCKET = "emulated-results"
# Settings that a fleet may leave out when it is emulated.
_DEFAULT_SETTINGS = {
    "project": "emulated-project",
    "image_repository": "us-docker.pkg.dev/emulated-project/accelbench",
    "cluster": "us-central1/emulated",
}

# The fault no-capacity would otherwise wait as long as a real shortage may, which is hours.
NO_CAPACITY_TIMEOUT = 30.0


class FaultName(str, enum.Enum):
    stockout = "stockout"
    preempt = "preempt"
    flaky_api = "flaky-api"
    slow_delete = "slow-delete"
    no_labels = "no-labels"
    garbled_reply = "garbled-reply"
    no_capacity = "no-capacity"
    boot_failure = "boot-failure"


def emulated(request: FleetRequest, is_named: bool) -> tuple[FleetRequest, Path]:
    """Return the request with an emulated bucket for its results, and the folder behind it.

    The folder is a temporary one unless the command line named one (`is_named`), so that emulated
    records never mix with the fleet's real results.
    """
    for label, selection in request.selections.items():
        template = unrendered_image(selection.target, selection.workloads)
        if template and not selection.skipped:
            raise SpecError(
                f"the image of {label} follows from {template}, which only Airflow can render, so "
                "the emulated registry cannot hold it. Write the value out, or give a release with "
                "--release."
            )
    results = request.settings.results
    if not is_named or results is None or "://" in results:
        results = tempfile.mkdtemp(prefix="accelbench-emulated-")
    bucket = f"{_scheme(request)}://{_BUCKET}"
    settings = request.settings.over(Settings.parse(_DEFAULT_SETTINGS)).changed(results=bucket)
    return replace(request, settings=settings), Path(results)


def _scheme(request: FleetRequest) -> str:
    """Return the scheme of the fleet's own bucket, or else one that its targets can write to."""
    targets = {i: s.target for i, s in enumerate(request.selections.values()) if not s.skipped}
    for settings in (request.settings, request.fleet.settings):
        if settings.results and scheme_of(settings.results) != "file":
            # Checked here, so that the error names the fleet's bucket and not the emulator's.
            for index, target in targets.items():
                with request.fleet.locating_errors("targets", index):
                    target.check_store(settings)
            return scheme_of(settings.results)
    return "gs" if all("gs" in target.stores for target in targets.values()) else "s3"


# Takes the cloud and its bucket's URL, and injects faults until its context ends.
FaultInjector = Callable[[Any, str], contextlib.AbstractContextManager[None]]


def fault_injector(
    faults: Collection[FaultName], run: Run, groups: list[GroupFiles]
) -> FaultInjector:
    """Prepare the faults of `--fault`. `groups` are in the folder behind the emulated bucket."""
    from accelbench_provider.testing.faults import FaultTarget, injecting_faults

    def target(behind: GroupFiles, bucket: str) -> FaultTarget:
        files = replace(behind, store=open_store(bucket))
        scope = Scope(run.installation, files, CommandLineCredentials())
        return FaultTarget(behind, scope.attempt_name(1).removesuffix("1"))

    if FaultName.no_capacity in faults:
        say(f"With no-capacity, queue_timeout is cut to {NO_CAPACITY_TIMEOUT:g} s at most.")
    names = [fault.value for fault in faults]
    return lambda cloud, bucket: injecting_faults(cloud, names, [target(g, bucket) for g in groups])


@contextlib.contextmanager
def emulating(
    request: FleetRequest, results: Path, left: list[str], inject: FaultInjector | None = None
) -> Iterator[dict[str, str]]:
    """Run an emulated cloud, and yield the variables that point Airflow at it.

    Resources that still exist at the end are added to `left`.
    """
    from accelbench_provider.emulator import Cloud
    from accelbench_provider.testing.connections import connect, local_variables
    from accelbench_provider.testing.secrets import stage_secrets
    from accelbench_provider.testing.staging import stage

    say("Emulated: no cloud is used, and every workload runs on this machine's CPU.")
    chosen = [selection for selection in request.selections.values() if not selection.skipped]
    targets = [s.target.resolved(request.settings, s.workloads) for s in chosen]
    bucket = request.settings.require("results")
    with (
        tempfile.TemporaryDirectory(prefix="accelbench-cloud-") as folder,
        Cloud(Path(folder)) as cloud,
        inject(cloud, bucket) if inject else contextlib.nullcontext(),
    ):
        cloud.add_bucket(_BUCKET, results)
        staged = [*targets, *_side_targets(request)]
        stage(cloud, staged)
        connections = connect(cloud, staged, request.settings)
        for target, selection in zip(targets, chosen, strict=True):
            stage_secrets(cloud, target, selection.workloads, request.settings.project)
        variables = {home.connection_variable(id): json.dumps(c) for id, c in connections.items()}
        yield variables | local_variables(cloud, bucket)
        left += cloud.resources()


def _side_targets(request: FleetRequest) -> Iterator[Target]:
    """Yield a target for each image that is compared, so that the emulated registry gets it."""
    from accelbench_provider.comparison.planning import images_of

    for selection, refs in comparisons(request):
        if request.fleet.comparison and refs.between in ("images", "releases"):
            for _, image in images_of(request.fleet.comparison, refs, selection, request.settings):
                target = selection.target.changed(image=image)
                yield target.resolved(request.settings, selection.workloads)

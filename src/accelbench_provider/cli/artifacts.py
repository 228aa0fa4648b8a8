"""The `artifacts` command."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.console import say, say_left_out
from accelbench_provider.cli.reading import select_experiments
from accelbench_provider.cli.request import open_location
from accelbench_provider.errors import FormatError, SpecError, StoreError
from accelbench_provider.protocol.pruned import pruned_notice
from accelbench_provider.reporting.terminal import printable
from accelbench_provider.results.selection import select_groups
from accelbench_provider.results.storage.damage import Losses
from accelbench_provider.stores.folder import FolderStore

if TYPE_CHECKING:
    from accelbench_provider.results.storage.artifacts import Artifact


def artifacts(
    location: options.Location,
    run: options.RunId = "latest",
    fleet: options.Fleets = None,
    targets: options.Targets = None,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this experiment, sweep or glob.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Download them here.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON lines.")] = False,
) -> None:
    """List a run's artifacts with their URLs, or download them.

    Each line has the target, the experiment, the process, and the URL or the downloaded path. Exits
    2 if an artifact cannot be read, or is missing though it was not pruned.
    """
    from accelbench_provider.results.storage.artifacts import artifacts_of, missing_among

    groups, _ = select_groups(open_location(location), run, fleet, targets)
    losses = Losses(say_left_out)
    found = [artifact for files in groups for artifact in artifacts_of(files, losses)]
    if not found and not losses.found:
        say("This run has no artifacts. Declare some with `artifacts` on its workload.")
    elif found and experiment:
        sweeps = {artifact.experiment: artifact.experiment.partition("[")[0] for artifact in found}
        wanted = select_experiments(experiment, sweeps, "experiment with artifacts")
        found = [artifact for artifact in found if artifact.experiment in wanted]
    missing, is_complete = missing_among(found), not losses.found
    notices = {
        (f.fleet, f.run): pruned_notice(f.store, f.fleet, f.run, "artifacts")
        for f in groups
        if missing
    }
    for notice in filter(None, notices.values()):
        say(notice)
    for artifact in found:
        facts = artifact.described()
        if facts["url"] in missing and notices[artifact.files.fleet, artifact.files.run]:
            continue
        try:
            if facts["url"] in missing:
                raise FormatError(f"{facts['url']} is missing.")
            if output:
                facts["path"] = str(_download(artifact, output))
        except FormatError as error:
            say_left_out(str(error))
            is_complete = False
            continue
        where = facts.get("path", facts["url"])
        line = f"{artifact.files.target}\t{artifact.experiment}\t{artifact.process}\t{where}"
        print(json.dumps(facts) if as_json else printable(line))
    if not is_complete:
        raise typer.Exit(2)


def _download(artifact: Artifact, folder: Path) -> Path:
    from accelbench_provider.results.storage.artifacts import read_artifact

    name = f"{artifact.files.target}/{artifact.key}/{artifact.name}"
    if {"", ".", ".."} & set(name.split("/")):
        raise FormatError(f"{artifact.files.url(artifact.path)} is misnamed.")
    data = read_artifact(artifact.files, artifact.path, say)
    try:
        # The store writes atomically, so a full disk leaves no partial file.
        FolderStore(folder).replace(name, data)
    except StoreError as error:
        raise SpecError(f"{error} Choose another folder.") from None
    return folder / name

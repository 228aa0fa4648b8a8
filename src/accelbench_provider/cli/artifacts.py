"""`artifacts`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelbench_provider.cli.console import Commands, say, say_left_out
from accelbench_provider.cli.credentials import store_at
from accelbench_provider.cli.request import TargetsOption, configured_settings
from accelbench_provider.errors import FormatError, SpecError, StoreError
from accelbench_provider.reporting.terminal import printable
from accelbench_provider.spec import names
from accelbench_provider.spec.values import words
from accelbench_provider.stores.folder import FolderStore

if TYPE_CHECKING:
    from accelbench_provider.results.artifacts import Artifact


def artifacts(
    location: Annotated[str, typer.Argument(metavar="URL", help="A results location.")],
    run: Annotated[str, typer.Option(metavar="ID", help="A run's id.")] = "latest",
    targets: TargetsOption = None,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only those of these: a name or glob.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Download them to here.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
) -> None:
    """List a run's artifacts with their URLs, or download them."""
    from accelbench_provider.results.artifacts import artifacts_of, missing_among
    from accelbench_provider.results.damage import Losses
    from accelbench_provider.results.history import find_groups

    groups = find_groups(store_at(location, configured_settings()), run)
    if targets:
        chosen = names.select(words(targets), {files.target for files in groups}, "target")
        groups = [files for files in groups if files.target in chosen]
    losses = Losses(say_left_out)
    found = [artifact for files in groups for artifact in artifacts_of(files, losses)]
    if not found and not losses.found:
        say("This run has no artifacts. Declare some with `artifacts` on its workload.")
    elif found and experiment:
        found = _of_experiment(found, experiment)
    missing, is_whole = missing_among(found), not losses.found
    for artifact in found:
        facts = artifact.described()
        try:
            if facts["url"] in missing:
                raise FormatError(f"{facts['url']} is missing.")
            if output:
                facts["path"] = str(_download(artifact, output))
        except FormatError as error:
            say_left_out(str(error))
            is_whole = False
            continue
        where = facts.get("path", facts["url"])
        line = f"{artifact.files.target}\t{artifact.experiment}\t{artifact.process}\t{where}"
        print(json.dumps(facts) if as_json else printable(line))
    if not is_whole:
        raise typer.Exit(2)


def _of_experiment(found: list[Artifact], pattern: str) -> list[Artifact]:
    """A name's brackets are its own. Without them, it means every point of its sweep."""
    stems = {artifact.experiment: artifact.experiment.partition("[")[0] for artifact in found}
    chosen = [pattern]
    if pattern not in stems:
        chosen = names.select(chosen, [*stems, *stems.values()], "experiment with artifacts")
    return [a for a in found if a.experiment in chosen or stems[a.experiment] in chosen]


def _download(artifact: Artifact, folder: Path) -> Path:
    from accelbench_provider.results.artifacts import read_artifact

    name = f"{artifact.files.target}/{artifact.key}/{artifact.name}"
    if {"", ".", ".."} & set(name.split("/")):
        raise FormatError(f"{artifact.files.url(artifact.path)} is misnamed.")
    data = read_artifact(artifact.files, artifact.path, say)
    try:
        # Whole or not at all, so that a full disk leaves no cut file.
        FolderStore(folder).replace(name, data)
    except StoreError as error:
        raise SpecError(f"{error} Choose another folder.") from None
    return folder / name


COMMANDS: Commands = {"artifacts": artifacts}

"""`artifacts`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelbench_provider.cli.console import Commands, say
from accelbench_provider.cli.credentials import store_at
from accelbench_provider.cli.request import TargetsOption, configured_settings
from accelbench_provider.errors import FormatError, SpecError
from accelbench_provider.reporting.terminal import printable
from accelbench_provider.spec import names
from accelbench_provider.spec.values import words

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
    from accelbench_provider.results.artifacts import artifacts_of
    from accelbench_provider.results.history import find_groups

    groups = find_groups(store_at(location, configured_settings()), run)
    if targets:
        chosen = names.select(words(targets), {files.target for files in groups}, "target")
        groups = [files for files in groups if files.target in chosen]
    found = [a for files in groups for a in artifacts_of(files, lambda t: say(f"Left out: {t}"))]
    if not found:
        say("This run has no artifacts. Declare some with `artifacts` on its workload.")
    elif experiment:
        found = _of_experiment(found, experiment)
    for artifact in found:
        facts = artifact.described()
        if output:
            facts["path"] = str(_download(artifact, output))
        where = facts.get("path", facts["url"])
        line = f"{artifact.files.target}\t{artifact.experiment}\t{artifact.process}\t{where}"
        print(json.dumps(facts) if as_json else printable(line))


def _of_experiment(found: list[Artifact], pattern: str) -> list[Artifact]:
    """A name's brackets are its own. Without them, it means every point of its sweep."""
    stems = {artifact.experiment: artifact.experiment.partition("[")[0] for artifact in found}
    chosen = [pattern]
    if pattern not in stems:
        chosen = names.select(chosen, [*stems, *stems.values()], "experiment with artifacts")
    return [a for a in found if a.experiment in chosen or stems[a.experiment] in chosen]


def _download(artifact: Artifact, folder: Path) -> Path:
    data = artifact.files.read(artifact.path)
    if data is None or {"", ".", ".."} & set(artifact.name.split("/")):
        raise FormatError(f"{artifact.files.url(artifact.path)} is missing or misnamed.")
    path = folder / artifact.files.target / artifact.key / artifact.name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise SpecError(f"cannot write {path}: {error.strerror}. Choose another folder.") from None
    return path


COMMANDS: Commands = {"artifacts": artifacts}

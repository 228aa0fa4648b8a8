"""The `import` command."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.console import say
from accelbench_provider.cli.credentials import store_at
from accelbench_provider.cli.request import configured_settings
from accelbench_provider.errors import FormatError, SpecError
from accelbench_provider.formats import MAX_BYTES, ResultFile, read_event_files, read_file
from accelbench_provider.formats.directions import UNDECLARED, Directions
from accelbench_provider.formats.duplicates import DIFFER_IN
from accelbench_provider.formats.labels import device_of
from accelbench_provider.formats.tensorboard import has_event_name, parse_tags
from accelbench_provider.formats.text import check_size
from accelbench_provider.protocol.programs import ALL_TAGS, TagChoice
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.reporting.terminal import printable
from accelbench_provider.results.importing.dates import read_times
from accelbench_provider.stores import Store


def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Result files.")],
    results: Annotated[
        str | None, typer.Option(metavar="URL", help="The results location to add them to.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="The target. Default: `imported`.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="`cpu`, `cuda`, `tpu` or a GPU's name.")
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(
            metavar="DATE",
            help="When they ran. Default: the time in a TorchBench file's name, or else when the "
            "file was last changed.",
        ),
    ] = None,
    predicted_for: Annotated[
        str | None, typer.Option(metavar="DEVICE", help="The device that the values predict.")
    ] = None,
    better: options.Better = None,
    tag: options.Tags = None,
    exclude_tag: options.ExcludedTags = None,
) -> None:
    """Import other tools' result files, each as one run of the fleet `imported`.

    The format is detected from the contents: pytest-benchmark, TorchBench, pytorch/xla,
    ml-auto-solutions' metric lines, PyTorch v3, dynamo's CSVs, `vllm bench serve`, guidellm,
    TensorBoard's event files, name/unit/value JSON, or CSV. A file may have 512 MiB and 3,000,000
    records. `--target`, `--device`, `--time` and `--predicted-for` apply only to records whose file
    does not say. An event file that resumes another in its folder joins that one's run.

    Importing a file again changes nothing, except that it repairs damaged records and adds
    directions from `--better`. If a file is refused, nothing of it is stored, the others are still
    imported, and the command exits 2.
    """
    settings = configured_settings()
    location = settings.results if results is None else results
    if location is None:
        raise SpecError("there is nowhere to import to. Give --results, a folder or a bucket.")
    for option, text in (("target", target), ("device", device), ("predicted-for", predicted_for)):
        if text is not None and not (text.strip() and text.isprintable()):
            raise SpecError(f"--{option}: {text!r} is not a name. Give one, or leave it out.")
    kind, name = device_of(device) if device else (None, None)
    given = {"target": target, "device": kind, "device_name": name, "predicted_for": predicted_for}
    labels = {field: text for field, text in given.items() if text}
    try:
        (when,) = read_times([time])
    except SpecError as error:
        raise SpecError(f"--time: {error}") from None

    directions = Directions.parse(better or [])
    tags = parse_tags(tag or [], exclude_tag or [])
    store, refused = store_at(location, settings), 0
    for paths in _batches(files):
        try:
            for path, file, modified in _read_batch(paths, tags):
                line = _import(store, path, file, modified, labels, when, directions)
                print(printable(line), flush=True)
        except (SpecError, FormatError) as error:
            say(str(error))
            refused += 1
    if refused:
        raise typer.Exit(2)


def import_path(
    store: Store,
    path: Path,
    labels: dict[str, str],
    time: str | None,
    directions: Directions = UNDECLARED,
    tags: TagChoice = ALL_TAGS,
) -> str:
    """Import one file, and return a line that says what became of it."""
    ((_, file, modified),) = _read_batch([path], tags)
    return _import(store, path, file, modified, labels, time, directions)


def _import(
    store: Store,
    path: Path,
    file: ResultFile,
    modified: str,
    labels: dict[str, str],
    time: str | None,
    directions: Directions,
) -> str:
    from accelbench_provider.results.importing.importer import import_file

    imported = import_file(store, file, printable(path.name), labels, time, modified, directions)
    if imported.state == "repaired":
        return f"{path}: repaired run {imported.run}, whose records were damaged or missing"
    if imported.state == "unchanged":
        return f"{path}: already imported as run {imported.run}"
    if imported.state == "updated":
        return f"{path}: already imported as run {imported.run}, whose directions are now updated"
    statuses = Counter(file.columns["status"])
    notes = [file.format, *(f"{n:,} {status}" for status, n in statuses.items() if status != "ok")]
    if doubtful := sum(map(bool, file.columns.get("disturbed", ()))):
        notes.append(f"{doubtful:,} doubtful")
    if not (time or file.time_in_name or "time" in file.columns):
        notes.append("dated by the file, which gives no time")
    if "process" in file.columns:
        found = {details.get(DIFFER_IN) for details in file.columns.get("details", ())}
        notes += sorted(
            f"rows that differ in {keys} are taken as repeats" for keys in found if keys
        )
    records = f"{len(file):,} record{'' if len(file) == 1 else 's'}"
    return f"{path}: {records} ({', '.join(notes)}) imported as run {imported.run}"


def _batches(files: list[Path]) -> list[list[Path]]:
    """Group the event files of each folder, since one may resume another."""
    batches: dict[Path | int, list[Path]] = defaultdict(list)
    for number, path in enumerate(files):
        batches[path.parent if has_event_name(path) else number].append(path)
    return [sorted(set(paths)) for paths in batches.values()]


def _read_batch(paths: list[Path], tags: TagChoice) -> list[tuple[Path, ResultFile, str]]:
    """Return each run's first file, its parsed contents, and when it was last changed."""
    data, modified = _read(paths[0])
    if len(paths) == 1:
        return [(paths[0], read_file(data, str(paths[0]), read_times, tags), modified)]
    contents = ((str(path), _read(path)[0]) for path in paths)
    runs = read_event_files(contents, str(paths[0].parent), read_times, tags)
    return [(Path(source), file, modified) for source, file in runs.items()]


def _read(path: Path) -> tuple[bytes, str]:
    """Return a file's contents, and the time when it was last changed."""
    try:
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            check_size(status.st_size, str(path))
            # A pipe has no size.
            data = stream.read(None if status.st_size else MAX_BYTES + 1)
    except OSError as error:
        remedy = "Name the files in it." if path.is_dir() else "Check the path."
        raise SpecError(f"{path} cannot be read: {error.strerror}. {remedy}") from None
    return data, timestamp(status.st_mtime)

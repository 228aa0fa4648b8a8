"""Names the files of an imported run, and describes their loss.

`runs/imported/TIME-HASH/imported/` holds the records. `imports/HASH.json` is the claim: the time
under which those contents were first imported.
"""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass

from accelbench_provider.errors import FormatError, NewerFormatError
from accelbench_provider.protocol.layout import GroupFiles, run_folder
from accelbench_provider.results.storage.damage import Loss

# The fleet, target folder and workload of every imported run.
IMPORTED = "imported"
CLAIMS = "imports"
SOURCE = "source.json"

_RUN = re.compile(r"\d{8}-\d{6}-[0-9a-f]{16}")
CLAIM_NAME = re.compile(rf"{CLAIMS}/([0-9a-f]{{16}})\.json")


@dataclass(frozen=True)
class ImportSource:
    """Stored beside an import's Parquet file, so that its loss can be noticed."""

    # The name of the file that was imported.
    name: str
    # The hash of the Parquet file.
    sha256: str


def is_imported(fleet: str, run: str) -> bool:
    return fleet == IMPORTED and _RUN.fullmatch(run) is not None


def source_of(files: GroupFiles) -> ImportSource | None:
    with contextlib.suppress(FormatError):
        return files.get(SOURCE, ImportSource)
    return None


def import_loss(files: GroupFiles, problem: FormatError) -> Loss:
    """Describe an import that cannot be read, and how to repair it."""
    if isinstance(problem, NewerFormatError):
        return Loss(str(problem), files)
    source = source_of(files)
    remedy = (
        f"Import {source.name if source else 'the file'} again to repair it, "
        f"or delete {files.store.url}/{run_folder(IMPORTED, files.run)}."
    )
    return Loss(f"{problem} {remedy}", files)

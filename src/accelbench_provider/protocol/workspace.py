"""What a workload needs on its machine before anything is measured: code, data and secrets."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

FOLDER_PREFIX = "folder-"


@dataclass(frozen=True)
class Bundle:
    """A folder, packed into the run's part of the store."""

    sha256: str
    parts: int


@dataclass(frozen=True)
class SourceRequest:
    """The code under test, as the fleet names it. The `plan` task pins it to a `Revision`."""

    git: str | None = None
    ref: str | None = None
    # A reference to a secret, which only `plan` reads.
    token: str | None = None
    submodules: bool = False
    folder: str | None = None


@dataclass(frozen=True)
class Revision:
    """The exact code that is measured."""

    # A commit, or the prefix `FOLDER_PREFIX` followed by a hash of a folder's files.
    id: str
    bundle: Bundle
    # The files of credentials and results that were not packed.
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dataset:
    location: str
    include: tuple[str, ...] = ()
    count: int | None = None
    max_file_size: int | None = None
    max_size: int | None = None
    seed: int = 0
    endpoint: str | None = None
    # The chosen files, if the location is a folder that the machine cannot see.
    bundle: Bundle | None = None


@dataclass(frozen=True)
class Workspace:
    source: SourceRequest | None = None
    # In a comparison, this is the first side's.
    revision: Revision | None = None
    # Within the checkout. Without a source, a folder of the machine.
    workdir: str | None = None
    setup: tuple[str, ...] = ()
    build: tuple[str, ...] = ()
    data: Dataset | None = None
    # For `setup` and `build`: variables, and the parameters that their values name.
    env: dict[str, str] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    # A variable's name, and the reference to its value.
    secrets: dict[str, str] = field(default_factory=dict)
    # Where the emulator serves Secret Manager.
    secrets_endpoint: str | None = None
    # For a remote machine: the models' modules beside the fleet, in base64 by relative path.
    modules: dict[str, str] = field(default_factory=dict)

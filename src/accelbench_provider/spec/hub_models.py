"""The names of Hugging Face models: `hf:ORG/NAME`, `hf:ORG/NAME@REVISION` and `hf:./folder`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.names import quoted

PREFIX = "hf:"
BATCH_SIZE = 4
# Or the longest sequence that the model allows, if that is shorter.
SEQUENCE_LENGTH = 128

_PART = r"\w([\w.-]{0,94}\w)?"
_REPOSITORY = re.compile(rf"({_PART}/)?{_PART}(@{_PART}(/{_PART})*)?", re.ASCII)
_FOLDER = re.compile(r"(\.\.?|~)(/.*)?|/.*")


def is_hub_model(name: str) -> bool:
    return name.lower().startswith(PREFIX)


def is_folder(name: str) -> bool:
    return bool(_FOLDER.fullmatch(name[len(PREFIX) :]))


def parse_name(word: str) -> str:
    """Return an `hf:` name as records spell it. Raises `SpecError` if it can name no model."""
    place = word[len(PREFIX) :]
    if is_folder(word):
        # Filters would take these for a glob, and a benchmark's name for its settings.
        if not place.isprintable() or set(place) & set("*?[]"):
            raise SpecError(f"{quoted(word)}: a model's folder cannot have * ? [ or ]. Rename it.")
        return PREFIX + (place.rstrip("/") or "/")
    if not _REPOSITORY.fullmatch(place) or ".." in place or "--" in place:
        raise SpecError(
            f"{quoted(word)} is not a Hugging Face model. Write hf:ORG/NAME, hf:ORG/NAME@REVISION "
            "or hf:./folder, with no space after the colon."
        )
    return PREFIX + place


def unpinned(name: str, home: Path | None, token: str | None) -> dict[str, Any]:
    """Return a model in the form of a catalog entry. `plan` replaces its `hub` with the config.

    A folder is taken from `home`. `token` is a reference to a secret.
    """
    place = name[len(PREFIX) :]
    hub: dict[str, str | None]
    if is_folder(name):
        hub = {"folder": os.path.normpath((home or Path.cwd()) / os.path.expanduser(place))}
    else:
        repository, _, revision = place.partition("@")
        hub = {"repository": repository, "revision": revision or "main", "token": token}
    recipe = {"tokens": SEQUENCE_LENGTH, "hub": hub}
    return {"library": "transformers", "batch_size": BATCH_SIZE, **recipe}

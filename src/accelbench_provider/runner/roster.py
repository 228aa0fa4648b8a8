"""Listing the models that a plan leaves to the machine, once for all its machines."""

from __future__ import annotations

import contextlib
import hashlib
import re
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.wire.checkout import (
    TORCHBENCH,
    ModelFilter,
    NoCheckout,
    list_models,
    models_folder,
)
from accelbench_provider.wire.plan import Model, Plan, Roster

# What a parent should import ahead for a model, by a word in the model's source.
_LIBRARIES = {
    "torchvision": rb"torchvision|framework\.vision",
    "timm": rb"\btimm\b",
    "transformers": rb"\btransformers\b|framework\.huggingface",
}


def draw_up(plan: Plan) -> Roster:
    try:
        return Roster(
            tuple(_models(w.model_filter) if w.model_filter else w.models for w in plan.workloads)
        )
    except NoCheckout as error:
        if not plan.emulated:
            raise
        raise SpecError(
            f"{error} An emulated run has no image: give the absolute path of a checkout on this "
            "machine, or run with --smoke."
        ) from None


def _models(wanted: ModelFilter) -> tuple[Model, ...]:
    checkout, commit = wanted.checkout, _commit(Path(wanted.checkout, ".git"))
    return tuple(
        Model(
            name,
            TORCHBENCH,
            _recipe(models_folder(checkout) / name),
            wanted.batch_size,
            checkout=checkout,
            commit=commit,
        )
        for name in wanted.choose(list_models(checkout))
    )


def _recipe(folder: Path) -> dict[str, object]:
    """The hash makes a change to the model's own code a change of definition."""
    source = hashlib.sha256()
    for path in sorted(folder.rglob("*.py")):
        with contextlib.suppress(OSError):
            source.update(path.read_bytes())
    entry = b""
    with contextlib.suppress(OSError):
        entry = (folder / "__init__.py").read_bytes()
    imports = [library for library, sign in _LIBRARIES.items() if re.search(sign, entry)]
    return {"source": source.hexdigest()[:12], "imports": imports}


def _commit(git: Path) -> str | None:
    """Read from the files: an image may lack git, and git refuses another user's repository."""
    with contextlib.suppress(OSError, ValueError):
        head = (git / "HEAD").read_text().strip()
        if not head.startswith("ref: "):
            return head
        ref = head.removeprefix("ref: ")
        if (git / ref).exists():
            return (git / ref).read_text().strip()
        lines = (git / "packed-refs").read_text().splitlines()
        return next((line.split()[0] for line in lines if line.endswith(f" {ref}")), None)
    return None

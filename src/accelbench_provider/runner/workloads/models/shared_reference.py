"""Keeps what eager's reference runs found, for the next backend that is compared with them.

The runs depend on the model, the mode and the method, and not on the backend. Each run has its own
file, and a backend reads only those that it would have computed, so its verdict is the same.
"""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from accelbench_provider.runner.workloads.models.pytree import tensors_of

# The most bytes in the folder. A run that does not fit is computed again by each backend.
MAX_SHARED_BYTES = 2**31
# Leave at least this many times a file's size free on the disk.
_FREE_FACTOR = 10


def shared(folder: Path | None, name: str, compute: Callable[[], Any]) -> Any:
    """Return the value that is kept under `name`, or compute it and keep it if there is room.

    A value holds only tensors, numbers, text, None and built-in containers.
    """
    if folder is None:
        return compute()
    path = folder / f"{name}.pt"
    if path.exists():
        return torch.load(path, weights_only=True, mmap=True)
    value = compute()
    size = sum(tensor.nbytes for tensor in tensors_of(value))
    draft = path.with_suffix(".draft")
    # torch reports a full disk as a RuntimeError. The comparison does not need the file.
    with contextlib.suppress(OSError, RuntimeError):
        room = MAX_SHARED_BYTES - sum(file.stat().st_size for file in folder.iterdir())
        if size <= min(room, shutil.disk_usage(folder).free / _FREE_FACTOR):
            torch.save(value, draft)
            draft.replace(path)
    draft.unlink(missing_ok=True)
    return value

"""Sends a folder to a machine through the store, in parts so that it need not fit in memory."""

from __future__ import annotations

import hashlib
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.workspace import Bundle

MAX_BYTES = 2 * 2**30
MAX_FILES = 200_000
PART_BYTES = 32 * 2**20


def pack(
    folder: Path, names: Iterable[str], write: Callable[[str, bytes], object], follow: bool = False
) -> Bundle:
    """Archive the named files and `write` each part. `follow` packs what a link leads to."""

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    with tempfile.TemporaryFile() as packed:
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1, dereference=follow) as tar:
            for name in names:
                tar.add(folder / name, name, recursive=False, filter=anonymous)
        whole, parts = hashlib.sha256(), 0
        packed.seek(0)
        while part := packed.read(PART_BYTES):
            whole.update(part)
            parts += 1
        bundle = Bundle(whole.hexdigest(), parts)
        packed.seek(0)
        for number in range(parts):
            write(_part_name(bundle, number), packed.read(PART_BYTES))
    return bundle


def unpack(bundle: Bundle, read: Callable[[str], bytes | None], folder: Path) -> None:
    """Extract a bundle into `folder`. Raises `FormatError` if a part is missing or damaged."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder.parent) as packed:
        whole = hashlib.sha256()
        for number in range(bundle.parts):
            part = read(_part_name(bundle, number)) or b""
            whole.update(part)
            packed.write(part)
        if whole.hexdigest() != bundle.sha256:
            raise FormatError(
                f"the run's {_part_name(bundle, 0)} is missing or damaged. Start a new run."
            )
        packed.seek(0)
        with tarfile.open(fileobj=packed) as tar:
            # Python before 3.10.12 has no filters, and the default of 3.14 refuses some links.
            tar.extraction_filter = getattr(tarfile, "tar_filter", None)
            tar.extractall(folder)


def _part_name(bundle: Bundle, number: int) -> str:
    return f"bundle-{bundle.sha256[:16]}.tar.gz.{number:03}"

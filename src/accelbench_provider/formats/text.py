"""Checks that a result file is text, and within the limits on its size."""

from __future__ import annotations

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.text import decode_text

MAX_BYTES = 512 * 2**20
MAX_RECORDS = 3_000_000

_BINARY_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive. Save it as CSV, or unpack it",
    b"\x1f\x8b": "compressed. Unpack it with gunzip",
    b"PAR1": "Parquet. Give its rows as CSV or JSON",
}


def refusal(source: str, line: int, message: str) -> SpecError:
    return SpecError(f"{source}:{line}: {message}")


def check_size(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise SpecError(f"{source} is larger than the limit of {MAX_BYTES >> 20} MiB. Split it.")


def check_count(count: int, source: str) -> None:
    if count > MAX_RECORDS:
        raise SpecError(f"{source} has more than the limit of {MAX_RECORDS:,} results. Split it.")


def result_file_text(data: bytes, source: str) -> str:
    """Return a result file's text. Raises `SpecError` if it is too large, binary or empty."""
    check_size(len(data), source)
    for magic, what in _BINARY_FORMATS.items():
        if data.startswith(magic):
            raise SpecError(f"{source} is {what}.")
    text = decode_text(data, source)
    # Files that were joined with `cat` each bring their own byte order mark.
    text = text.replace("\n\ufeff", "\n").lstrip("\ufeff")
    if (zero := text.find("\0")) >= 0:
        message = "this is binary data, not text. Check that the file was written to its end."
        raise refusal(source, text.count("\n", 0, zero) + 1, message)
    if not text or text.isspace():
        raise SpecError(f"{source} is empty. Check the run that wrote it.")
    return text

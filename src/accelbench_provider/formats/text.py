"""From a file's bytes to its text."""

from __future__ import annotations

import json

from accelbench_provider.errors import SpecError

MAX_BYTES = 512 * 2**20
MAX_RECORDS = 3_000_000

_PACKED = {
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


def decode(data: bytes, source: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a BOM. Every line ends in a bare newline."""
    check_size(len(data), source)
    for mark, what in _PACKED.items():
        if data.startswith(mark):
            raise SpecError(f"{source} is {what}.")
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        message = "the file is cut off here, or is not UTF-8 or UTF-16 text. Save it as UTF-8."
        raise refusal(source, line, message) from None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\ufeff" in text:
        # Files that were joined with `cat` each bring their own.
        text = text.replace("\n\ufeff", "\n").lstrip("\ufeff")
    if (zero := text.find("\0")) >= 0:
        message = "this is binary data, not text. Check that the file was written to its end."
        raise refusal(source, text.count("\n", 0, zero) + 1, message)
    if not text or text.isspace():
        raise SpecError(f"{source} is empty. Check the run that wrote it.")
    return text

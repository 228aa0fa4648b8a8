"""Turns the bytes of a user's file, such as a fleet or a result file, into text."""

from __future__ import annotations

import json

from accelbench_provider.errors import SpecError


def decode_text(data: bytes, source: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a BOM, and end each line in a bare newline.

    Raises `SpecError` for any other encoding, naming `source` and the line.
    """
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise SpecError(
            f"{source}:{line}: the file is cut off here, or is not UTF-8 text. Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")

"""Hiding secrets in text, also where it arrives in pieces."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

MASK = b"***"
# Anything shorter would be found all over an innocent log.
SHORTEST_SECRET = 4
SHORTEST_FORM = 8


class Mask:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms = {form for secret in secrets for form in _forms(secret)}
        self.longest = max(map(len, self._forms), default=0)

    def spans(self, data: bytes) -> list[tuple[int, int]]:
        """Where the secrets are. Those that overlap are one span, so that no end is left over."""
        found = []
        for form in self._forms:
            start = data.find(form)
            while start >= 0:
                found.append((start, start + len(form)))
                start = data.find(form, start + 1)
        merged: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        return merged

    def text(self, text: str) -> str:
        """Also makes it valid Unicode, as a record must be."""
        stream = MaskedStream(self)
        data = stream.add(text.encode(errors="replace")) + stream.end()
        return data.decode(errors="replace")

    def blanked(self, data: bytes) -> bytes:
        """For a file, whose length may matter."""
        if not (spans := self.spans(data)):
            return data
        copy = bytearray(data)
        for start, end in spans:
            copy[start:end] = b"*" * (end - start)
        return bytes(copy)


class MaskedStream:
    """Holds back as much as could be the start of a secret."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._held = b""
        # How much of what is held belongs to a secret whose mask has been given out.
        self._hidden = 0

    def add(self, data: bytes) -> bytes:
        data = self._held + data
        return self._release(data, max(len(data) - max(self._mask.longest - 1, 0), 0))

    def end(self) -> bytes:
        return self._release(self._held, len(self._held))

    def _release(self, data: bytes, cut: int) -> bytes:
        pieces, position = [], self._hidden
        for start, end in self._mask.spans(data):
            if start >= max(cut, position):
                break
            if start >= position:
                pieces += [data[position:start], MASK]
            position = max(position, end)
        pieces.append(data[position:cut])
        self._held, self._hidden = data[cut:], max(position - cut, 0)
        return b"".join(pieces)


def _forms(secret: str) -> Iterator[bytes]:
    """The secret, and the ways in which programs commonly print one."""
    raw = os.fsencode(secret.strip())
    if len(raw) >= SHORTEST_SECRET:
        yield raw
    spellings = [quote(raw, safe=""), quote_plus(raw), json.dumps(secret.strip())[1:-1]]
    spellings += [repr(secret.strip())[1:-1], *map(str.strip, secret.splitlines())]
    forms = [os.fsencode(spelling) for spelling in spellings]
    forms.append(base64.b64encode(raw).rstrip(b"="))
    for lead in range(3):
        # Within longer base64, as in an Authorization header: the characters that are its alone.
        encoded = base64.b64encode(bytes(lead) + raw)
        forms.append(encoded[(0, 2, 3)[lead] : (lead + len(raw)) * 4 // 3])
    yield from (form for form in forms if len(form) >= SHORTEST_FORM)

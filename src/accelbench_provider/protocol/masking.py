"""Masks secrets in text, even if it arrives in pieces."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from accelbench_provider.protocol.secret_encodings import (
    MAX_EXPANSION,
    literals_of,
    skeleton,
    spellings_of,
)
from accelbench_provider.protocol.secret_names import MIN_SECRET_LENGTH

MASK = b"***"
# A large file is searched in blocks, since a search copies what it is given.
_BLOCK_BYTES = 8 * 2**20


class Mask:
    """Finds and hides a set of secrets, in every spelling that `secret_encodings` knows."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        values = {secret.strip() for secret in secrets}
        self._spellings = {spelling for value in values for spelling in spellings_of(value)}
        self._literals = {literal for value in values for literal in literals_of(value)}
        # The most bytes that one secret can take up.
        self.longest = MAX_EXPANSION * max((len(s.text) for s in self._spellings), default=0)

    def spans(self, data: bytes) -> list[tuple[int, int]]:
        """Return where the secrets are. Overlapping ones are merged, so that no end is left."""
        found = [
            (offset + start, offset + end)
            for offset in range(0, len(data) if self.longest else 0, _BLOCK_BYTES)
            for start, end in self._matches(data[offset : offset + _BLOCK_BYTES + self.longest])
        ]
        merged: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        return merged

    def text(self, text: str) -> str:
        """Replace each secret by `***`, and make the text valid Unicode, as a record must be."""
        try:
            data = text.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            data = text.encode(errors="replace")
        stream = MaskedStream(self)
        return (stream.add(data) + stream.end()).decode(errors="replace")

    def touches(self, text: str, start: int, end: int) -> bool:
        """Whether any of `text[start:end]` is part of a secret."""
        start, end = len(text[:start].encode()), len(text[:end].encode())
        return any(first < end and start < last for first, last in self.spans(text.encode()))

    def blanked(self, data: bytes) -> bytes:
        """Overwrite each byte of a secret with `*`, since a file's length may matter."""
        if not (spans := self.spans(data)):
            return data
        blanked = bytearray(data)
        for start, end in spans:
            blanked[start:end] = b"*" * (end - start)
        return bytes(blanked)

    def before_any_start(self, data: bytes) -> bytes:
        """Cut text where a secret may be beginning, whose end has not arrived yet."""
        starts = {replace(s, text=s.text[:MIN_SECRET_LENGTH]) for s in self._spellings}
        found = filter(None, (start.pattern.search(data) for start in starts))
        return data[: min((match.start() for match in found), default=len(data))]

    def _matches(self, data: bytes) -> Iterator[tuple[int, int]]:
        bare = skeleton(data)
        patterns = [spelling.pattern for spelling in self._spellings if spelling.anchor in bare]
        patterns += [re.compile(re.escape(text)) for text in self._literals if text in data]
        for pattern in patterns:
            match = pattern.search(data)
            while match:
                yield match.span()
                match = pattern.search(data, match.start() + 1)


NO_SECRETS = Mask()


class MaskedStream:
    """Masks bytes as they arrive, holding back as many as could be the start of a secret."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._held = b""
        # How many held bytes belong to a secret whose `***` has already been returned.
        self._hidden = 0

    def add(self, data: bytes) -> bytes:
        self._held += data
        # Waiting for twice as much keeps small pieces from being searched many times over.
        if len(self._held) < 2 * self._mask.longest:
            return b""
        return self._release(self._held, len(self._held) - self._mask.longest)

    def end(self) -> bytes:
        return self._release(self._held, len(self._held))

    def preview(self) -> bytes:
        """Return as much of what is held back as is safe to show. It stays held."""
        return self._mask.before_any_start(copy.copy(self).end())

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

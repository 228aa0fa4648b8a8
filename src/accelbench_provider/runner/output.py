"""Keeps the start and the end of a process's output, however much there is."""

from __future__ import annotations

from accelbench_provider.protocol.masking import Mask, MaskedStream

HEAD_BYTES = 256 * 1024
TAIL_BYTES = 768 * 1024


class BoundedOutput:
    """A buffer of output. Secrets are masked first, so that a cut cannot leave half of one."""

    def __init__(self, mask: Mask) -> None:
        self._stream = MaskedStream(mask)
        self._kept = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        self._kept += self._stream.add(data)
        if len(self._kept) > 2 * (HEAD_BYTES + TAIL_BYTES):
            self._trim()

    def take(self) -> str:
        """Return the start and the end of what was added, and empty the buffer."""
        self._kept += self._stream.end()
        self._trim()
        if self._dropped:
            self._kept[HEAD_BYTES:HEAD_BYTES] = b"\n[%d bytes left out]\n" % self._dropped
        text = self._kept.decode(errors="replace")
        self._kept, self._dropped = bytearray(), 0
        return text

    def last_line(self) -> str:
        latest = self._kept[-300:] + self._stream.preview()
        return tail(latest.decode(errors="replace").rstrip(), 1, 300)

    def _trim(self) -> None:
        excess = max(len(self._kept) - HEAD_BYTES - TAIL_BYTES, 0)
        del self._kept[HEAD_BYTES : HEAD_BYTES + excess]
        self._dropped += excess


def tail(text: str, lines: int = 40, characters: int = 4000) -> str:
    return "\n".join(text[-characters:].splitlines()[-lines:])

"""The ways in which programs print a secret, as patterns to search for."""

from __future__ import annotations

import base64
import functools
import json
import os
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from html.entities import codepoint2name
from urllib.parse import quote

from accelbench_provider.protocol.secret_names import (
    MIN_SECRET_LENGTH,
    credentials_in,
    secret_fields,
)

# The shortest piece of a secret, such as one line of a key, that is masked on its own.
MIN_PIECE_LENGTH = 8
# The most bytes that one character is assumed to take, with escapes, line breaks and colours.
MAX_EXPANSION = 32

_COLOUR = rb"\x1b\[[0-9;]{0,20}[mK]"
# What may come between two characters: a line break with its indent, plain or escaped, or a colour.
_GAP = rb"(?:\s|\\{1,4}[nr]|%0[ADad]|%20|" + _COLOUR + rb"){0,64}"
_ALPHANUMERIC = (string.ascii_letters + string.digits).encode()
_NOT_IN_SKELETON = bytes(set(range(256)) - set(_ALPHANUMERIC)) + b"nr02ADad"

_ESCAPE_LETTERS = {"\n": b"n", "\r": b"r", "\t": b"t", "\b": b"b", "\f": b"f", "\x1b": b"[eE]"}
_OTHER_SPELLINGS = {
    # As `bash -x`, `shlex.quote` and SQL write it between quotes.
    "'": [rb"'\\{1,8}''", rb"""'\\{0,7}"'\\{0,7}"'""", b"''", b"&apos;"],
    '"': [b'""'],
    " ": [rb"\+", b"%2[Bb]", rb"\r?\n"],
    "\n": [rb"\r\n", b" "],
}


@dataclass(frozen=True)
class SecretSpelling:
    """Some text, with any of its punctuation escaped and with line breaks anywhere."""

    text: str
    is_base64: bool = False

    @functools.cached_property
    def anchor(self) -> bytes:
        """Bytes that the `skeleton` of every match contains. Checking first saves most searches."""
        runs = re.findall(rb"[A-Za-z0-9]+", os.fsencode(self.text))
        return max(map(skeleton, runs), key=len, default=b"")

    @functools.cached_property
    def pattern(self) -> re.Pattern[bytes]:
        parts, previous = [], " "
        for token in re.findall(r"(?s)\\+|.", self.text):
            if not (token.isspace() or previous.isspace()):
                parts.append(_GAP)
            if token[0] == "\\":
                # Each level of quoting doubles them.
                parts.append(rb"(?:\\|%%(?:25)?5[Cc]){%d,%d}" % (len(token), 8 * len(token) + 7))
            elif token.isascii() and token.isalnum():
                parts.append(token.encode())
            else:
                alike = {"+": "+-", "/": "/_"}.get(token, token) if self.is_base64 else token
                # Backslashes belong to one part only, or a failed match would try every split.
                escapes = b"" if previous[0] == "\\" else rb"\\{0,7}"
                parts.append(escapes + b"(?:%s)" % b"|".join(map(_character, alike)))
            previous = token
        return re.compile(b"".join(parts))


def skeleton(data: bytes) -> bytes:
    """Drop all punctuation, and whatever else a gap between two characters may consist of."""
    return re.sub(_COLOUR, b"", data).translate(None, _NOT_IN_SKELETON)


def spellings_of(secret: str) -> Iterator[SecretSpelling]:
    """Yield the secret and its secret parts, each as it is, in base64 and in hexadecimal."""
    lines = (line.strip() for line in secret.splitlines())
    yield from (SecretSpelling(line) for line in lines if len(line) >= MIN_PIECE_LENGTH)
    for value in {secret, *credentials_in(secret), *_fields_of(secret)}:
        raw = os.fsencode(value)
        if len(raw) >= MIN_SECRET_LENGTH:
            yield from map(SecretSpelling, (value, raw.hex(), raw.hex().upper()))
            for inner in {raw, json.dumps(value)[1:-1].encode(), quote(raw, safe="").encode()}:
                yield from (SecretSpelling(text, is_base64=True) for text in _base64(inner))


def literals_of(secret: str) -> Iterator[bytes]:
    """Yield the secret's own bytes, and the encodings that change even its letters."""
    raw = os.fsencode(secret)
    if len(raw) >= MIN_SECRET_LENGTH:
        percent = "".join(f"%{byte:02x}" for byte in raw).encode()
        yield from (raw, percent, percent.upper(), secret.encode("utf-16-le", "replace")[:-1])


def _base64(raw: bytes) -> Iterator[str]:
    yield base64.b64encode(raw).decode().rstrip("=")
    for lead in range(3):
        # Inside longer base64, as in an Authorization header, only these characters are
        # predictable.
        encoded = base64.b64encode(bytes(lead) + raw).decode()
        yield encoded[(0, 2, 3)[lead] : (lead + len(raw)) * 4 // 3]


def _fields_of(secret: str) -> list[str]:
    """List a secret's fields, such as a service account's `private_key`, and their lines."""
    found = secret_fields(secret)
    lines = [line for value in found for line in value.splitlines()]
    return [value.strip() for value in found] + [x for x in lines if len(x) >= MIN_PIECE_LENGTH]


def _character(character: str) -> bytes:
    """Return a pattern for one character, plain or in any escape, less leading backslashes."""
    raw, code = os.fsencode(character), ord(character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).encode().split()
    escapes = [
        rb"\\{1,8}".join(b"u" + unit for unit in units),
        rb"\\{1,8}".join(b"x%02x" % byte for byte in raw),
        rb"\\{1,8}".join(b"%03o" % byte for byte in raw),
        b"x%02x|u%08x" % (code, code),
        *filter(None, [_ESCAPE_LETTERS.get(character)]),
    ]
    entities = [b"#0?%d" % code, b"#x%x" % code, codepoint2name.get(code, "#").encode()]
    return b"|".join(
        [
            *_OTHER_SPELLINGS.get(character, []),
            b"(?i:%s)" % b"".join(b"%%(?:25){0,2}%02x" % byte for byte in raw),
            b"(?i:&(?:%s);)" % b"|".join(entities),
            rb"(?<=\\)(?i:%s)" % b"|".join(escapes),
            re.escape(raw),
        ]
    )

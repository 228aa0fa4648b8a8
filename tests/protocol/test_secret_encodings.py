"""A secret is masked however real encoders spell it, and however its text is cut."""

import base64
import csv
import html
import io
import json
import os
import random
import re
import shlex
import string
import subprocess
import textwrap
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider.protocol.masking import Mask, MaskedStream
from accelbench_provider.runner.output import BoundedOutput

seeded = settings(derandomize=True, deadline=None, max_examples=60)

# Each ends in marks of its own, so that what is left of one can be told from its quoting.
SECRETS = st.text(
    string.ascii_letters + string.digits + string.punctuation + " \né€😀", max_size=24
)
SECRETS = SECRETS.map(lambda middle: f"Zq7{middle}Xj9")


def as_csv(text):
    csv.writer(line := io.StringIO()).writerow([text])
    return line.getvalue()


def lower_percent(text):
    return re.sub(r"%..", lambda escape: escape[0].lower(), quote(text, safe=""))


ESCAPES = {
    "plain": str,
    "quote": quote,
    "quote_plus": quote_plus,
    "encodeURIComponent": lambda text: quote(text, safe="!'()*"),
    "lower-case percent": lower_percent,
    "percent twice": lambda text: quote(quote(text, safe=""), safe=""),
    "json": json.dumps,
    "json in UTF-8": lambda text: json.dumps(text, ensure_ascii=False),
    "PHP's json": lambda text: json.dumps(text).replace("/", "\\/"),
    "Go's json": lambda text: re.sub("[<>&]", lambda c: f"\\u{ord(c[0]):04x}", json.dumps(text)),
    "json in json": lambda text: json.dumps(json.dumps(text)),
    "a URL in json": lambda text: json.dumps(quote(text)).replace("/", "\\/"),
    "repr": repr,
    "ascii": ascii,
    "repr of bytes": lambda text: repr(text.encode()),
    "shlex": shlex.quote,
    "shlex in json": lambda text: json.dumps(shlex.quote(text)),
    "html": html.escape,
    "csv": as_csv,
    "windows": lambda text: text.replace("\n", "\r\n"),
}


def streamed(mask, text, seed):
    dice, data, stream, masked = random.Random(seed), text.encode(), MaskedStream(mask), b""
    while data:
        size = dice.choice([1, 2, 7, 500, 5000])
        masked, data = masked + stream.add(data[:size]), data[size:]
    return (masked + stream.end()).decode()


@seeded
@given(secret=SECRETS, lead=st.integers(0, 30_000), seed=st.integers())
def test_an_escaped_secret_is_masked_whole_wherever_the_output_is_cut(secret, lead, seed):
    mask = Mask([secret])
    printed = "." * lead + "".join(f"<{escape(secret)}>" for escape in ESCAPES.values())
    masked = streamed(mask, printed + "." * 20_000, seed)
    for name, left in zip(ESCAPES, masked.strip(".")[1:-1].split("><"), strict=True):
        assert re.fullmatch(r"""b?[\\'"]*\*\*\*[\\'"\r\n]*""", left), name


@seeded
@given(secret=SECRETS)
def test_a_secret_is_masked_as_bash_itself_quotes_it(secret):
    script = 'printf "%q\\n" "$S"; declare -p S; LC_ALL=C printf "%q\\n" "$S"; set -x; : "$S"'
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"S": secret}, capture_output=True
    )
    masked = Mask([secret]).text((done.stdout + done.stderr).decode())
    assert re.sub(r"""[$'"]""", "", masked) == "***\ndeclare -x S=***\n***\n+ : ***\n"


@seeded
@given(
    secret=SECRETS,
    before=st.binary(max_size=80),
    after=st.binary(max_size=5),
    encode=st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]),
    width=st.sampled_from([4, 7, 60, 64, 76, 10**6]),
    newline=st.sampled_from(["\n", "\r\n", "\n      ", " "]),
    outer=st.sampled_from([str, json.dumps, quote, lambda text: repr(text.encode())]),
    seed=st.integers(),
)
def test_base64_is_masked_in_either_alphabet_at_any_offset_wrapped_or_not(
    secret, before, after, encode, width, newline, outer, seed
):
    encoded = encode(before + secret.encode() + after).decode()
    wrapped = newline.join(encoded[n : n + width] for n in range(0, len(encoded), width))
    masked = streamed(Mask([secret]), outer(wrapped), seed)
    left = re.sub(r"""^b'|\\[rn]|%0[AD]|%20|[\s'"*]""", "", masked)
    # All that stays is what encodes the neighbours, and the characters shared with them.
    assert len(re.sub("%..", "=", left)) <= len(encoded) - len(secret.encode()) * 4 // 3 + 1


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: "\n".join(textwrap.wrap(text, 9)),
        lambda text: f"{text[:5]}\x1b[01;31m\x1b[K{text[5:9]}\x1b[m{text[9:]}",
        lambda text: text.encode().hex(),
        lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
    ],
)
def test_a_secret_is_masked_when_folded_coloured_or_in_hexadecimal(spell):
    secret = "hf_AbCdEfGhIjKlMnOpQrStUvWxYz"
    assert Mask([secret]).text(f"[{spell(secret)}]") == "[***]"


def test_the_secret_parts_of_a_url_or_a_document_are_masked_on_their_own():
    document = json.dumps({"type": "service_account", "private_key": "line-one-a\nline-two-b\n"})
    mask = Mask(["postgres://bench:p%40ss-word@db/x", document])
    assert (
        mask.text("bench p@ss-word line-two-b service_account") == "bench *** *** service_account"
    )


def test_a_cut_secret_full_of_escapes_is_passed_over_without_trying_every_reading():
    secret = json.dumps({f"k{n}": "a\\ '\\\\\"" for n in range(60)})
    for escape in ESCAPES.values():
        assert "k58" in Mask([secret]).text(escape(secret)[:-20])


def test_a_secret_across_two_blocks_of_a_large_file_is_blanked():
    data = bytes(8 * 2**20 - 5) + b"a-long-secret" + bytes(100)
    assert Mask(["a-long-secret"]).blanked(data) == data.replace(b"a-long-secret", b"*" * 13)


def test_a_line_of_progress_is_current_and_shows_no_start_of_a_secret():
    output = BoundedOutput(Mask(["hf_AbCdEfGhIjKlMnOp"]))
    output.add(b"epoch 1\nepoch 2 with hf_AbCdEfGh")
    assert output.last_line() == "epoch 2 with"
    output.add(b"IjKlMnOp.")
    assert output.last_line() == "epoch 2 with ***."
    assert output.take() == "epoch 1\nepoch 2 with ***."

import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider.protocol.masking import Mask, MaskedStream
from accelbench_provider.runner.output import HEAD_BYTES, BoundedOutput

SECRET = 'p@ss/w"rd-0123456789'


@given(
    secrets=st.lists(st.text("ab", min_size=4, max_size=7), min_size=1, max_size=3),
    pieces=st.lists(st.text("ab-", max_size=9), max_size=8),
)
def test_however_output_is_cut_it_is_masked_as_it_would_be_whole(secrets, pieces):
    mask = Mask(secrets)
    stream = MaskedStream(mask)
    masked = (b"".join(stream.add(piece.encode()) for piece in pieces) + stream.end()).decode()
    whole = "".join(pieces)
    hidden = {
        start + offset
        for secret in secrets
        for start in range(len(whole))
        if whole.startswith(secret, start)
        for offset in range(len(secret))
    }
    assert masked.replace("*", "") == "".join(c for i, c in enumerate(whole) if i not in hidden)
    assert masked == mask.text(whole)


@pytest.mark.parametrize(
    "printed",
    [
        json.dumps({"key": SECRET}),
        quote(SECRET, safe=""),
        *(base64.b64encode(f"{user}:{SECRET}".encode()).decode() for user in ("a", "ab", "abc")),
    ],
)
def test_a_secret_is_masked_in_the_encodings_that_programs_print(printed):
    masked = Mask([SECRET]).text(printed)
    assert "***" in masked
    assert len(masked) <= len(printed) - len(SECRET) + 3


def test_each_line_of_a_key_is_masked_on_its_own():
    assert Mask(["first-line\nsecond-line\n"]).text("> second-line\r\n") == "> ***\r\n"


def test_leaving_output_out_leaves_no_half_of_a_secret():
    output = BoundedOutput(Mask([SECRET]))
    output.add(b"." * (HEAD_BYTES - 10) + SECRET.encode() + b"." * 2**22)
    assert SECRET[:5] not in output.take()

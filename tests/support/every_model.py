"""The cases that take every built-in model, which are too costly to run unless asked for."""

import os

import pytest

ON_REQUEST = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not os.environ.get("ACCELBENCH_TEST_EVERY_MODEL"),
        reason="set ACCELBENCH_TEST_EVERY_MODEL=1 to check every built-in model",
    ),
]

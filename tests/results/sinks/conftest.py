import os

import pytest

from accelbench_provider.stores import open_store
from tests.results.sinks.helpers import SinkHarness
from tests.results.sinks.servers import Receiver


@pytest.fixture(autouse=True)
def no_wandb_of_the_developer(monkeypatch, tmp_path):
    for key in [key for key in os.environ if key.startswith("WANDB_")]:
        monkeypatch.delenv(key)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


@pytest.fixture
def harness(tmp_path):
    return SinkHarness(open_store(str(tmp_path / "results")))


@pytest.fixture
def receiver(harness):
    with Receiver() as server:
        harness.connect("hook", host=f"{server.url}/in/path-token", password="s3cret-word")
        yield server

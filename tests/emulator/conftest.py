import pytest

from accelbench_provider.emulator import Cloud
from tests.emulator.helpers import Clock, EmulatorHarness, StillExecutor


@pytest.fixture
def harness(tmp_path):
    """A cloud whose time moves only when told to, and whose machines run nothing."""
    clock = Clock()
    with Cloud(tmp_path, delay=1, executor=StillExecutor(), clock=clock) as cloud:
        yield EmulatorHarness(cloud, tmp_path, clock)


@pytest.fixture
def live(tmp_path):
    """A cloud in real time, whose machines are processes."""
    with Cloud(tmp_path / "cloud", delay=0.01, max_runners=1) as cloud:
        yield EmulatorHarness(cloud, tmp_path)

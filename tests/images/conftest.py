import json

import pytest

from accelbench_provider.emulator import Cloud
from tests.images.fleets import FLEET


@pytest.fixture
def cloud(tmp_path):
    with Cloud(tmp_path / "cloud", delay=0.05) as cloud:
        cloud.add_bucket("bucket", tmp_path / "bucket")
        yield cloud


@pytest.fixture
def fleet(tmp_path):
    (tmp_path / "fleet.yaml").write_text(json.dumps(FLEET))
    return tmp_path / "fleet.yaml"

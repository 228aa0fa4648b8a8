import pytest

from accelbench_provider import TpuVm
from accelbench_provider.testing import Cloud
from tests.runner.workloads.torchbench.miniature import suite
from tests.support.cloud import BUCKET, REAL_RUNNER, Rental

pytestmark = pytest.mark.slow


def test_unlisted_models_count_as_pending_and_a_bad_filter_costs_one_short_rental(tmp_path):
    with Cloud(tmp_path / "cloud", delay=0.05) as cloud:
        cloud.add_bucket(BUCKET, tmp_path / "bucket")
        target = TpuVm("v4-8", zones="us-central2-b")
        rental = Rental(cloud, target, suite("tinynet"), REAL_RUNNER)
        assert "Did you mean 'Tiny_Net'?" in rental.whole()
        assert len(rental.attempts()) == 1

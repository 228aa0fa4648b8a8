from accelbench_provider.spec import catalog
from tests.support.runs import measured, quick


def test_every_built_in_model_trains_with_nothing_downloaded(tmp_path):
    run = measured(tmp_path, quick("all", modes="train", batch_size=1, steps=1))
    assert {r.model: (r.status, r.error) for r in run.all()} == dict.fromkeys(
        catalog.models(), ("ok", None)
    )
    assert len(catalog.models()) >= 20

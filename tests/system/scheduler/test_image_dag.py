"""`build_images` under a real scheduler, with an emulated Cloud Build."""

from accelbench_provider import __version__
from accelbench_provider.images.recipe import VERSION_LABEL
from accelbench_provider.protocol.plan import PROTOCOL, PROTOCOL_LABEL, RELEASE_LABEL
from tests.images.fleets import NIGHTLY, TPU, V100, builds
from tests.system.airflow_version import AIRFLOW_3


def test_a_failed_image_fails_the_run_while_the_others_end_and_the_asset_is_emitted(site):
    cloud = site.cloud
    ours = {PROTOCOL_LABEL: str(PROTOCOL), VERSION_LABEL: __version__}
    cloud.add_image(TPU, labels=ours | {RELEASE_LABEL: "2.9"})
    cloud.add_image(NIGHTLY, labels=ours | {RELEASE_LABEL: "nightly"})
    cloud.faults.unpullable_image.set(service="cloudbuild", resource=V100)
    run = site.trigger("images")

    assert run.finish() == "failed"
    assert run.states() == {
        "images.runner-2_9-tpu": "success",
        "images.runner-2_14-cu126": "failed",
        "images.runner-nightly-cu132": "success",
        "images.ended": "success",
        "images.verdict": "upstream_failed",
    }, run.describe()
    made = sorted((build.images[0], build.status.name) for build in builds(cloud))
    assert made == [(V100, "FAILURE"), (NIGHTLY, "SUCCESS")]
    assert "is up to date" in run.log("images.runner-2_9-tpu")
    assert "Its log is at https://" in run.log("images.runner-2_14-cu126")
    events = "asset_event" if AIRFLOW_3 else "dataset_event"
    sources = f"select source_task_id from {events} where source_dag_id = 'images'"
    assert site.airflow.query(sources) == [("images.ended",)]

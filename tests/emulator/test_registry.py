import hashlib
from datetime import datetime, timezone

import pytest
import requests

from tests.emulator.helpers import IMAGE


def fetch(harness, path, verb="GET", **headers):
    url = f"{harness.urls['registry']}/v2/{IMAGE.partition(':')[0]}/{path}"
    return requests.request(verb, url, auth=("oauth2accesstoken", harness.token()), headers=headers)


@pytest.mark.parametrize("index", [False, True])
def test_a_tag_leads_by_true_digests_to_the_images_labels(harness, index):
    created = datetime(2026, 1, 2, tzinfo=timezone.utc)
    digest = harness.cloud.add_image(IMAGE, labels={"a": "b"}, created=created, index=index)
    assert fetch(harness, "manifests/tag", "HEAD").headers["Docker-Content-Digest"] == digest
    manifest = fetch(harness, f"manifests/{digest}")
    assert digest == f"sha256:{hashlib.sha256(manifest.content).hexdigest()}"
    if index:
        manifest = fetch(harness, f"manifests/{manifest.json()['manifests'][0]['digest']}")
    config = fetch(harness, f"blobs/{manifest.json()['config']['digest']}").json()
    assert (config["created"], config["config"]["Labels"]) == ("2026-01-02T00:00:00Z", {"a": "b"})
    assert fetch(harness, f"manifests/{harness.digest}").ok


@pytest.mark.parametrize(
    ("path", "accept", "code"),
    [
        ("manifests/absent", "*/*", "MANIFEST_UNKNOWN"),
        ("manifests/tag", "application/json", "MANIFEST_UNKNOWN"),
        ("blobs/sha256:0", "*/*", "BLOB_UNKNOWN"),
    ],
)
def test_what_is_absent_or_unacceptable_is_unknown(harness, path, accept, code):
    answer = fetch(harness, path, Accept=accept)
    assert (answer.status_code, answer.json()["errors"][0]["code"]) == (404, code)

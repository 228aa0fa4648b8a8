"""The contract that every store keeps."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from accelbench_provider import SpecError, StoreError
from accelbench_provider.testing import Cloud
from accelbench_provider.wire.stores import absolute_location, open_store
from tests.support.cloud import access_to


@pytest.fixture
def cloud(tmp_path):
    with Cloud(tmp_path / "cloud") as cloud:
        cloud.add_bucket("bucket", tmp_path / "bucket")
        cloud.limits.storage_page_size = 2
        yield cloud


def bucket(cloud, url="gs://bucket/a prefix/"):
    return open_store(url, access_to(cloud).storage_client)


@pytest.fixture(params=["folder", "gcs"])
def store(request, tmp_path):
    if request.param == "folder":
        return open_store(str(tmp_path / "new" / "folder"))
    return bucket(request.getfixturevalue("cloud"))


def test_an_object_is_written_once_and_the_same_write_may_be_repeated(store):
    assert store.read("a/b") is None
    assert [store.create("a/b", data) for data in (b"1", b"1", b"2")] == [True, True, False]
    assert store.read("a/b") == b"1"


def test_one_of_several_writers_wins(store):
    with ThreadPoolExecutor(3) as pool:
        won = list(pool.map(lambda n: store.create("race", bytes([n]) * 9999), range(3)))
    assert sum(won) == 1
    assert store.read("race") == bytes([won.index(True)]) * 9999


def test_a_derived_object_can_be_replaced(store):
    store.replace("a", b"1")
    store.replace("a", b"")
    assert store.read("a") == b""


def test_listings_are_whole_ordered_and_one_level_deep(store):
    for name in ("a/5", "a/1", "a/3", "a/x/1", "a/y/1", "a/z/deep/1", "ab/1"):
        store.create(name, b"")
    assert store.names("a") == ["a/1", "a/3", "a/5"]
    assert store.names("a", after="a/3") == ["a/5"]
    assert store.folders("a") == ["x", "y", "z"]
    assert store.names("none") == store.folders("none") == []


def test_checking_that_it_can_be_written_leaves_no_run(store):
    store.check_writable()
    assert store.folders("runs") == []


def test_a_write_whose_reply_is_lost_counts_as_written(cloud):
    cloud.faults.lost_reply.set(times=1, method="create_object")
    assert bucket(cloud).create("a", b"1")
    assert cloud.faults.lost_reply.strikes == 1


def test_a_missing_or_forbidden_bucket_is_named_with_the_remedy(cloud):
    with pytest.raises(StoreError, match="there is no bucket other"):
        bucket(cloud, "gs://other").check_writable()
    cloud.faults.permission_denied.set(service="storage")
    with pytest.raises(StoreError, match=r"roles/storage\.objectUser"):
        bucket(cloud).check_writable()


@pytest.mark.parametrize(
    ("given", "location"),
    [("GS://b-1//a/", "gs://b-1/a"), ("gs://b-1", "gs://b-1"), ("file:///srv/a%20b/", "/srv/a b")],
)
def test_a_location_has_one_spelling(given, location):
    assert absolute_location(given, None) == location


@pytest.mark.parametrize("given", ["gs:/bucket", "gs://Bucket", "gs://b-1/../a", "", "relative"])
def test_what_is_no_location_is_refused(given):
    with pytest.raises(SpecError):
        absolute_location(given, None)

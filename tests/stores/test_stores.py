"""The contract that every store keeps."""

import contextlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from accelbench_provider import SpecError, StoreError
from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.emulator.storage import s3
from accelbench_provider.emulator.web.routes import Response, Service
from accelbench_provider.emulator.web.server import Server
from accelbench_provider.errors import StoreDenied
from accelbench_provider.stores import absolute_location, open_store
from accelbench_provider.testing import Cloud
from tests.support.cloud import access_to


@pytest.fixture
def cloud(tmp_path):
    with Cloud(tmp_path / "cloud") as cloud:
        cloud.add_bucket("bucket", tmp_path / "bucket")
        cloud.limits.storage_page_size = 2
        yield cloud


@pytest.fixture(scope="module")
def moto():
    """An S3 that was not written here."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    client = s3_at(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    client.create_bucket(Bucket="bucket")
    # It takes 1,001 objects to fill a page otherwise.
    client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2)
    )
    yield client
    server.stop()


def s3_at(url):
    return AwsAccess.to_emulator({"s3": url}).client("s3")


def bucket(cloud, scheme, path="bucket/a prefix/"):
    url = cloud.connection_extra()[EMULATOR_KEY]["s3"]
    clients = {"gs": access_to(cloud).storage_client, "s3": lambda: s3_at(url)}
    return open_store(f"{scheme}://{path}", clients)


@contextlib.contextmanager
def behind(cloud, front):
    """An S3 store whose writes pass `front(request, put)`."""
    service = s3.service(cloud.storage)
    write = ("PUT", "/.*", lambda request: front(request, service.handle))
    server = Server(Service([write, *service.routes], error=service.error), pytest.fail)
    try:
        yield open_store("s3://bucket", {"s3": lambda: s3_at(server.url)})
    finally:
        server.close()


@pytest.fixture(params=["folder", "gs", "s3", "moto"])
def store(request, tmp_path):
    if request.param == "folder":
        return open_store(str(tmp_path / "new" / "folder"))
    if request.param == "moto":
        client = request.getfixturevalue("moto")
        return open_store(f"s3://bucket/{tmp_path.name} x", {"s3": lambda: client})
    return bucket(request.getfixturevalue("cloud"), request.param)


def test_an_object_is_written_once_and_the_same_write_may_be_repeated(store):
    assert store.read("a/b") is None
    assert [store.create("a/b", data) for data in (b"1", b"1", b"2")] == [True, True, False]
    assert store.read("a/b") == b"1"


# moto looks for the name and writes it in two steps, with no lock.
@pytest.mark.parametrize("store", ["folder", "gs", "s3"], indirect=True)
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


def test_a_walk_lists_every_depth_in_order_with_sizes_times_and_versions(store):
    names = ["a/1", "a/x.json", "a/x/1", "a/x/deep/2", "a/x0", "a/y/1"]
    for name in (*names, "ab/1"):
        store.create(name, name.encode())
    found = store.walk("a")
    assert [(info.name, info.size) for info in found] == [(name, len(name)) for name in names]
    assert all(info.modified == pytest.approx(time.time(), abs=3600) for info in found)
    for index, name in enumerate(names):
        assert store.walk("a", after=name) == found[index + 1 :]
    assert store.walk("none") == []
    store.replace("a/1", b"new")
    assert store.walk("a")[0].version != found[0].version


def test_a_delete_can_be_repeated_and_leaves_no_empty_folder(store):
    for name in ("a/x/deep/1", "a/y/1"):
        store.create(name, b"1")
    store.delete("a/x/deep/1")
    store.delete("a/x/deep/1")
    assert (store.read("a/x/deep/1"), store.folders("a")) == (None, ["y"])
    assert store.create("a/x/deep/1", b"2")


@pytest.mark.parametrize(("scheme", "grant"), [("gs", "objectUser"), ("s3", "s3:DeleteObject")])
def test_a_forbidden_delete_names_the_permission(cloud, scheme, grant):
    cloud.faults.permission_denied.set(method="delete_object")
    with pytest.raises(StoreDenied, match=grant):
        bucket(cloud, scheme).delete("a")


def test_any_printable_name_comes_back_as_it_was_written(store):
    names = sorted(f"a/{name}" for name in ("b c", "b+c", "b%20c", "b&<c>", "b?c#d", "é", "B"))
    for name in names:
        store.create(name, name.encode())
    assert store.names("a") == names
    assert store.names("a", after=names[2]) == names[3:]
    assert [store.read(name).decode() for name in names] == names


def test_checking_that_it_can_be_written_leaves_no_run_and_can_be_repeated(store):
    store.check_writable()
    store.check_writable()
    assert store.folders("runs") == []


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_a_write_whose_reply_is_lost_counts_as_written(cloud, scheme):
    cloud.faults.lost_reply.set(times=1, method="create_object")
    assert bucket(cloud, scheme).create("a", b"1")
    assert cloud.faults.lost_reply.times_fired == 1


@pytest.mark.parametrize(("scheme", "grant"), [("gs", "objectUser"), ("s3", "s3:ListBucket")])
def test_a_missing_or_forbidden_bucket_is_named_with_the_remedy(cloud, scheme, grant):
    with pytest.raises(StoreDenied, match="there is no bucket other"):
        bucket(cloud, scheme, "other").check_writable()
    cloud.faults.permission_denied.set(service="storage")
    with pytest.raises(StoreDenied, match=grant):
        bucket(cloud, scheme).check_writable()


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_a_browser_is_told_what_a_report_is_and_not_to_keep_it(cloud, scheme):
    bucket(cloud, scheme, "bucket").replace("index.html", b"")
    found = cloud.storage.get_object("bucket", "index.html").resource
    assert (found["contentType"], found["cacheControl"]) == ("text/html; charset=utf-8", "no-cache")


def test_a_write_that_collides_with_another_on_s3_is_tried_again(cloud):
    answers = [Response(409, b"<Error><Code>ConditionalRequestConflict</Code></Error>")]
    with behind(cloud, lambda request, put: answers.pop() if answers else put(request)) as store:
        assert store.create("a", b"1")
        assert (answers, store.read("a")) == ([], b"1")


def test_a_server_that_ignores_the_condition_of_a_write_is_refused(cloud):
    with (
        behind(cloud, lambda request, put: put(replace(request, headers={}))) as store,
        pytest.raises(StoreDenied, match="ignores If-None-Match"),
    ):
        store.check_writable()


def test_an_expired_token_is_no_lasting_denial(cloud):
    expired = Response(400, b"<Error><Code>ExpiredToken</Code></Error>")
    with behind(cloud, lambda request, put: expired) as store, pytest.raises(StoreError) as caught:
        store.create("a", b"1")
    assert not isinstance(caught.value, StoreDenied)


def test_s3_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "accelbench_provider.stores.s3", raising=False)
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(SpecError, match=r"pip install 'accelbench\[aws\]'"):
        open_store("s3://bucket")


@pytest.mark.parametrize(
    ("given", "location"),
    [
        ("GS://b-1//a/", "gs://b-1/a"),
        ("S3://b-1/", "s3://b-1"),
        ("gs://b-1", "gs://b-1"),
        ("file:///srv/a%20b/", "/srv/a b"),
    ],
)
def test_a_location_has_one_spelling(given, location):
    assert absolute_location(given, None) == location


@pytest.mark.parametrize(
    "given", ["gs:/bucket", "gs://Bucket", "gs://b-1/../a", "s3://b--x-s3", "", "relative"]
)
def test_what_is_no_location_is_refused(given):
    with pytest.raises(SpecError):
        absolute_location(given, None)

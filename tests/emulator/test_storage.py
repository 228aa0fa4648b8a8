import pytest
import requests
from google.api_core import exceptions as errors

from accelbench_provider.stores.folder import FolderStore
from tests.emulator.helpers import ZONE


@pytest.fixture
def bucket(harness):
    harness.cloud.add_bucket("b", harness.folder / "b")
    return harness.bucket()


@pytest.mark.parametrize("data", [b"", b"\r\n--\r\n\r\n\xff\n"])
def test_a_bucket_and_a_folder_store_share_their_objects(harness, bucket, data):
    store = FolderStore(harness.folder / "b")
    bucket.blob("a/one + é.json").upload_from_string(data, "text/x", checksum="crc32c")
    assert store.read("a/one + é.json") == data
    assert bucket.get_blob("a/one + é.json").content_type == "text/x"
    store.create("a/two", data)
    assert bucket.blob("a/two").download_as_bytes(checksum="md5") == data
    for blob in bucket.list_blobs():
        blob.delete()
    assert list(store.root.iterdir()) == []


def test_a_resumable_upload_comes_in_chunks_and_a_download_in_ranges(bucket):
    data = bytes(range(256)) * 2500
    with bucket.blob("big").open("wb", chunk_size=262144, checksum="crc32c") as file:
        file.write(data)
    assert bucket.blob("big", chunk_size=262144).download_as_bytes() == data
    assert bucket.blob("big").download_as_bytes(start=1, end=2) == b"\1\2"
    with pytest.raises(errors.RequestRangeNotSatisfiable):
        bucket.blob("big").download_as_bytes(start=len(data))


def test_a_generation_gives_create_only_and_compare_and_swap(bucket):
    first = bucket.blob("a")
    first.upload_from_string("1", if_generation_match=0)
    bucket.blob("a").upload_from_string("2", if_generation_match=first.generation)
    for stale in (0, first.generation):
        with pytest.raises(errors.PreconditionFailed):
            bucket.blob("a").upload_from_string("3", if_generation_match=stale)
    with pytest.raises(errors.NotFound):
        first.download_as_bytes()


def test_a_listing_pages_and_rolls_up_folders(harness, bucket):
    store = FolderStore(harness.folder / "b")
    for name in ["r/d/deep/x", "rest", "r/.hidden.draft", *(f"r/{n:02}" for n in range(50))]:
        store.create(name, b"")
    (store.root / "r" / "empty").mkdir()
    listing = bucket.list_blobs(prefix="r/", delimiter="/")
    assert ([page.num_items for page in listing.pages], listing.prefixes) == ([40, 10], {"r/d/"})
    names = [blob.name for blob in bucket.list_blobs(prefix="r", start_offset="r/49")]
    assert names == ["r/49", "r/d/deep/x", "rest"]


@pytest.mark.parametrize("name", ["a/../b", "a//b", "file/below", "line\nbreak"])
def test_a_name_that_cannot_be_kept_is_refused(bucket, name):
    bucket.blob("file").upload_from_string("")
    with pytest.raises(errors.BadRequest):
        bucket.blob(name).upload_from_string("")


def test_a_wrong_checksum_is_refused(bucket):
    blob = bucket.blob("a")
    blob.crc32c = "AAAAAA=="
    with pytest.raises(errors.BadRequest, match="doesn't match"):
        blob.upload_from_string("data", checksum=None)


def test_one_name_takes_few_changes_a_second(harness, bucket):
    url = f"{harness.urls['storage']}/upload/storage/v1/b/b/o?uploadType=media&name=a"
    assert [requests.post(url, iter([b"x"])).status_code for _ in range(4)] == [200, 200, 200, 429]
    harness.tick()
    assert requests.post(url, b"x").json()["size"] == "1"


def test_an_unknown_bucket_is_not_found(harness, bucket):
    assert (bucket.exists(), harness.bucket(name="absent").exists()) == (True, False)


def test_machines_alone_can_be_denied_the_bucket(harness, bucket):
    def machine(*where):
        return harness.bucket(harness.cloud.machine_environment(*where)["STORAGE_EMULATOR_HOST"])

    harness.faults.bucket_denied.set(zone=ZONE)
    bucket.blob("user").upload_from_string("")
    machine("us-east5-a").blob("elsewhere").upload_from_string("")
    with pytest.raises(errors.Forbidden, match=r"storage\.objects\.create"):
        machine(ZONE).blob("a").upload_from_string("")
    with pytest.raises(errors.Forbidden, match="scope"):
        machine("us-east5-a", False).blob("a").upload_from_string("")


def test_permissions_can_be_tested(harness, bucket):
    harness.faults.permission_denied.set(method="create_object")
    asked = ["storage.objects.create", "storage.objects.get"]
    assert bucket.test_iam_permissions(asked) == asked[1:]

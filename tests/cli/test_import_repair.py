"""An import that is damaged or gone: how it is named, and how importing again repairs it."""

import json
import os
import random
import shutil

import pyarrow.parquet as pq
import pytest

from accelbench_provider.cli.importing import import_path
from accelbench_provider.results.repository import read_records
from accelbench_provider.results.selection import find_groups
from accelbench_provider.results.storage.damage import Losses
from accelbench_provider.stores import open_store
from accelbench_provider.testing import Cloud
from tests.support.cloud import access_to
from tests.support.histories import noisy, run, write_csv


@pytest.fixture
def results(tmp_path):
    write_csv(tmp_path / "steady.csv", steady=noisy(1, 12))
    write_csv(tmp_path / "slowed.csv", slowed=noisy(1, 12) + noisy(2, 8))
    assert run("import", tmp_path / "steady.csv", "--results", tmp_path / "r").code == 0
    assert import_again(tmp_path / "r").code == 0
    return tmp_path / "r"


@pytest.fixture
def parquet(results):
    """That of slowed.csv, which ends later."""
    return max(results.rglob("records.parquet"))


def import_again(results, name="slowed.csv"):
    return run("import", results.with_name(name), "--results", results)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("has_source", [True, False], ids=["", "from the first release"])
@pytest.mark.parametrize("keep", [None, 0, 100, -1], ids=str)
def test_a_lost_import_fails_its_verdict_until_it_is_imported_again(
    results, parquet, keep, has_source
):
    before = contents(results)
    if not has_source:
        parquet.with_name("source.json").unlink()
    parquet.unlink()
    if keep is not None:
        parquet.write_bytes(before[parquet][:keep])
    report = ["report", "-o", results.with_name("report")]
    for command, code in [(["regressions"], 2), (["results"], 2), (report, 2)]:
        ran = run(*command, results)
        assert (ran.code, f"{parquet} is " in ran.err) == (code, True), command
        assert f"Import {'slowed.csv' if has_source else 'the file'} again" in ran.err

    assert import_again(results).code == 0

    assert contents(results) == before
    assert run("regressions", results).code == 1
    assert "already imported" in import_again(results).out


def test_any_changed_byte_is_repaired(results, parquet):
    whole, dice = parquet.read_bytes(), random.Random(0)
    for position in dice.sample(range(len(whole)), 40):
        changed = bytearray(whole)
        changed[position] ^= 1 << dice.randrange(8)
        parquet.write_bytes(changed)
        assert "repaired" in import_again(results).out
        assert parquet.read_bytes() == whole


def test_a_sound_import_of_the_first_release_is_left_alone(results, parquet):
    parquet.with_name("source.json").unlink()
    before = contents(results)
    assert "already imported" in import_again(results).out
    assert contents(results) == before


@pytest.mark.parametrize("claim", [None, b"", b'{"format": 1}'])
def test_an_undated_file_whose_claim_is_lost_does_not_count_twice(tmp_path, claim):
    file, results = tmp_path / "undated.csv", tmp_path / "r"
    file.write_text("name,value\nload,1.5\n")
    import_again(results, file.name)
    (stored,) = results.glob("imports/*.json")
    stored.unlink()
    if claim is not None:
        stored.write_bytes(claim)
    os.utime(file, (0, 86400))
    assert "already imported" in import_again(results, file.name).out
    assert len(list(results.rglob("records.parquet"))) == 1
    assert json.loads(stored.read_text())["is_known"] is False


def test_what_a_newer_release_wrote_is_not_written_over(results, parquet):
    table = pq.read_table(parquet)
    pq.write_table(table.replace_schema_metadata({"accelbench": '{"format": 99}'}), parquet)
    before = contents(results)
    names = (results.with_name(name) for name in ("slowed.csv", "steady.csv"))
    ran = run("import", *names, "--results", results)
    assert (ran.code, "Upgrade accelbench" in ran.err, "steady.csv" in ran.out) == (2, True, True)
    assert contents(results) == before


def test_a_deleted_import_is_named_and_fails_nothing(results, parquet):
    folder = parquet.parents[1]
    shutil.rmtree(folder)
    claim = results / "imports" / f"{folder.name.rpartition('-')[2]}.json"
    for command in (["regressions"], ["results"], ["report", "-o", results.with_name("report")]):
        ran = run(*command, results)
        assert (ran.code, f"delete {claim} too" in ran.err) == (0, True), command
    claim.unlink()
    assert run("regressions", results).err == ""


def test_a_bucket_which_has_no_empty_folders_shows_a_lost_import_too(tmp_path):
    file = write_csv(tmp_path / "h.csv", load=[1.0, 2.0])
    with Cloud(tmp_path / "cloud") as cloud:
        cloud.add_bucket("bucket", tmp_path / "bucket")
        client = access_to(cloud).storage_client
        store = open_store("gs://bucket", {"gs": client})
        import_path(store, file, {}, None)
        (stored,) = (b for b in client().list_blobs("bucket") if b.name.endswith(".parquet"))
        stored.delete()
        assert list(read_records(find_groups(store), losses := Losses(lambda text: None))) == []
        assert "records.parquet is missing. Import h.csv again" in losses.found[0]
        assert "repaired" in import_path(store, file, {}, None)
        assert len(list(read_records(find_groups(store), pytest.fail))) == 2

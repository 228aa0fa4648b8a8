import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from accelbench_provider.protocol.layout import COMPACTED
from accelbench_provider.results.judgement import judge
from accelbench_provider.results.repository import read_records
from accelbench_provider.results.selection import find_groups
from accelbench_provider.results.storage.compaction import compact
from accelbench_provider.stores import open_store
from tests.support.outcomes import write_outcome
from tests.support.runs import planned, quick


@pytest.fixture
def files(tmp_path):
    return planned(tmp_path, quick("mlp", "gpt2", "vgg16"))


def read(files, warn=pytest.fail):
    return sorted(read_records([files], warn), key=lambda record: record.name)


def write(files, index, *status, **fields):
    return write_outcome(files, files.plan().experiments()[index], *status, **fields)


def test_compaction_keeps_every_field_and_can_be_repeated(files):
    names, records = zip(write(files, 1, "oom"), write(files, 0, details={"a": "é\n"}), strict=True)
    assert [compact(files, pytest.fail), compact(files, pytest.fail)] == [2, 2]
    for name in names:
        Path(files.url(name.path)).unlink()
    warnings = []
    assert read(files, warnings.append) == list(records)
    assert "is missing, and 1 more. No record is lost" in warnings[0]
    assert sorted(pq.read_table(files.url(COMPACTED))["status"].to_pylist()) == ["ok", "oom"]


def test_readers_see_records_that_were_never_compacted(files):
    write(files, 0)
    assert len(read(files)) == 1
    compact(files, pytest.fail)
    write(files, 1)
    assert len(read(files)) == 2


def test_a_retry_replaces_a_failure_and_a_late_write_changes_nothing(files):
    write(files, 0, "failed", attempt=2)
    compact(files, pytest.fail)
    _, retried = write(files, 0, attempt=3, round=2)
    write(files, 0, attempt=1, value=9.0)
    assert read(files) == [retried]


def test_a_damaged_parquet_file_loses_nothing(files):
    _, record = write(files, 0)
    compact(files, pytest.fail)
    files.replace(COMPACTED, files.read(COMPACTED)[:200])
    warnings = []
    assert read(files, warnings.append) == [record]
    assert "records.parquet is damaged" in warnings[0]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda data: data[:50], "is damaged"),
        (lambda data: data.replace(b"0.25", b"NaN"), "is damaged"),
        (lambda data: data.replace(b'"format":1', b'"format":99'), "Upgrade accelbench"),
    ],
)
def test_one_unreadable_outcome_is_named_and_the_rest_are_read(files, damage, said):
    (name, _), (_, record) = write(files, 0), write(files, 1)
    files.replace(name.path, damage(files.read(name.path)))
    warnings = []
    assert read(files, warnings.append) == [record]
    assert name.path in warnings[0]
    assert said in warnings[0]


def test_a_field_from_a_later_release_is_ignored(files):
    name, record = write(files, 0)
    stored = json.loads(files.read(name.path))
    stored["records"][0]["colour"] = "red"
    files.replace(name.path, json.dumps(stored).encode())
    assert read(files) == [record]


def test_a_run_stored_in_format_1_opens_whole():
    (files,) = find_groups(open_store(str(Path(__file__).with_name("format_1"))))
    steps = {r.name: r for r in read(files) if r.metric == "step_time"}
    assert {name: record.status for name, record in steps.items()} == {
        "mlp/eval/eager": "ok",
        "zoo:raises/eval/eager": "failed",
    }
    assert len(steps["mlp/eval/eager"].samples) == 2
    assert judge(files, final=True).problems == (
        "zoo:raises/eval/eager: failed: ValueError: a wrong shape",
    )

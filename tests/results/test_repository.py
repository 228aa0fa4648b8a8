import pytest

from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.results.repository import list_fleets, list_run_ids, list_runs, open_run
from accelbench_provider.results.storage.unplanned import Unplanned, note_unplanned
from accelbench_provider.stores import open_store

# Until a target has a folder, only the form of its id shows that this is a run.
BUNDLED = "40000101-000000-a"


@pytest.fixture
def store(tmp_path):
    store = open_store(str(tmp_path))
    for fleet, run, target in [("b", "1", "gpu"), ("b", "1", "tpu"), ("a", "2", "gpu")]:
        GroupFiles(store, fleet, run, target).create("plan.json", b"")
    note_unplanned(GroupFiles(store, "c", "3", "gpu"), Unplanned(False, "no such image"))
    # A run's shared files are stored before any of its targets has a plan.
    GroupFiles(store, "a", BUNDLED, "gpu").create_shared("source", b"")
    return store


def test_a_run_opens_as_one_group_for_each_target(store):
    assert list_run_ids(store, "a") == ["2", BUNDLED]
    assert [files.target for files in open_run(store, "b", "1")] == ["gpu", "tpu"]
    assert open_run(store, "b", "9") == []


def test_runs_are_listed_oldest_first_whatever_their_fleet(store):
    assert list_runs(store) == [("b", "1"), ("a", "2"), ("a", BUNDLED)]
    assert list_runs(store, until="1") == list_runs(store, ["b"]) == [("b", "1")]


def test_a_run_that_never_got_a_plan_is_listed_only_on_request(store):
    assert list_fleets(store) == ["a", "b"]
    assert list_fleets(store, with_unplanned=True) == ["a", "b", "c"]
    assert ("c", "3") in list_runs(store, with_unplanned=True)

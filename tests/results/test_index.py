"""The index of history: it saves requests, and changes no result."""

import dataclasses
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider.errors import FormatError, StoreDenied
from accelbench_provider.lifecycle.budget import FleetLimits
from accelbench_provider.lifecycle.reservations import Reservation, Reservations
from accelbench_provider.protocol.layout import COMPACTED, GroupFiles
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.reopened import note_reopened
from accelbench_provider.reporting.downloads import csv_files
from accelbench_provider.reporting.html.history import HistoryData
from accelbench_provider.reporting.overview.loader import load_overview
from accelbench_provider.results.history import index, index_file
from accelbench_provider.results.history.change_notes import ACCEPTED, NoteLog, NotePage
from accelbench_provider.results.history.index import indexed_series
from accelbench_provider.results.history.sources import stored_series
from accelbench_provider.results.repository import excluded_among, list_runs, open_run
from accelbench_provider.results.storage.damage import Loss, Notice
from accelbench_provider.results.storage.exclusions import Exclusion, exclude_run, include_run
from accelbench_provider.spec.reports import ReportOptions
from accelbench_provider.stores import open_store
from accelbench_provider.testing import Cloud
from benchmarks.bucket import Bucket
from tests.reporting.fleet import run_id
from tests.support.cloud import access_to
from tests.support.histories import measured, run, store_run, write_csv


class ReadOnly(Bucket):
    def replace(self, name, data):
        raise StoreDenied(f"cannot write {name}: it is read-only.")

    create = replace


@pytest.fixture
def unchecked(monkeypatch):
    """In a short history the routine check reads every run, which would hide a stale entry."""
    monkeypatch.setattr(index, "CHECKED_RUNS", 0)


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    for night in range(30):
        store_run(folder, night, measured("a", 1 + night / 1000))
    return folder


@pytest.fixture
def folder(nights, tmp_path):
    return shutil.copytree(nights, tmp_path / "results")


def plain(series):
    return [
        (
            *(s.key, s.last_disturbed, s.times.tolist(), s.values.tolist(), s.contexts.tolist()),
            *map(s.context, range(len(s.times))),
        )
        for s in series
    ]


def included(store):
    runs = list_runs(store)
    excluded = excluded_among(store, runs)
    return [key for key in runs if key not in excluded]


def check(store, metrics=(), runs=None):
    """Assert that the index changes neither series nor warnings, and return its notices."""
    runs, direct, said = runs or included(store), [], []
    groups = [files for key in runs for files in open_run(store, *key)]
    expected = stored_series(groups, direct.append, metrics)
    assert plain(indexed_series(store, runs, said.append, metrics)) == plain(expected)
    warnings = [(w, isinstance(w, Loss)) for w in said if not isinstance(w, Notice)]
    assert sorted(warnings) == sorted((w, isinstance(w, Loss)) for w in direct)
    return [text for text in said if isinstance(text, Notice)]


def values(store, **options):
    (series,) = indexed_series(store, included(store), print, **options)
    return series.values.tolist()


def attempt(number, expires):
    return Attempt(number, number, f"m{number}", "zone", "spot", 0, 0, expires, expires)


class History:
    """Things that happen to a results location. Each method is one."""

    def __init__(self, folder, rng, is_bucket):
        self.folder, self.rng, self.is_bucket = folder, rng, is_bucket
        self.store = Bucket(folder) if is_bucket else open_store(str(folder))
        self.nights, self.attempts, self.live, self.copies = 0, 1, [], {}

    def _write(self, night, target, **options):
        rng = self.rng
        context = {"versions": {"torch": rng.choice("12")}, "definition_hash": rng.choice("xy")}
        kinds = [{}, {}, {"disturbed": "busy"}, {"smoke": True}, {"dtype": "bfloat16"}]
        benchmarks = [
            measured(name, rng.random(), rng.random(), **context, **rng.choice(kinds))
            + measured(name, rng.random(), metric="throughput")
            for name in rng.sample("abc", 2)
        ]
        return store_run(self.folder, night, *benchmarks, target=target, **options)

    def _old_night(self):
        return self.rng.randrange(max(self.nights - 8, 1))

    def _old_group(self):
        return self.folder / "runs/nightly" / run_id(self._old_night()) / "gpu"

    def _index_files(self):
        return sorted(self.folder.glob("index/history/*/*"))

    def night(self):
        for target in ("gpu", "tpu")[: self.rng.randint(1, 2)]:
            self._write(self.nights, target, compacted=self.rng.random() < 0.8)
        self.nights += 1

    def other_fleet(self):
        self._write(self.rng.randrange(40), f"cpu{self.rng.random()}", fleet="weekly")

    def cleared_and_collected(self):
        self.attempts += 1
        files = self._write(self._old_night(), "again", attempt=self.attempts)
        assert files.read(COMPACTED)

    def cleared_and_running(self):
        self.attempts += 1
        night = self._old_night()
        files = GroupFiles(self.store, "nightly", run_id(night), "gpu")
        Ledger(files).add(attempt(self.attempts, time.time() + 3600))
        note_reopened(files)
        self.live.append(night)

    def late_records(self):
        self.attempts += 1
        for night in self.live if self.is_bucket else [self._old_night()]:
            ledger = self.folder / "runs/nightly" / run_id(night) / "gpu/ledger"
            if ledger.exists() or not self.is_bucket:
                self._write(night, "gpu", attempt=self.attempts, compacted=False)

    def run_deleted(self):
        shutil.rmtree(self._old_group().parent, ignore_errors=True)

    def imported(self):
        path = write_csv(self.folder.parent / "old.csv", a=[self.rng.random(), 2.0])
        assert run("import", path, "--results", self.folder).code == 0

    def excluded(self):
        exclude_run(self.store, *self.rng.choice(list_runs(self.store)), Exclusion("noisy", 0))

    def included_again(self):
        for key in list_runs(self.store):
            include_run(self.store, *key)

    def index_damaged(self):
        for path in self._index_files():
            data = bytearray(path.read_bytes())
            data[self.rng.randrange(len(data))] ^= 1 << self.rng.randrange(8)
            path.write_bytes(data)

    def slower_writer_wins(self):
        """A writer that began some steps ago stores its index only now."""
        now = {path: path.read_bytes() for path in self._index_files()}
        for path, data in self.copies.items():
            path.write_bytes(data)
        self.copies = now

    def target_deleted(self):
        shutil.rmtree(self._old_group(), ignore_errors=True)

    def parquet_damaged(self):
        if (path := self._old_group() / COMPACTED).exists():
            path.write_bytes(b"PAR1")

    def outcomes_lost(self):
        shutil.rmtree(self._old_group() / "outcomes", ignore_errors=True)

    def parquet_lost(self):
        (self._old_group() / COMPACTED).unlink(missing_ok=True)


BY_HAND = ["target_deleted", "parquet_damaged", "outcomes_lost", "parquet_lost"]
EVENTS = [name for name in vars(History) if not name.startswith("_")]


@pytest.mark.parametrize("is_bucket", [False, True], ids=["folder", "bucket"])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.extended) for n in range(1, 6))]
)
def test_results_are_the_same_with_and_without_the_index(tmp_path, unchecked, seed, is_bucket):
    rng = random.Random(seed)
    history = History(tmp_path / "results", rng, is_bucket)
    for _ in range(12):
        history.night()
    events = [name for name in EVENTS if not (is_bucket and name in BY_HAND)]
    events += ["night", "late_records", "slower_writer_wins"]
    check(history.store)
    for event in rng.sample(events, len(events)):
        getattr(history, event)()
        store = ReadOnly(history.folder) if is_bucket and rng.random() < 0.2 else history.store
        check(store, ["throughput"] if rng.random() < 0.15 else ())

    def report():
        store = history.store
        overview = load_overview(store, list_runs(store), ReportOptions(), 2e9)
        parts = [HistoryData(overview).catalog(), *HistoryData(overview).whole()]
        return csv_files(overview), sorted(overview.warnings), list(map(vars, parts))

    indexed = report()
    shutil.rmtree(history.folder / "index")
    assert report() == indexed


def test_requests_do_not_grow_with_the_number_of_runs(folder):
    def requests():
        values(Bucket(folder))
        values(bucket := Bucket(folder))
        return bucket.requests

    young = requests()
    for night in range(30, 40):
        store_run(folder, night, measured("a", 1.0))
    assert requests() == young


def test_a_real_client_uses_the_index_and_sees_a_run_that_was_collected_again(
    folder, tmp_path, unchecked
):
    store_run(folder, 2, measured("a", None), target="tpu")
    with Cloud(tmp_path / "cloud") as cloud:
        cloud.add_bucket("bucket", folder)
        store = open_store("gs://bucket", {"gs": access_to(cloud).storage_client})
        runs = list_runs(store)[:3]
        assert check(store, runs=runs) == []
        store_run(folder, 1, measured("a", 5.0), attempt=2)
        # Nothing announces this, so it shows that the other runs come from the index.
        shutil.rmtree(folder / "runs/nightly" / run_id(2) / "gpu")
        (series,) = indexed_series(store, runs, pytest.fail)
    assert series.values.tolist() == [1.0, 5.0, 1.002]


def test_a_change_by_hand_in_a_bucket_is_found_in_its_turn_or_on_request(folder, tmp_path):
    assert len(values(Bucket(folder))) == 30
    for night in (9, 21):
        shutil.rmtree(folder / "runs/nightly" / run_id(night) / "gpu")
    other = shutil.copytree(folder, tmp_path / "other")
    assert len(values(Bucket(other), rebuild=True)) == len(values(Bucket(other))) == 28
    assert len(values(Bucket(folder))) == 30
    # The second use checks night 9, and then trusts no other.
    (notice,) = check(Bucket(folder))
    assert notice.endswith(f"{run_id(9)} has changed since it was indexed, so every run is read.")


def test_a_run_that_changed_while_it_was_among_the_newest_again_is_read(folder, unchecked):
    values(Bucket(folder))
    for night in range(22, 30):
        shutil.rmtree(folder / "runs/nightly" / run_id(night))
    store_run(folder, 20, measured("a", 5.0), attempt=2)
    assert not (folder / "reopened").exists()
    for night in range(30, 38):
        store_run(folder, night, measured("a", 1.0))
    assert values(Bucket(folder))[20] == 5.0


def test_a_run_with_lost_records_is_reported_each_time_until_it_is_restored(folder, unchecked):
    group = folder / "runs/nightly" / run_id(3) / "gpu"
    kept = (group / COMPACTED).read_bytes()
    shutil.rmtree(group / "outcomes")
    (group / COMPACTED).write_bytes(b"")
    for _ in range(2):
        indexed_series(Bucket(folder), included(Bucket(folder)), (said := []).append)
        assert [type(text) for text in said] == [Loss]
    (group / COMPACTED).write_bytes(kept)
    assert len(values(Bucket(folder))) == 30


def test_a_moved_location_s_warnings_name_its_new_place(folder, unchecked):
    shutil.rmtree(folder / "runs/nightly" / run_id(3) / "gpu/outcomes")
    check(Bucket(folder))
    assert check(Bucket(folder.rename(folder.with_name("moved")))) == []


def test_the_commands_name_a_damaged_index_and_give_the_right_result(folder, tmp_path):
    first = run("regressions", folder, "--format", "json")
    (path,) = folder.glob("index/history/nightly/*.parquet")
    path.write_bytes(path.read_bytes()[:100])
    second = run("regressions", folder, "--format", "json")
    assert (second.code, second.out) == (first.code, first.out)
    assert second.err.startswith(f"{path} is damaged")
    assert "It is only an index, so it is built again and nothing is lost." in second.err
    assert run("regressions", folder, "--format", "json") == first
    path.write_bytes(b"")
    assert run("regressions", folder, "--format", "json", "--rebuild-index") == first
    path.write_bytes(b"")
    ran = run("report", folder, "-o", tmp_path / "site")
    assert "only an index" in ran.err
    assert "only an index" not in (tmp_path / "site/summary.md").read_text()


@pytest.fixture(scope="module")
def stored_index(nights, tmp_path_factory):
    folder = shutil.copytree(nights, tmp_path_factory.mktemp("indexed") / "results")
    values(Bucket(folder))
    return next(folder.glob("index/history/*/*")).read_bytes()


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=False))
def test_no_changed_bit_of_the_index_changes_what_it_says(stored_index, rng):
    def contents(data):
        return index_file.encode_index(index_file.decode_index(data, "url", "/"), "/")

    data = bytearray(stored_index)
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    try:
        assert contents(bytes(data)) == contents(stored_index)
    except FormatError as error:
        assert str(error).startswith("url ")  # noqa: PT017


def test_another_release_keeps_an_index_of_its_own(folder, monkeypatch):
    values(Bucket(folder))
    (theirs,) = folder.glob("index/history/nightly/*")
    theirs.write_bytes(b"a layout that this release does not know")
    monkeypatch.setattr(index_file, "__version__", "0.0.1")
    assert check(Bucket(folder)) == []
    assert theirs.read_bytes().startswith(b"a layout")


def test_a_read_only_store_is_read_whole(folder):
    (notice,) = check(ReadOnly(folder))
    assert notice.endswith("It is only an index: the results are whole, but slower to read.")


def test_writers_at_once_leave_an_index_that_can_be_used(folder):
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: values(Bucket(folder)), range(3))
    assert others == [first, first]
    assert check(Bucket(folder)) == []


def test_a_long_log_of_notes_is_read_from_its_copy_but_its_pages_decide(tmp_path):
    def remarks():
        log = NoteLog(bucket := Bucket(tmp_path), ACCEPTED, said.append)
        return "".join(page.remark for page in log.pages), bucket.requests

    def add(remark):
        log = NoteLog(Bucket(tmp_path), ACCEPTED, said.append)
        log.append(lambda pages: (NotePage("", remark, ()), None))

    said = []
    for remark in "abcdefghijkl":
        add(remark)
    remarks()
    assert remarks() == ("abcdefghijkl", 2)
    copy = tmp_path / "index/changes/accepted.json.gz"
    stale = copy.read_bytes()
    for number in (2, 12):
        (tmp_path / ACCEPTED / f"{number:08}.json").unlink()
    add("XY")
    copy.write_bytes(stale)
    assert (remarks()[0], said) == ("acdefghijkXY", [])
    copy.write_bytes(stale[:-5])
    assert remarks()[0] == "acdefghijkXY"
    assert [type(text) for text in said] == [Notice]


def test_reservations_are_listed_from_a_recent_version(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.bucket.PAGE", 210)

    def reservations(store):
        return Reservations(GroupFiles(store, "nightly", "1", "gpu"), lambda: 0)

    writer = reservations(Bucket(tmp_path))
    for number in range(1, 161):
        new = Reservation(dataclasses.replace(attempt(number, 60), round=1), 1.0)
        assert writer.reserve(FleetLimits(max_machines=1), 1.0, new)
        writer.charge(number, 3600)
    assert reservations(bucket := Bucket(tmp_path)).read().accounts[0].spent == 160
    assert bucket.requests == 3
    for damage in (b"", b"9999999999", b"\xff/../"):
        (tmp_path / "bookings/nightly/start.txt").write_bytes(damage)
        assert reservations(Bucket(tmp_path)).read().accounts[0].spent == 160

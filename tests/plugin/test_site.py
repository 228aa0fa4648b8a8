"""The page's addresses, over real folders. tests/system opens them in Airflow."""

import html
import os
import re
import threading
import time
from dataclasses import replace

import pytest

from accelbench_provider.plugin.confinement import MAX_BYTES
from accelbench_provider.plugin.pages import PageRequest
from accelbench_provider.plugin.scanner import FULL_SCAN_INTERVAL, RECENT_RUNS
from accelbench_provider.plugin.site import PluginRoutes
from accelbench_provider.protocol.layout import attempt_path
from accelbench_provider.protocol.ledger import Ending, Ledger
from accelbench_provider.protocol.pruned import note_pruned
from accelbench_provider.results.storage.unplanned import Unplanned, note_unplanned
from accelbench_provider.spec.settings import Settings
from accelbench_provider.stores import open_store
from tests.plugin.ledgers import HOSTILE, HOUR, RUN, addresses, publish, rent
from tests.reporting.fleet import run_id, step, store_group
from tests.support.runs import eventually

ADMIN = PageRequest(lambda dag_id: True, "/air", "/air/home")
GUEST = PageRequest(lambda dag_id: dag_id == "nightly", "/air", "/air/home")


class SiteHarness:
    def __init__(self, folder):
        self.folder, self.store, self.now = folder, open_store(str(folder)), HOUR
        self.dags = {"nightly": [{}], "secret": [{}]}
        self.configured = Settings(results=str(folder))
        self.open = lambda settings: open_store(settings.results)
        self.start()

    def start(self, timeout=300, **options):
        parts = (lambda: self.dags, lambda: self.configured, lambda settings: self.open(settings))
        self.site = PluginRoutes(*parts, lambda: self.now, timeout, **options)

    def get(self, path, user=ADMIN):
        return self.site.serve(path, user)

    def text(self, path="overview", user=ADMIN):
        body = self.get(path, user).body.decode().partition("</head>")[2]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture
def harness(tmp_path):
    return SiteHarness(tmp_path / "results")


def test_totals_leave_out_what_is_emulated_queued_or_overdue(harness):
    rent(harness.store, "nightly", "up", 0)
    rent(harness.store, "nightly", "queued", 0, stage="requested")
    rent(harness.store, "nightly", "pretend", 0, emulated=True)
    rent(harness.store, "secret", "old", -5 * HOUR, price=90.0)
    files, attempt = rent(harness.store, "secret", "forgotten", 0, price=6.0)
    Ledger(files).end(attempt, Ending("done", "", 1000, True))

    text = harness.text()

    assert "Machines alive 3 1 only requested; 1 emulated not counted" in text
    assert "Per hour $42.00 at list price; up to $36.00 more is requested So far $35.00" in text
    assert "Leaked or overdue 2 $96.00 an hour if still up" in text
    assert re.findall(r"accelbench-(\w+)-1", text) == [
        "old",
        "forgotten",
        "up",
        "queued",
        "pretend",
    ]
    assert "in 3 h 1970-01-01 04:00 $36.00 $30.00" in text


def test_a_user_gets_nothing_of_a_dag_that_they_may_not_read(harness):
    for fleet in ("nightly", "secret", "deleted"):
        rent(harness.store, fleet, f"{fleet}-tpu", 0)
        publish(harness.store, fleet)

    text = harness.text(user=GUEST)

    assert "Per hour $36.00" in text
    assert not re.search("secret|deleted", text)
    assert {harness.get(path, GUEST).status for path in addresses("nightly")} == {200}
    for fleet in ("secret", "deleted"):
        assert f"{fleet}-tpu" in harness.text()
        assert {harness.get(path).status for path in addresses(fleet)} == {200}
    for fleet in ("secret", "deleted", "unknown"):
        assert {harness.get(path, GUEST).status for path in addresses(fleet)} == {403}


@pytest.mark.parametrize(
    "path",
    [
        "files/nightly/../secret/index.html",
        "files/nightly/runs/../../secret/index.html",
        "files/nightly/runs/..\\..\\secret\\index.html",
        "files/../index.html",
        "files/nightly/../../../index.html",
        "files/nightly/index.html\n",
        "files/nightly/data/0a.js\0",
        "files/nightly/other.html",
        "files/nightly//index.html",
        "reports/..",
        "reports/nightly/..",
    ],
)
def test_an_address_reaches_only_a_fleets_own_reports(harness, path):
    publish(harness.store, "nightly")
    publish(harness.store, "secret")
    for name in ("../index.html", "index.html", "reports/nightly/other.html"):
        (harness.folder / name).write_text("private")

    assert harness.get(path).status == 404


@pytest.mark.parametrize("link", ["reports", "reports/nightly", "reports/nightly/index.html"])
def test_a_link_in_a_results_folder_is_not_followed(harness, tmp_path, link):
    publish(open_store(str(tmp_path / "outside")), "nightly", "private")
    (harness.folder / link).parent.mkdir(parents=True)
    (harness.folder / link).symlink_to(tmp_path / "outside" / link)

    reply = harness.get("files/nightly/index.html")

    assert reply.status == 503
    assert b"links are not followed" in reply.body


def test_a_results_folder_may_itself_be_a_link(harness, tmp_path):
    publish(open_store(str(tmp_path / "real")), "nightly")
    harness.folder.symlink_to(tmp_path / "real")

    assert harness.get("files/nightly/index.html").body == b"<p>the report</p>"


def test_a_pipe_or_a_huge_file_is_refused_unread(harness):
    publish(harness.store, "nightly")
    os.mkfifo(harness.folder / "reports/nightly/data/ff.js")
    os.truncate(harness.folder / "reports/nightly/index.html", MAX_BYTES + 1)

    assert "is not a plain file" in harness.text("files/nightly/data/ff.js")
    assert "is over 64 MiB" in harness.text("files/nightly/index.html")


def test_whatever_is_stored_is_served_in_a_sandbox_and_only_html_as_html(harness):
    publish(harness.store, "nightly")

    for path in addresses("nightly")[2:]:
        headers = harness.get(path).headers
        assert headers["Content-Security-Policy"].startswith("sandbox ")
        assert "allow-same-origin" not in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert headers["Content-Type"].startswith("text/html" if ".html" in path else "text/plain")


def test_hostile_names_stay_text(harness):
    files, attempt = rent(harness.store, "nightly", HOSTILE, 0, run=HOSTILE, zone=HOSTILE)
    Ledger(files).end(attempt, Ending("fatal", HOSTILE, 0, True, 2 * HOUR, reach=HOSTILE))
    files.replace(attempt_path(2), b"damaged")
    publish(harness.store, "nightly")
    harness.store.replace(f"reports/nightly/runs/{HOSTILE}.html", b"")

    assert harness.text().count(HOSTILE) >= 6
    assert b"<img" not in harness.get("overview").body + harness.get("reports/nightly").body


def test_an_empty_store_and_no_fleets_each_say_so(harness):
    assert "No machine is alive" in harness.text()
    assert "No runs yet" in harness.text()
    assert harness.get("reports/nightly").status == 404

    harness.dags = {}
    assert "None of the DAGs that you may read is a fleet" in harness.text()


def test_a_fleet_with_no_location_names_the_setting_and_hides_no_other(harness):
    harness.configured, harness.dags["nightly"] = Settings(), [{"results": str(harness.folder)}]
    rent(harness.store, "nightly", "up", 0)

    assert "secret: results is not set" in harness.text()
    assert "Per hour ≥ $36.00" in harness.text()


def test_a_fleet_is_found_in_each_of_its_groups_locations(harness, tmp_path):
    other = open_store(str(tmp_path / "other"))
    harness.dags["nightly"] = [
        {},
        {"results": other.url},
        {"results": other.url, "deferrable": False},
    ]
    rent(harness.store, "nightly", "here", 0)
    rent(other, "nightly", "there", 0)
    publish(other, "nightly")

    assert "Machines alive 2" in harness.text()
    assert {harness.get(path).status for path in addresses("nightly")} == {200}


def test_a_store_that_hangs_is_named_and_asked_once_however_many_look(harness, tmp_path):
    asked, answers = [], threading.Event()

    def hang(settings):
        asked.append(settings)
        answers.wait()
        return open_store(settings.results)

    harness.dags["nightly"], harness.open = [{"results": str(tmp_path / "slow")}], hang
    harness.start(timeout=0.05)
    try:
        texts = [harness.text(user=GUEST) for _ in range(3)]
        eventually(lambda: asked)
    finally:
        answers.set()

    assert len(asked) == 1
    for text in texts:
        assert "slow has not answered in time" in text
        assert "No machine is alive" not in text


def test_an_unexpected_errors_text_is_not_shown(harness):
    def fail(settings):
        raise ValueError("password=hunter2")

    harness.open = fail

    assert "ValueError. The web server's log has the rest" in harness.text()
    assert "hunter2" not in harness.text() + harness.text("files/nightly/index.html")


def test_a_machine_of_an_old_run_is_found_and_followed(harness):
    for day in range(RECENT_RUNS + 1):
        harness.store.replace(f"runs/nightly/202602{day:02}/t/plan.json", b"")
    files, _ = rent(harness.store, "nightly", "leak", 0, run=RUN)
    eventually(lambda: "Machines alive 1" in harness.text())

    files.replace(attempt_path(1, "usage"), b"")
    assert "No machine is alive" in harness.text()

    rent(harness.store, "nightly", "cleared", 0, run="20260200")
    harness.now += FULL_SCAN_INTERVAL
    eventually(lambda: "accelbench-cleared-1" in harness.text())


def test_each_run_has_its_outcome_and_one_that_failed_in_plan_is_counted(harness):
    store_group(harness.folder, 0, "a100", step("bert", 0.1))
    files = store_group(harness.folder, 1, "a100", step("bert", None))
    note_unplanned(replace(files, run=run_id(2)), Unplanned(False, f"no image {HOSTILE}"))

    text = harness.text()

    assert re.findall(r"(passed|failed) 20\d\d-", text) == ["failed", "failed", "passed"]
    assert f"a100: plan failed: no image {HOSTILE}" in text
    assert re.search("a100: 1 ok 3 secret", text)
    assert b"<img" not in harness.get("overview").body
    assert "has no report yet" in harness.text(f"reports/nightly/{run_id(1)}")
    note_pruned(harness.store, "nightly", run_id(0), {"reports"}, 0)
    assert "were pruned" in harness.text(f"reports/nightly/{run_id(0)}")

    # A cleared run is judged again.
    harness.now = time.time()
    Ledger(files).note_round(2, "opened", harness.now)
    assert re.findall(r"(\w+ed|running) 20\d\d-", harness.text()) == ["failed", "running", "passed"]


def test_a_held_machine_links_to_its_dag_run_and_says_how_to_end_the_hold(harness):
    files, attempt = rent(harness.store, "nightly", "kept", 0)
    Ledger(files).end(attempt, Ending("fatal", "", 0, True, 2 * HOUR))
    harness.start(dag_runs=lambda fleet, installations, runs: dict.fromkeys(runs, "/dags/n/runs/1"))

    machines = harness.get("overview").body.decode().partition('id="fleets"')[0]

    assert 'href="/air/dags/n/runs/1"' in machines
    assert f"accelbench cancel {harness.store.url} {RUN} --fleet nightly" in harness.text()

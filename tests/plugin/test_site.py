"""The page's addresses, over real folders. tests/system opens them in Airflow."""

import html
import os
import re
import threading

import pytest

from accelbench_provider.plugin.confinement import MAX_BYTES
from accelbench_provider.plugin.pages import PageRequest
from accelbench_provider.plugin.scanner import FULL_SCAN_INTERVAL, RECENT_RUNS
from accelbench_provider.plugin.site import PluginRoutes
from accelbench_provider.protocol.layout import attempt_path
from accelbench_provider.protocol.ledger import Ending, Ledger
from accelbench_provider.spec.settings import Settings
from accelbench_provider.stores import open_store
from tests.plugin.ledgers import HOSTILE, HOUR, RUN, addresses, publish, rent
from tests.support.runs import eventually

ADMIN = PageRequest(lambda dag_id: True, "/air", "/air/home")
GUEST = PageRequest(lambda dag_id: dag_id == "nightly", "/air", "/air/home")


class Rig:
    def __init__(self, folder):
        self.folder, self.store, self.now = folder, open_store(str(folder)), HOUR
        self.dags = {"nightly": [{}], "secret": [{}]}
        self.configured = Settings(results=str(folder))
        self.open = lambda settings: open_store(settings.results)
        self.start()

    def start(self, timeout=300):
        parts = (lambda: self.dags, lambda: self.configured, lambda settings: self.open(settings))
        self.site = PluginRoutes(*parts, lambda: self.now, timeout)

    def get(self, path, user=ADMIN):
        return self.site.serve(path, user)

    def text(self, path="overview", user=ADMIN):
        body = self.get(path, user).body.decode().partition("</head>")[2]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path / "results")


def test_totals_leave_out_what_is_emulated_queued_or_overdue(rig):
    rent(rig.store, "nightly", "up", 0)
    rent(rig.store, "nightly", "queued", 0, stage="requested")
    rent(rig.store, "nightly", "pretend", 0, emulated=True)
    rent(rig.store, "secret", "old", -5 * HOUR, price=90.0)
    files, attempt = rent(rig.store, "secret", "forgotten", 0, price=6.0)
    Ledger(files).end(attempt, Ending("done", "", 1000, True))

    text = rig.text()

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


def test_a_user_gets_nothing_of_a_dag_that_they_may_not_read(rig):
    for fleet in ("nightly", "secret", "deleted"):
        rent(rig.store, fleet, f"{fleet}-tpu", 0)
        publish(rig.store, fleet)

    text = rig.text(user=GUEST)

    assert "Per hour $36.00" in text
    assert not re.search("secret|deleted", text)
    assert {rig.get(path, GUEST).status for path in addresses("nightly")} == {200}
    for fleet in ("secret", "deleted"):
        assert f"{fleet}-tpu" in rig.text()
        assert {rig.get(path).status for path in addresses(fleet)} == {200}
    for fleet in ("secret", "deleted", "unknown"):
        assert {rig.get(path, GUEST).status for path in addresses(fleet)} == {403}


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
def test_an_address_reaches_only_a_fleets_own_reports(rig, path):
    publish(rig.store, "nightly")
    publish(rig.store, "secret")
    for name in ("../index.html", "index.html", "reports/nightly/other.html"):
        (rig.folder / name).write_text("private")

    assert rig.get(path).status == 404


@pytest.mark.parametrize("link", ["reports", "reports/nightly", "reports/nightly/index.html"])
def test_a_link_in_a_results_folder_is_not_followed(rig, tmp_path, link):
    publish(open_store(str(tmp_path / "outside")), "nightly", "private")
    (rig.folder / link).parent.mkdir(parents=True)
    (rig.folder / link).symlink_to(tmp_path / "outside" / link)

    reply = rig.get("files/nightly/index.html")

    assert reply.status == 503
    assert b"links are not followed" in reply.body


def test_a_results_folder_may_itself_be_a_link(rig, tmp_path):
    publish(open_store(str(tmp_path / "real")), "nightly")
    rig.folder.symlink_to(tmp_path / "real")

    assert rig.get("files/nightly/index.html").body == b"<p>the report</p>"


def test_a_pipe_or_a_huge_file_is_refused_unread(rig):
    publish(rig.store, "nightly")
    os.mkfifo(rig.folder / "reports/nightly/data/ff.js")
    os.truncate(rig.folder / "reports/nightly/index.html", MAX_BYTES + 1)

    assert "is not a plain file" in rig.text("files/nightly/data/ff.js")
    assert "is over 64 MiB" in rig.text("files/nightly/index.html")


def test_whatever_is_stored_is_served_in_a_sandbox_and_only_html_as_html(rig):
    publish(rig.store, "nightly")

    for path in addresses("nightly")[2:]:
        headers = rig.get(path).headers
        assert headers["Content-Security-Policy"].startswith("sandbox ")
        assert "allow-same-origin" not in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert headers["Content-Type"].startswith("text/html" if ".html" in path else "text/plain")


def test_hostile_names_stay_text(rig):
    files, attempt = rent(rig.store, "nightly", HOSTILE, 0, run=HOSTILE, zone=HOSTILE)
    Ledger(files).end(attempt, Ending("fatal", HOSTILE, 0, True, 2 * HOUR, reach=HOSTILE))
    files.replace(attempt_path(2), b"damaged")
    publish(rig.store, "nightly")
    rig.store.replace(f"reports/nightly/runs/{HOSTILE}.html", b"")

    assert rig.text().count(HOSTILE) >= 6
    assert b"<img" not in rig.get("overview").body + rig.get("reports/nightly").body


def test_an_empty_store_and_no_fleets_each_say_so(rig):
    assert "No machine is alive" in rig.text()
    assert "No runs yet" in rig.text()
    assert rig.get("reports/nightly").status == 404

    rig.dags = {}
    assert "None of the DAGs that you may read is a fleet" in rig.text()


def test_a_fleet_with_no_location_names_the_setting_and_hides_no_other(rig):
    rig.configured, rig.dags["nightly"] = Settings(), [{"results": str(rig.folder)}]
    rent(rig.store, "nightly", "up", 0)

    assert "secret: results is not set" in rig.text()
    assert "Per hour ≥ $36.00" in rig.text()


def test_a_fleet_is_found_in_each_of_its_groups_locations(rig, tmp_path):
    other = open_store(str(tmp_path / "other"))
    rig.dags["nightly"] = [{}, {"results": other.url}, {"results": other.url, "deferrable": False}]
    rent(rig.store, "nightly", "here", 0)
    rent(other, "nightly", "there", 0)
    publish(other, "nightly")

    assert "Machines alive 2" in rig.text()
    assert {rig.get(path).status for path in addresses("nightly")} == {200}


def test_a_store_that_hangs_is_named_and_asked_once_however_many_look(rig, tmp_path):
    asked, answers = [], threading.Event()

    def hang(settings):
        asked.append(settings)
        answers.wait()
        return open_store(settings.results)

    rig.dags["nightly"], rig.open = [{"results": str(tmp_path / "slow")}], hang
    rig.start(timeout=0.05)
    try:
        texts = [rig.text(user=GUEST) for _ in range(3)]
        eventually(lambda: asked)
    finally:
        answers.set()

    assert len(asked) == 1
    for text in texts:
        assert "slow has not answered in time" in text
        assert "No machine is alive" not in text


def test_an_unexpected_errors_text_is_not_shown(rig):
    def fail(settings):
        raise ValueError("password=hunter2")

    rig.open = fail

    assert "ValueError. The web server's log has the rest" in rig.text()
    assert "hunter2" not in rig.text() + rig.text("files/nightly/index.html")


def test_a_machine_of_an_old_run_is_found_and_followed(rig):
    for day in range(RECENT_RUNS + 1):
        rig.store.replace(f"runs/nightly/202602{day:02}/t/plan.json", b"")
    files, _ = rent(rig.store, "nightly", "leak", 0, run=RUN)
    eventually(lambda: "Machines alive 1" in rig.text())

    files.replace(attempt_path(1, "usage"), b"")
    assert "No machine is alive" in rig.text()

    rent(rig.store, "nightly", "cleared", 0, run="20260200")
    rig.now += FULL_SCAN_INTERVAL
    eventually(lambda: "accelbench-cleared-1" in rig.text())

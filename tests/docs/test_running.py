"""Follows the guide "Running a fleet": its fleet, and each of its commands in turn."""

import json
import os
import time

import pytest

from accelbench_provider.protocol.ledger import Ending
from accelbench_provider.results.repository import run_time
from accelbench_provider.results.selection import find_groups
from accelbench_provider.stores import open_store
from tests.docs.pages import command_lines, examples
from tests.support.command import finish, start
from tests.support.histories import run as invoke
from tests.support.needs import ROOT
from tests.support.runs import eventually

pytestmark = pytest.mark.slow

GUIDE = ROOT / "docs/running.md"
EXAMPLE_ID = "20270105-170000"
# Until the gate is opened, size 2 fails and size 3 waits.
SCRIPT = """#!/bin/sh
echo "$1" >>"{folder}/calls"
echo "measuring $1"
[ "$1" = 1 ] || [ -e "{folder}/gate" ] && exit 0
[ "$1" = 2 ] && exit 1
until [ -e "{folder}/gate" ]; do sleep 0.1; done
"""


def test_each_command_of_the_guide_does_what_the_guide_says(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nightly.yaml").write_text(examples("yaml", [GUIDE])[0].text)
    (script := tmp_path / "benchmarks/bench.sh").parent.mkdir()
    script.write_text(SCRIPT.format(folder=tmp_path))
    script.chmod(0o755)
    (calls := tmp_path / "calls").touch()
    lines = iter(command_lines(GUIDE))

    def follow(command):
        arguments = next(lines)
        assert arguments[0] == command
        done = invoke(*(word.replace(EXAMPLE_ID, files.run[:15]) for word in arguments))
        assert done.code == 0, done
        return done.out

    def measured():
        found = invoke("results", "results", "--run", "all", "--format", "jsonl").out.splitlines()
        return sorted(
            (r["name"][-2], r["status"])
            for r in map(json.loads, found)
            if r["metric"] == "wall_time"
        )

    running = start(*next(lines))
    request.addfinalizer(lambda: ((tmp_path / "gate").touch(), running.terminate(), running.wait()))
    eventually(lambda: "3" in calls.read_text() or running.poll() is not None)
    assert running.poll() is None, finish(running)
    (files,) = find_groups(open_store("results"))
    assert "running" in (status := follow("status"))
    assert files.run in status

    assert "no machine is left" in follow("cancel")
    assert finish(running).returncode == 130
    assert invoke("status", "results").out == "No machine is running.\n"
    assert [path for path in files.paths("ledger") if "attempt-0002" in path] == []
    assert measured()[:2] == [("1", "ok"), ("2", "failed")]
    assert "cancelled" in follow("runs")

    (tmp_path / "gate").touch()
    script.write_text("#!/bin/sh\nexit 1\n")
    follow("rerun")
    assert calls.read_text().split() == ["1", "2", "3", "2", "3"]
    assert measured() == [("1", "ok"), ("2", "ok"), ("3", "ok")]
    assert "passed" in invoke("runs", "results").out
    assert files.get("ledger/attempt-0002.ended.json", Ending).cause == "done"

    follow("exclude")
    assert "excluded: the fan was broken" in invoke("runs", "results").out
    assert measured() == []
    assert files.run in invoke("costs", "results", "--run", "all").out
    follow("exclude")
    assert len(measured()) == 3

    later = run_time(files.run).timestamp() + 91 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert "Would delete" in follow("prune")
    assert "measuring 1" in invoke("logs", "results").out
    assert "Deleted" in follow("prune")
    logs = invoke("logs", "results")
    assert (logs.code, "were pruned" in logs.err, "measuring 1" in logs.out) == (0, True, False)
    assert not any(name.startswith("bundle-") for name in os.listdir(files.url("..")))
    assert len(measured()) == 3
    assert next(lines, None) is None

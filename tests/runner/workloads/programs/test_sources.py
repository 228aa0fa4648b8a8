import base64
import functools
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from accelbench_provider import Command, Local, SpecError, TorchBench
from accelbench_provider.protocol.layout import PLAN
from tests.runner.workloads.programs.helpers import (
    Ran,
    commit,
    git,
    plan_for,
    ran,
    stored_bytes,
    write,
)
from tests.runner.workloads.torchbench.miniature import CHECKOUT
from tests.support.runs import add_attempt, start_runner

pytestmark = pytest.mark.slow

TOKEN = "a-token-of-ours"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "project"
    commits = [commit(folder, {"bench/speed": speed}) for speed in ("1", "broken", "3")]
    git(folder, "tag", "-a", "v1", "-m", "v1", commits[0])
    git(folder, "update-ref", "refs/pull/7/head", commits[1])
    return folder, commits


def revision_of(folder, source, **options):
    _, plan = plan_for(folder, Command(["true"], source=source), **options)
    return plan.workloads[0].workspace.revision.id


def test_a_branch_a_tag_a_pull_request_and_part_of_an_id_each_become_a_commit(tmp_path, repository):
    folder, commits = repository
    refs = {None: 2, "main": 2, "v1": 0, "refs/pull/7/head": 1, commits[1]: 1, commits[0][:8]: 0}
    for ref, index in refs.items():
        assert revision_of(tmp_path, {"git": f"file://{folder}", "ref": ref}) == commits[index]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ref": "mian"}, "has no branch, tag or commit 'mian'. Did you mean 'main'?"),
        ({"ref": "0123abcd"}, "has no branch, tag or commit '0123abcd'"),
        ({"git": "nowhere.git"}, "does not appear to be a git repository"),
    ],
)
def test_what_cannot_be_fetched_is_refused_in_plan(tmp_path, repository, change, message):
    with pytest.raises(SpecError, match=message.replace("?", r"\?")):
        revision_of(tmp_path, {"git": str(repository[0])} | change)


def test_all_the_targets_of_a_run_get_one_commit_though_the_branch_moves(tmp_path):
    source = {"git": "project"}
    first = commit(tmp_path / "project", {"a": "1"})
    assert revision_of(tmp_path, source) == first
    second = commit(tmp_path / "project", {"a": "2"})
    assert revision_of(tmp_path, source, target=Local(name="later")) == first
    assert revision_of(tmp_path, source, day=2) == second


class PrivateGit(BaseHTTPRequestHandler):
    """git's own server, behind a password."""

    def __init__(self, root, *arguments):
        self.root = root
        super().__init__(*arguments)

    def do_GET(self):
        login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {login}":
            self.wfile.write(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic\r\n\r\n")
            return
        path, _, query = self.path.partition("?")
        variables = {"GIT_PROJECT_ROOT": self.root, "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path}
        variables |= {"REQUEST_METHOD": self.command, "QUERY_STRING": query}
        variables["CONTENT_TYPE"] = self.headers["Content-Type"] or ""
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        backend = [git(self.root, "--exec-path") + "/git-http-backend"]
        answer = subprocess.run(backend, input=body, env=variables, capture_output=True)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer.stdout)

    do_POST = do_GET


def test_a_private_repository_is_read_with_a_token_that_no_machine_sees(tmp_path, repository):
    folder, commits = repository
    handler = functools.partial(PrivateGit, str(folder.parent))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/project"
        with pytest.raises(SpecError, match="give a `token` if it is private"):
            revision_of(tmp_path, url)
        source = {"git": url, "token": "connection:github"}
        run = ran(tmp_path, Command(["sh", "-c", "cat .git/config; env"], source=source))
        server.shutdown()
    assert run.only().revision == commits[2]
    assert url in run.logs("sh")[0]
    assert TOKEN.encode() not in stored_bytes(tmp_path)
    assert "Authorization" not in run.logs("sh")[0]


def test_setup_and_build_run_once_in_the_checkout_whatever_the_repeats(repository, tmp_path):
    folder, commits = repository
    job = Command(
        ["cat", "built"],
        source={"git": str(folder), "ref": commits[2]},
        workdir="bench",
        env={"STEPS_LOG": str(tmp_path / "steps_log")},
        setup='echo setup >> "$STEPS_LOG"',
        build=['echo build >> "$STEPS_LOG"', "grep '[0-9]' bench/speed > bench/built"],
        metrics={"speed": r"(\d)"},
        repeats=2,
    )
    assert [(r.revision, r.value) for r in ran(tmp_path, job).all("speed")] == [(commits[2], 3)] * 2
    assert (tmp_path / "steps_log").read_text().split() == ["setup", "build"]


def test_a_failed_setup_fails_its_own_workload_and_no_other(tmp_path):
    broken = Command(["true"], name="broken", setup=["echo no network; false | cat", "touch later"])
    run = ran(tmp_path, broken, Command(["true"]))
    cause = "setup: echo no network; false | cat: it exited with status 1: no network"
    assert run.problems == (f"broken: failed: {cause}",)
    assert run.one("true", "wall_time").status == "ok"
    assert not (tmp_path / "later").exists()


def test_a_folder_is_copied_without_what_is_ignored_and_known_by_its_content(tmp_path):
    commit(tmp_path, {"train.sh": "#!/bin/sh\nfind . -type f | sort", ".gitignore": "*.bin"})
    write(tmp_path, {"new.py": "", "weights.bin": ""})
    job = Command(["./train.sh"], source=".", build="touch built")
    first, second = ran(tmp_path, job), ran(tmp_path, job, day=2)
    assert second.logs("train")[0].split() == ["./.gitignore", "./built", "./new.py", "./train.sh"]
    assert not (tmp_path / "built").exists()
    assert first.only().revision == second.only().revision
    write(tmp_path, {"new.py": "changed"})
    assert revision_of(tmp_path, ".", day=3) != first.only().revision


def test_torchbenchs_models_are_listed_from_its_source(tmp_path):
    files, plan = plan_for(tmp_path, TorchBench("tiny*", source=CHECKOUT, modes="eval"))
    # With no time left once it is unpacked, torch is never imported.
    files.put(PLAN, replace(plan, workloads=(replace(plan.workloads[0], timeout=0),)))
    add_attempt(files)
    start_runner(files).wait()
    assert {record.model for record in Ran(files).all()} == {"Tiny_Net"}


def test_a_token_in_the_environment_does_not_reach_a_local_program(tmp_path, github, monkeypatch):
    commit(github / "a/b", {"README": ""})
    monkeypatch.setenv("OUR_TOKEN", TOKEN)
    source = {"git": "https://github.com/a/b", "token": "env:OUR_TOKEN"}
    run = ran(tmp_path, Command(["sh", "-c", 'echo "${OUR_TOKEN-unset}"'], source=source))
    assert run.logs("sh") == ["unset\n"]

import json

import pytest

from accelbench_provider import AccelbenchError
from accelbench_provider.wire.ledger import Ledger
from tests.contests.rig import Run, dag_of, here, history, job, speeds
from tests.verdicts.github_server import Server
from tests.workloads.rig import git


@pytest.fixture
def project(tmp_path):
    return tmp_path / "team/project"


@pytest.fixture
def server(monkeypatch):
    connection = {"conn_type": "generic", "password": "user-token"}
    monkeypatch.setenv("AIRFLOW_CONN_GITHUB", json.dumps(connection))
    with Server() as server:
        yield server
        server.shutdown()


def on_github(server, project, *changes, workload=None, **options):
    server.commits = history(project, *changes)
    github = {"token": "connection:github", "api": server.url}
    return dag_of(
        project.parent / "results", job(project, **workload or {}), github=github, **options
    )


def states(server):
    return [(server.commits.index(s["commit"]), s["state"]) for s in server.statuses]


def test_a_number_is_enough_and_two_targets_share_one_comment(server, project):
    dag = on_github(server, project, speeds(a=1.3), on=[here("one"), here("two")])
    runs = [Run(dag, target=target, pull_request=7).do("plan") for target in ("one", "two")]
    runs[0].finish()
    (comment,) = server.comments
    assert "1 regression, 1 unchanged" in comment["body"]
    assert "on `two`: measuring" in comment["body"]
    runs[1].finish()
    assert server.comments == [comment]
    assert comment["body"].count("1 regression, 1 unchanged") == 2
    assert states(server) == [(1, "pending")] * 2 + [(1, "failure")] * 2
    assert {s["context"] for s in server.statuses} == {
        f"accelbench/contest/{r.target}" for r in runs
    }


def test_a_newer_push_cancels_the_older_run_and_alone_writes_the_comment(server, project):
    dag = on_github(server, project, {"speeds.py": "import time; time.sleep(600)"}, speeds())
    assert dag.max_active_runs > 1
    older = Run(dag, 1, pull_request=7, head=server.commits[1]).do("plan", "provision")
    newer = Run(dag, 2, pull_request=7, head=server.commits[2]).whole()
    assert "is for a newer push" in older.finish().errors["verdict"]
    (entry,) = Ledger(older.files).read().entries
    assert (entry.ending.cause, entry.usage is not None) == ("stopped", True)
    assert (newer.errors, states(server)[-2:]) == ({}, [(2, "success"), (1, "error")])
    assert ["2 unchanged" in comment["body"] for comment in server.comments] == [True]

    late = Run(dag, 0, pull_request=7, head=server.commits[1]).whole()
    assert Ledger(late.files).read().entries == ()


def test_a_fork_never_runs_beside_airflow(server, project):
    server.head_repository = {"id": 2}
    with pytest.raises(AccelbenchError, match="is from a fork"):
        Run(on_github(server, project, {}), pull_request=7).do("plan")
    assert states(server) == [(1, "error")]


def test_secrets_go_only_to_a_pull_request_that_is_known_to_be_no_fork(
    server, project, monkeypatch
):
    monkeypatch.setenv("OUR_KEY", "a long secret")
    secret = {"secrets": {"KEY": "env:OUR_KEY"}}
    known = Run(on_github(server, project, {}, workload=secret), pull_request=7).do("plan")
    assert known.files.plan().workloads[0].workspace.secrets == secret["secrets"]
    git(project, "update-ref", "refs/pull/7/head", "main")
    dag = dag_of(project.parent / "other", job(project, **secret))
    unknown = Run(dag, pull_request=7, base=server.commits[0]).do("plan")
    assert unknown.files.plan().workloads[0].workspace.secrets == {}
    assert unknown.files.plan().contest.sides[1].commit == server.commits[1]


def test_the_form_cannot_send_the_sources_token_to_another_host(project, tmp_path, monkeypatch):
    history(project)
    monkeypatch.setenv("TOKEN", "a-token")
    monkeypatch.setenv("GIT_CONFIG_COUNT", "2")
    for number, host in enumerate(("ours", "theirs")):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", f"url.{project}.insteadOf")
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", f"https://{host}.example/a/b.git")
    source = {"git": "https://ours.example/team/project.git", "token": "env:TOKEN"}
    dag = dag_of(tmp_path / "results", job(project, source=source))
    for minute, (repository, token) in enumerate(
        {"a/b": "env:TOKEN", "https://theirs.example/a/b.git": None}.items()
    ):
        run = Run(dag, minute, repository=repository, base="main", head="main").do("plan")
        assert run.files.plan().workloads[0].workspace.source.token == token

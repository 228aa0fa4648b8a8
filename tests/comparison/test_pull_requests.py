import json

import pytest

from accelbench_provider import AccelbenchError, GkePool
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.plan import PROTOCOL, PROTOCOL_LABEL
from accelbench_provider.results.judgement import judge
from tests.comparison.helpers import REPOSITORY, Run, dag_of, here, history, job, speeds
from tests.runner.sandbox.helpers import need_namespaces
from tests.runner.workloads.programs.helpers import git
from tests.support.github_server import Server

pytestmark = pytest.mark.slow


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


def leave_to_a_fork(project):
    """The newest commit is then the pull request's alone."""
    git(project, "update-ref", "refs/pull/7/head", "main")
    git(project, "reset", "-q", "--hard", "main~")


def states(server):
    return [(server.commits.index(s["commit"]), s["state"]) for s in server.statuses]


def test_a_pull_requests_number_is_enough_and_two_targets_share_one_comment(server, project):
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
        f"accelbench/comparison/{r.target}" for r in runs
    }


def test_an_undecided_comparison_is_red_and_its_status_is_no_success(server, project):
    run = Run(on_github(server, project, speeds(a=1.2, b=1.2), rounds=2), pull_request=7).whole()
    assert run.errors == {"verdict": "undecided: 2 inconclusive"}
    assert states(server) == [(1, "pending"), (1, "error")]
    assert judge(run.files, final=True).is_undecided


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


def test_a_fork_never_runs_on_airflows_own_machine(server, project):
    dag = on_github(server, project, {})
    leave_to_a_fork(project)
    with pytest.raises(AccelbenchError, match="a machine that you keep"):
        Run(dag, pull_request=7).do("plan")
    assert states(server) == [(1, "error")]


@pytest.mark.parametrize("is_github_asked", [True, False])
@pytest.mark.parametrize("given", [["KEY"], []])
def test_secrets_go_only_to_a_pull_request_that_is_on_a_branch_of_ours(
    server, project, cloud, is_github_asked, given
):
    base, _ = server.commits = history(project, {})
    git(project, "update-ref", "refs/pull/7/head", "main")
    if not given:
        need_namespaces()
        leave_to_a_fork(project)
    image = f"{REPOSITORY}/runner:ours"
    cloud.add_image(image, labels={PROTOCOL_LABEL: str(PROTOCOL)})
    target = GkePool(
        "L4", name="here", image=image, project="project", cluster="us-central1/cluster"
    )
    github = {"token": "connection:github", "api": server.url} if is_github_asked else None
    workload = job(project, secrets={"KEY": "secret-manager:key"})
    dag = dag_of("gs://results", workload, on=[target], github=github)
    plan = Run(dag, pull_request=7, base=base).do("plan").files.plan()
    assert list(plan.workloads[0].workspace.secrets) == given
    assert plan.contest.sides[1].commit == server.commits[1]


def test_a_token_in_airflows_environment_does_not_reach_the_code(server, project, monkeypatch):
    monkeypatch.setenv("OUR_TOKEN", "user-token")
    server.commits = history(project, {"speeds.py": "import os; os.environ['OUR_TOKEN']"})
    github = {"token": "env:OUR_TOKEN", "api": server.url}
    Run(dag_of(project.parent / "results", job(project), github=github), pull_request=7).whole()
    assert "KeyError: 'OUR_TOKEN'" in server.comments[0]["body"]


def test_a_comment_that_is_refused_leaves_no_status_pending(server, project):
    server.faults += [("POST", 201, {}, True), ("POST", 403, {}, False)]
    with pytest.raises(AccelbenchError, match="Give the token write access"):
        Run(on_github(server, project, {}), pull_request=7).do("plan")
    assert states(server) == [(1, "pending"), (1, "error")]


def test_the_form_cannot_send_the_sources_token_to_another_host(project, tmp_path, monkeypatch):
    history(project)
    monkeypatch.setenv("TOKEN", "a-token")
    monkeypatch.setenv("GIT_CONFIG_COUNT", "3")
    places = ("ours.example/a/b", "theirs.example/a/b", "ours.example/team/project")
    for number, place in enumerate(places):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", f"url.{project}.insteadOf")
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", f"https://{place}.git")
    source = {"git": "https://ours.example/team/project.git", "token": "env:TOKEN"}
    dag = dag_of(tmp_path / "results", job(project, source=source))
    for minute, (repository, token) in enumerate(
        {"a/b": "env:TOKEN", "https://theirs.example/a/b.git": None}.items()
    ):
        run = Run(dag, minute, repository=repository, base="main", head="main").do("plan")
        assert run.files.plan().workloads[0].workspace.source.token == token

import time

import pytest

from accelbench_provider.comparison.controller import MAX_VERDICT_LENGTH
from accelbench_provider.errors import SpecError
from accelbench_provider.reporting.comparisons import as_markdown
from accelbench_provider.reporting.github import GitHub, GitHubError
from accelbench_provider.results.compare.verdicts import compare_sides
from tests.support.github_server import COMMIT, USERS, Server
from tests.support.histories import side


@pytest.fixture
def server():
    with Server() as server:
        server.waits = []
        yield server
        server.shutdown()


def publish(github, number, commit):
    github.set_status(commit, "success", "1 unchanged", "fleet")
    github.comment(number, "fleet", "1 unchanged")


def client(server, token="user-token", repository="team/project"):
    return GitHub(repository, token, api=server.url, sleep=server.waits.append)


@pytest.mark.parametrize("token", USERS)
def test_a_later_verdict_replaces_the_comment(server, token):
    for number in range(150):
        server.add_comment(f"remark {number}", None if number % 2 else USERS[token])
    for verdict in ("1 regression", "1 unchanged"):
        client(server, token).comment(7, "fleet", verdict)
        assert [verdict in comment["body"] for comment in server.comments[150:]] == [True]


def test_of_two_comments_that_were_made_at_once_the_first_is_kept(server):
    client(server).comment(7, "fleet", "first")
    server.add_comment(server.comments[0]["body"], USERS["user-token"])
    client(server).comment(7, "fleet", "both")
    assert [(c["id"], c["body"].split("\n")[1]) for c in server.comments] == [(1000, "both")]


@pytest.mark.parametrize("head", [{"id": 1}, {"id": 2}, None])
def test_a_pull_request_has_a_head_even_if_its_fork_was_deleted(server, head):
    server.head_repository = head
    assert client(server).pull_request(7).head == server.commits[-1]


@pytest.mark.parametrize("token", USERS)
def test_a_copy_of_the_comment_by_someone_else_is_left_alone(server, token):
    client(server, token).comment(7, "fleet", "first")
    server.comments[0]["user"] = {"login": "contributor", "type": "User"}
    client(server, token).comment(7, "fleet", "second")
    assert [comment["body"].split("\n")[1] for comment in server.comments] == ["first", "second"]


def test_each_context_has_its_own_comment(server):
    for context in ("tpu", "gpu", "tpu"):
        client(server).comment(7, context, f"{context} {len(server.comments)}")
    assert [comment["body"].split("\n")[1] for comment in server.comments] == ["tpu 2", "gpu 1"]


def test_a_large_suite_and_a_long_description_are_cut_to_fit(server):
    names = [f"model_{number}/eval/eager" for number in range(1000)]
    sides = (side(dict.fromkeys(names, value)) for value in (1.0, 1.5))
    markdown = as_markdown(compare_sides(*sides, rule="threshold"), MAX_VERDICT_LENGTH)
    client(server).comment(7, "fleet", markdown * 4)
    client(server).set_status(COMMIT, "error", "why " * 100, "fleet")
    assert "no room for the other" in server.comments[0]["body"]
    assert server.statuses[0]["description"].endswith("...")


def test_a_request_that_failed_after_taking_effect_makes_no_second_comment(server):
    server.faults.append(("POST", 502, {}, True))
    client(server).comment(7, "fleet", "verdict")
    assert (len(server.comments), server.waits) == (1, [1])


def test_a_short_rate_limit_is_waited_out_and_a_long_one_is_reported(server):
    server.faults.append(("GET", 403, {"Retry-After": 30}, False))
    client(server).comment(7, "fleet", "verdict")
    assert (len(server.comments), server.waits) == (1, [30])
    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3000}
    server.faults.append(("GET", 403, spent, False))
    with pytest.raises(GitHubError, match="Try again later"):
        client(server).comment(7, "fleet", "verdict")
    assert server.waits == [30]


def test_a_server_that_keeps_failing_is_given_up(server):
    server.faults += [("POST", 503, {}, False)] * 9
    with pytest.raises(GitHubError, match="answered 503"):
        client(server).set_status(COMMIT, "pending", "measuring", "fleet")
    assert server.waits == [1, 2, 4]


@pytest.mark.parametrize(
    ("options", "number", "commit", "said"),
    [
        ({"token": "stale-token"}, 7, COMMIT, "Bad credentials. Give a token"),
        ({}, 8, COMMIT, "Not Found. Check the repository"),
        ({}, 7, "cd" * 20, "No commit found"),
        ({}, 7, "main", "not a commit's hash"),
        ({"repository": "team/.."}, 7, COMMIT, "owner/name"),
        ({"token": "stale-token\nmore"}, 7, COMMIT, "not one word"),
    ],
)
def test_a_mistake_is_named_at_once_and_never_shows_the_token(
    server, options, number, commit, said
):
    with pytest.raises((GitHubError, SpecError), match=said) as caught:
        publish(client(server, **options), number, commit)
    assert "-token" not in str(caught.value)
    assert (server.comments, server.waits) == ([], [])

import time

import pytest

from accelbench_provider.errors import SpecError
from accelbench_provider.reporting.github import GitHub, GitHubError
from accelbench_provider.results.comparing import compare_sides
from tests.verdicts.github_server import COMMIT, USERS, Server
from tests.verdicts.histories import side


@pytest.fixture
def server():
    with Server() as server:
        server.waits = []
        yield server
        server.shutdown()


def client(server, token="user-token", repository="team/project", **options):
    return GitHub(repository, token, api=server.url, sleep=server.waits.append, **options)


def comparison(factor, count=1):
    names = [f"model_{number}/eval/eager" for number in range(count)]
    sides = (side(dict.fromkeys(names, value)) for value in (1.0, factor))
    return compare_sides(*sides, rule="threshold")


@pytest.mark.parametrize("token", USERS)
def test_a_later_verdict_replaces_the_comment_and_the_status(server, token):
    for number in range(150):
        server.add_comment(f"remark {number}", None if number % 2 else USERS[token])
    client(server, token).publish(comparison(1.5), 7, COMMIT, "https://example.com/run")
    assert "1 regression" in server.comments[150]["body"]
    client(server, token).publish(comparison(1.0), 7, COMMIT)
    assert len(server.comments) == 151
    assert "1 unchanged" in server.comments[150]["body"]
    assert [(s["state"], s["description"], s["target_url"]) for s in server.statuses] == [
        ("failure", "1 regression", "https://example.com/run"),
        ("success", "1 unchanged", None),
    ]


@pytest.mark.parametrize("token", USERS)
def test_a_copy_of_the_comment_by_someone_else_is_left_alone(server, token):
    client(server, token).comment(7, "first")
    server.comments[0]["user"] = {"login": "contributor", "type": "User"}
    client(server, token).comment(7, "second")
    assert [comment["body"].split("\n")[1] for comment in server.comments] == ["first", "second"]


def test_each_context_has_its_own_comment(server):
    for context in ("tpu", "gpu", "tpu"):
        client(server, context=context).comment(7, f"{context} {len(server.comments)}")
    assert [comment["body"].split("\n")[1] for comment in server.comments] == ["tpu 2", "gpu 1"]


def test_a_large_suite_and_a_long_description_are_cut_to_fit(server):
    client(server).publish(comparison(1.5, count=1000), 7, COMMIT)
    client(server).set_status(COMMIT, "error", "why " * 100)
    assert "no room for the other" in server.comments[0]["body"]
    assert server.statuses[1]["description"].endswith("...")


def test_a_request_that_failed_after_taking_effect_makes_no_second_comment(server):
    server.faults.append(("POST", 502, {}, True))
    client(server).comment(7, "verdict")
    assert (len(server.comments), server.waits) == (1, [1])


def test_a_short_rate_limit_is_waited_out_and_a_long_one_is_reported(server):
    server.faults.append(("GET", 403, {"Retry-After": 30}, False))
    client(server).comment(7, "verdict")
    assert (len(server.comments), server.waits) == (1, [30])
    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3000}
    server.faults.append(("GET", 403, spent, False))
    with pytest.raises(GitHubError, match="Try again later"):
        client(server).comment(7, "verdict")
    assert server.waits == [30]


def test_a_server_that_keeps_failing_is_given_up(server):
    server.faults += [("POST", 503, {}, False)] * 9
    with pytest.raises(GitHubError, match="answered 503"):
        client(server).set_status(COMMIT, "pending", "measuring")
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
        client(server, **options).publish(comparison(1.0), number, commit)
    assert "-token" not in str(caught.value)
    assert (server.comments, server.waits) == ([], [])

"""A small GitHub client: reads a pull request, and writes one comment and a commit status."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

import requests
import tenacity

from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.names import quoted
from accelbench_provider.reporting.markdown import shortened

CommitState = Literal["pending", "success", "failure", "error"]

MAX_COMMENT_LENGTH = 65_536
MAX_DESCRIPTION_LENGTH = 140
TRIES = 4
MAX_WAIT = 120

_PAGE = 100
_REMEDIES = {
    401: "Give a token that has not expired.",
    403: "Give the token write access to pull requests and commit statuses.",
    404: "Check the repository and the number, and that the token can see them.",
}


class GitHubError(AccelbenchError):
    """GitHub refused, or could not be reached."""

    def __init__(self, message: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        # Seconds to wait before a retry, or None if a retry cannot help.
        self.wait = wait


@dataclass(frozen=True)
class PullCommits:
    base: str
    head: str


class GitHub:
    """A client for one repository. `context` keeps each fleet's status and comment separate."""

    def __init__(
        self, repository: str, token: str, *, api: str, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        if not re.fullmatch(r"[\w-]+/(?!\.\.?$)[\w.-]+", repository, re.ASCII):
            raise SpecError(f"{quoted(repository)} is not a repository. Write it as owner/name.")
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise SpecError("the GitHub token is empty, or is not one word. Copy it again.")
        self._api, self._repository = api.rstrip("/"), f"/repos/{repository}"
        # A connection that is shared with git holds `login:token`.
        self._token = token.strip().rpartition(":")[2]
        self._retried = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_retryable),
            stop=tenacity.stop_after_attempt(TRIES),
            wait=_backoff,
            sleep=sleep,
            reraise=True,
        )

    def pull_request(self, number: int) -> PullCommits:
        found = self._retried(self._call, "GET", f"{self._repository}/pulls/{number:d}")
        return PullCommits(found["base"]["sha"], found["head"]["sha"])

    def merge_base(self, base: str, head: str) -> str:
        path = f"{self._repository}/compare/{base}...{quote(head)}?per_page=1"
        return str(self._retried(self._call, "GET", path)["merge_base_commit"]["sha"])

    def set_status(self, commit: str, state: CommitState, description: str, context: str) -> None:
        if not re.fullmatch(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", commit):
            raise SpecError(f"{quoted(commit)} is not a commit's hash. Give all of its digits.")
        description = shortened(description, MAX_DESCRIPTION_LENGTH)
        status = {"state": state, "description": description, "context": context}
        self._retried(self._call, "POST", f"{self._repository}/statuses/{commit}", status)

    def comment(self, number: int, context: str, markdown: str) -> None:
        """Create this context's comment on a pull request, or update it if it exists."""
        comments = f"{self._repository}/issues/{number:d}/comments"
        marker = f"<!-- accelbench {digest(context)} -->"
        body = {"body": f"{marker}\n{markdown}"}

        # Each try lists the comments first: a request that seemed to fail may have made one.
        def write() -> None:
            if not (own := list(self._own_comments(comments, marker))):
                self._call("POST", comments, body)
                # Another target may have made one at the same moment.
                own = list(self._own_comments(comments, marker))
            paths = [f"{self._repository}/issues/comments/{comment['id']}" for comment in own]
            if own and own[0]["body"] != body["body"]:
                self._call("PATCH", paths[0], body)
            for path in paths[1:]:
                self._call("DELETE", path)

        self._retried(write)

    def _own_comments(self, comments: str, marker: str) -> Iterator[dict[str, Any]]:
        """Yield our comments. Anyone can copy the marker, so the author must match too."""
        login = self._login()
        for page in itertools.count(1):
            listed = self._call("GET", f"{comments}?per_page={_PAGE}&page={page}")
            for comment in listed:
                author = comment.get("user") or {}
                is_own = author.get("login") == login if login else author.get("type") == "Bot"
                if is_own and (comment.get("body") or "").startswith(marker):
                    yield comment
            if len(listed) < _PAGE:
                return

    def _login(self) -> str | None:
        try:
            return str(self._call("GET", "/user")["login"])
        except GitHubError as error:
            # An app's token, such as a workflow's own, belongs to no user.
            if error.status == 403 and error.wait is None:
                return None
            raise

    def _call(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        url = self._api + path
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        try:
            response = requests.request(
                method, url, json=body, headers=headers, auth=self._authorized, timeout=30
            )
            if method == "DELETE" and response.status_code in (204, 404):
                return None
            if response.ok:
                return response.json()
        except requests.RequestException as error:
            message = f"{method} {url} failed ({type(error).__name__}). Check the API's address."
            raise GitHubError(message, wait=0) from error
        wait, status = _wait(response), response.status_code
        remedy = "Try again later." if wait is not None else _REMEDIES.get(status, "")
        message = f"GitHub answered {status} to {method} {url}: {_reason(response)}. {remedy}"
        raise GitHubError(message.strip(), status, wait)

    def _authorized(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # This is an `auth` callback because requests lets a .netrc file override a plain header.
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def _is_retryable(error: BaseException) -> bool:
    return isinstance(error, GitHubError) and error.wait is not None and error.wait <= MAX_WAIT


def _backoff(state: tenacity.RetryCallState) -> float:
    requested = getattr(state.outcome and state.outcome.exception(), "wait", 0)
    return max(requested, tenacity.wait_exponential()(state))


def _wait(response: requests.Response) -> float | None:
    status, headers = response.status_code, response.headers
    if headers.get("Retry-After", "").isdigit():
        return float(headers["Retry-After"])
    reset = headers.get("X-RateLimit-Reset", "")
    if status in (403, 429) and headers.get("X-RateLimit-Remaining") == "0" and reset.isdigit():
        return max(float(reset) - time.time(), 0)
    if status == 429 or (status == 403 and "rate limit" in response.text):
        return 60
    return 0 if status >= 500 else None


def _reason(response: requests.Response) -> str:
    try:
        body = response.json()
        details = [e.get("message") if isinstance(e, dict) else e for e in body.get("errors", ())]
        return "; ".join(filter(None, [body["message"], *details])).rstrip(".")
    except (ValueError, KeyError, TypeError, AttributeError):
        return response.reason

"""A comparison on GitHub: one comment on the pull request, kept up to date, and a commit status."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

import requests

from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.reporting.comparisons import as_markdown, summary
from accelbench_provider.results.comparing import Comparison
from accelbench_provider.wire.codec import digest
from accelbench_provider.wire.names import quoted

T = TypeVar("T")
State = Literal["pending", "success", "failure", "error"]

API = "https://api.github.com"
LONGEST_COMMENT = 65_536
LONGEST_DESCRIPTION = 140
TRIES = 4
LONGEST_WAIT = 120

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
        # Seconds after which to try again, if that can help.
        self.wait = wait


class GitHub:
    """One repository. `context` names the status, and tells this comment from another fleet's."""

    def __init__(
        self,
        repository: str,
        token: str,
        *,
        context: str = "accelbench",
        api: str = API,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        if not re.fullmatch(r"[\w-]+/(?!\.\.?$)[\w.-]+", repository, re.ASCII):
            raise SpecError(f"{quoted(repository)} is not a repository. Write it as owner/name.")
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise SpecError("the GitHub token is empty, or is not one word. Copy it again.")
        self._api, self._repository = api.rstrip("/"), f"/repos/{repository}"
        self._token, self._context, self._sleep = token.strip(), context, sleep
        self._marker = f"<!-- accelbench {digest(context)} -->\n"

    def publish(
        self, comparison: Comparison, number: int, commit: str, url: str | None = None
    ) -> None:
        """The status goes first, since a merge may be waiting for it."""
        state: State = "failure" if comparison.has_failed else "success"
        self.set_status(commit, state, summary(comparison), url)
        self.comment(number, as_markdown(comparison, LONGEST_COMMENT - len(self._marker)))

    def set_status(
        self, commit: str, state: State, description: str, url: str | None = None
    ) -> None:
        if not re.fullmatch(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", commit):
            raise SpecError(f"{quoted(commit)} is not a commit's hash. Give all of its digits.")
        if len(description) > LONGEST_DESCRIPTION:
            description = description[: LONGEST_DESCRIPTION - 3] + "..."
        status = {"state": state, "description": description, "context": self._context}
        path = f"{self._repository}/statuses/{commit}"
        self._retried(lambda: self._call("POST", path, status | {"target_url": url}))

    def comment(self, number: int, markdown: str) -> None:
        """Write the comment, or write over it."""
        comments, content = (
            f"{self._repository}/issues/{number:d}/comments",
            self._marker + markdown,
        )

        # Each try looks first, since a request that seemed to fail may have made the comment.
        def write() -> None:
            own = next(self._own_comments(comments), None)
            if own is None:
                self._call("POST", comments, {"body": content})
            elif own["body"] != content:
                path = f"{self._repository}/issues/comments/{own['id']}"
                self._call("PATCH", path, {"body": content})

        self._retried(write)

    def _own_comments(self, comments: str) -> Iterator[dict[str, Any]]:
        """Anyone can copy the marker, so the author must match too."""
        login = self._login()
        for page in itertools.count(1):
            listed = self._call("GET", f"{comments}?per_page={_PAGE}&page={page}")
            for comment in listed:
                author = comment.get("user") or {}
                is_own = author.get("login") == login if login else author.get("type") == "Bot"
                if is_own and (comment.get("body") or "").startswith(self._marker.strip()):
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

    def _retried(self, action: Callable[[], T]) -> T:
        for done in range(TRIES - 1):
            try:
                return action()
            except GitHubError as error:
                if error.wait is None or error.wait > LONGEST_WAIT:
                    raise
                self._sleep(max(error.wait, 2**done))
        return action()

    def _call(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        url = self._api + path
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        try:
            response = requests.request(
                method, url, json=body, headers=headers, auth=self._authorized, timeout=30
            )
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
        # Given as a plain header, the token would lose to a .netrc file.
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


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
        answer = response.json()
        details = [e.get("message") if isinstance(e, dict) else e for e in answer.get("errors", ())]
        return "; ".join(filter(None, [answer["message"], *details])).rstrip(".")
    except (ValueError, KeyError, TypeError, AttributeError):
        return response.reason

"""Fetches revisions with git where `plan` runs, so the machine needs neither git nor the token."""

from __future__ import annotations

import base64
import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.protocol import names
from accelbench_provider.protocol.masking import Mask
from accelbench_provider.protocol.workspace import SourceRequest
from accelbench_provider.spec.trust import FULL_HASH

TIMEOUT = 600.0
MAX_COMMITS = 10_000

_TRANSIENT = re.compile(
    r"timed out|temporary failure|connection reset|early eof|returned error: (5\d\d|429)", re.I
)
# A hook or `git rebase --exec` sets these, which would point every command at its repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
_SUBMODULES = ("submodule", "--quiet", "update", "--init", "--recursive", "--depth=1")
# The variables that git needs to reach a public server. Any other might supply a login.
_NETWORK_VARIABLES = re.compile(r"PATH|(https?|no)_proxy|SSL_CERT_\w+|GIT_SSL_CA\w+", re.I)


class GitUnreachable(AccelbenchError):
    """The repository did not answer. A retry may succeed."""


class _Failed(Exception):
    """A git command failed. The message is its stderr, with the token masked."""


def check_out(
    source: SourceRequest, token: str | None, folder: Path, is_trusted: Callable[[str], bool]
) -> str:
    """Make a shallow clone in an empty folder, and return its commit's hash."""
    with _cloning(source, token, folder) as git:
        commit = _fetch(git, source)
        git("checkout", "--quiet", "--detach", commit)
        if source.submodules and is_trusted(commit):
            git(*_SUBMODULES)
        elif source.submodules:
            _add_public_submodules(folder, commit)
    return commit


def _add_public_submodules(folder: Path, commit: str) -> None:
    """Fetch submodules with no login, because an untrusted commit chooses their URLs."""
    try:
        _Git(folder, is_anonymous=True)(*_SUBMODULES)
    except _Failed as error:
        raise SpecError(
            f"source: {commit} is untrusted, so its submodules are fetched only over https and "
            f"with no login: {error} Read the commit, and name it in `vouch`."
        ) from None


def unreached(
    source: SourceRequest, token: str | None, folder: Path, commits: Sequence[str]
) -> list[str]:
    """Return those of `commits` that no branch or tag of the repository contains.

    Being able to fetch a commit proves nothing: GitHub serves a fork's commits from its parent too.
    """
    with _cloning(source, token, folder) as git:
        tips = set(git("ls-remote", "--heads", "--tags", "origin").split())
        if (left := [commit for commit in commits if commit not in tips]) and tips:
            git("fetch", "--quiet", "--tags", "--update-shallow", "--filter=tree:0", "origin")
            reached = set(git("rev-list", "--remotes", "--tags").split())
            left = [commit for commit in left if commit not in reached]
    return left


def commits_between(
    source: SourceRequest, token: str | None, folder: Path, good: str, bad: str
) -> list[tuple[str, str]]:
    """Return (hash, subject) for each first-parent commit after `good`, up to `bad`."""
    with _cloning(source, token, folder) as git:
        try:
            git("fetch", "--quiet", "--filter=tree:0", "--", "origin", good, bad)
        except _Failed:
            # Some servers refuse to fetch a commit by its hash.
            git("fetch", "--quiet", "--tags", "origin")
        if good == bad or git("rev-list", "--max-count=1", good, f"^{bad}").strip():
            raise SpecError(
                f"the good commit {good[:12]} does not come before the bad one, {bad[:12]}. "
                "Give one of its ancestors."
            )
        limit = f"--max-count={MAX_COMMITS + 1}"
        lines = git("log", "--first-parent", "--reverse", limit, "--format=%H %s", f"{good}..{bad}")
    if len(found := lines.rstrip("\n").split("\n")) > MAX_COMMITS:
        raise SpecError(f"there are over {MAX_COMMITS:,} commits to bisect. Give a later good one.")
    cut = (line.encode(errors="replace").decode().partition(" ") for line in found)
    return [(commit, subject[:200]) for commit, _, subject in cut]


@contextlib.contextmanager
def _cloning(source: SourceRequest, token: str | None, folder: Path) -> Iterator[_Git]:
    """Start an empty clone, and turn a git failure into `SpecError` or `GitUnreachable`."""
    git = _Git(folder, str(source.git), token)
    try:
        git("init", "--quiet", "--template=")
        git("remote", "add", "--", "origin", str(source.git))
        yield git
    except _Failed as error:
        problem = f"source: cannot fetch {source.git}: {error}"
        if _TRANSIENT.search(str(error)):
            raise GitUnreachable(problem) from None
        access = "that its `token` may read it" if token else "give a `token` if it is private"
        raise SpecError(f"{problem} Check the URL, and {access}.") from None


def list_files(folder: Path, *, untracked: bool = False) -> set[str]:
    """Return the tracked files, and with `untracked` all unignored ones. Empty if no repository."""
    options = ["--others", "--exclude-standard"] if untracked else []
    try:
        return set(_Git(folder)("ls-files", "-z", "--cached", *options).split("\0")) - {""}
    except (_Failed, SpecError):
        return set()


def _fetch(git: _Git, source: SourceRequest) -> str:
    ref = source.ref or "HEAD"
    try:
        git("fetch", "--quiet", "--depth=1", "--", "origin", ref)
        return git("rev-parse", "--verify", "FETCH_HEAD^{commit}").strip()
    except _Failed as error:
        if _TRANSIENT.search(str(error)):
            raise
    listed = git("ls-remote", "--heads", "--tags", "--refs", "origin").splitlines()
    known = [line.split("/", 2)[2] for line in listed]
    if known and (ref in known or re.fullmatch(r"[0-9a-fA-F]{4,64}", ref)):
        # No server resolves a short hash, and some refuse shallow clones, so fetch everything.
        git("fetch", "--quiet", "--tags", "origin")
        # A branch may be named like a trusted commit, and must not pass for it.
        for name in (ref,) if FULL_HASH.fullmatch(ref) else (f"origin/{ref}", ref):
            with contextlib.suppress(_Failed):
                return git("rev-parse", "--verify", f"{name}^{{commit}}").strip()
    remedy = names.suggest(ref, known) if known else "It is empty."
    raise SpecError(
        f"source: {source.git} has no branch, tag or commit {names.quoted(ref)}. {remedy}"
    )


class _Git:
    def __init__(
        self, folder: Path, url: str = "", token: str | None = None, is_anonymous: bool = False
    ) -> None:
        self._folder = folder
        self._mask = Mask([token] if token else [])
        self._env = {k: v for k, v in os.environ.items() if k not in _REPOSITORY_VARIABLES}
        if is_anonymous:
            self._env = {k: v for k, v in os.environ.items() if _NETWORK_VARIABLES.fullmatch(k)}
            self._env |= {"HOME": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
            self._env |= {"GIT_ALLOW_PROTOCOL": "https"}
        self._env |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        if token:
            # The environment keeps the token out of `ps` and the clone. Only this host gets it.
            login = token if ":" in token else f"x-access-token:{token}"
            parts = urlsplit(url)
            host = parts.netloc.rpartition("@")[2]
            count = int(self._env.get("GIT_CONFIG_COUNT") or 0)
            self._env |= {
                "GIT_CONFIG_COUNT": str(count + 1),
                f"GIT_CONFIG_KEY_{count}": f"http.{parts.scheme}://{host}/.extraHeader",
                f"GIT_CONFIG_VALUE_{count}": "Authorization: Basic "
                + base64.b64encode(login.encode()).decode(),
            }

    def __call__(self, *arguments: str) -> str:
        try:
            process = subprocess.Popen(
                ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments],
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # With no terminal, ssh cannot wait for a password.
                start_new_session=True,
            )
        except FileNotFoundError:
            raise SpecError("source: git is not installed where `plan` runs. Install it.") from None
        try:
            out, err = process.communicate(timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            raise _Failed(f"it timed out after {TIMEOUT:g} s.") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            stderr = " ".join(self._mask.text(err.decode(errors="replace")).split())
            raise _Failed(stderr.removeprefix("fatal: ")[:500].rstrip(".") + ".")
        return os.fsdecode(out)

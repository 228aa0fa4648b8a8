"""Builds links to the web pages of commits and pull requests."""

from __future__ import annotations

import re
from dataclasses import dataclass

from accelbench_provider.protocol.plan import Plan

_REPOSITORY = re.compile(
    r"(?:https://(?:[^@/]*@)?(?P<web>[\w.-]+(?::\d+)?)/"
    r"|ssh://(?:[^@/]*@)?(?P<ssh>[\w.-]+)(?::\d+)?/"
    r"|[\w.-]+@(?P<short>[\w.-]+):)"
    r"(?P<path>[\w.~-]+(?:/[\w.~-]+)+)/?",
    re.ASCII,
)
_COMMIT = re.compile("[0-9a-f]{7,64}")


@dataclass(frozen=True)
class Link:
    label: str
    text: str
    url: str | None


def repository_page(git: str | None) -> str | None:
    """Return a git URL's web page, or None. It is always https, and has no password."""
    found = _REPOSITORY.fullmatch((git or "").rstrip("/").removesuffix(".git"))
    return found and f"https://{found['web'] or found['ssh'] or found['short']}/{found['path']}"


def commit_page(repository: str | None, commit: str | None) -> str | None:
    return f"{repository}/commit/{commit}" if repository and _is_commit(commit) else None


def comparison_page(repository: str | None, old: str | None, new: str | None) -> str | None:
    are_commits = _is_commit(old) and _is_commit(new)
    return f"{repository}/compare/{old}...{new}" if repository and are_commits else None


def repositories_of(plan: Plan) -> set[str | None]:
    sources = (workload.workspace.source for workload in plan.workloads)
    return {repository_page(source.git) for source in sources if source}


def links_of(plan: Plan) -> list[Link]:
    links = []
    for workspace in (workload.workspace for workload in plan.workloads):
        page = repository_page(workspace.source.git if workspace.source else None)
        commits = [("commit", workspace.revision.id)] if workspace.revision else []
        if comparison := plan.contest:
            names = ("base", "head") if comparison.kind == "comparison" else ("good", "bad")
            ends = zip(names, (comparison.sides[0], comparison.sides[-1]), strict=True)
            commits = [(name, side.commit or side.label) for name, side in ends]
        for label, commit in commits:
            text = commit[:12] if _is_commit(commit) else commit
            links.append(Link(label, text, commit_page(page, commit)))
        if comparison and (pull := comparison.pull_request):
            url = page and f"{page}/pull/{pull.number}"
            links.append(Link("pull request", f"{pull.repository}#{pull.number}", url))
    return list(dict.fromkeys(links))


def _is_commit(text: str | None) -> bool:
    return _COMMIT.fullmatch(text or "") is not None

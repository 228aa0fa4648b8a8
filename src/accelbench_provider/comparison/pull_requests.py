"""Reports a pull request's runs to GitHub. The newest cancels the others and owns the comment."""

from __future__ import annotations

from dataclasses import dataclass, replace

from accelbench_provider.protocol import codec
from accelbench_provider.protocol.comparison import CONCLUSION, Conclusion, PullRequest
from accelbench_provider.protocol.layout import PLAN, GroupFiles
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.reporting.github import MAX_COMMENT_LENGTH, CommitState, GitHub
from accelbench_provider.reporting.markdown import code
from accelbench_provider.results.repository import open_run

PULLS = "pulls"
# The file, in a group's folder, that says why it ended with no conclusion.
UNFINISHED = "unfinished.txt"

# Space left in a comment for the hidden marker by which it is found again.
_MARKER_LENGTH = 100


@dataclass(frozen=True)
class PullRequestClaim:
    """A stored note that one target of a run is measuring a pull request."""

    time: str
    run: str
    target: str
    head: str | None


def claim(files: GroupFiles, plan: Plan, now: float) -> None:
    """Register this run for its pull request, and cancel all but the newest run.

    A run writes its claim before it lists the others, so of two that start together at least one
    sees the other.
    """
    assert plan.contest
    own = PullRequestClaim(plan.time, files.run, files.target, plan.contest.sides[-1].commit)
    files.store.create(f"{_folder(plan)}/{files.run}.{files.target}.json", codec.encode(own))
    claims = _claims(files, plan)
    for older in (other for other in claims if other.run != claims[-1].run):
        ledger = Ledger(replace(files, run=older.run, target=older.target))
        if not {"closed", "cancelled"} & (history := ledger.read()).notes:
            ledger.note_round(history.round, "cancelled", now, f"run {claims[-1].run} is newer")


def successor(files: GroupFiles, plan: Plan) -> PullRequestClaim | None:
    """Return the claim of a newer run for the same pull request, if there is one."""
    claims = _claims(files, plan) if plan.contest and plan.contest.pull_request else []
    return claims[-1] if claims and claims[-1].run != files.run else None


def set_status(github: GitHub, plan: Plan, state: CommitState, description: str) -> None:
    assert plan.contest
    if commit := plan.contest.sides[-1].commit:
        github.set_status(commit, state, description, f"accelbench/{plan.fleet}/{plan.target}")


def publish(github: GitHub, files: GroupFiles, plan: Plan, problems: tuple[str, ...]) -> None:
    """Set the commit's status, which a merge may be waiting for, and then update the comment."""
    assert plan.contest
    conclusion, newer = files.get(CONCLUSION, Conclusion), successor(files, plan)
    if newer and newer.head == plan.contest.sides[-1].commit:
        return
    if conclusion and not conclusion.error:
        if conclusion.has_failed:
            set_status(github, plan, "failure", conclusion.summary)
        elif problems:
            # The comparison is undecided, or the run is red for another reason.
            set_status(github, plan, "error", " ".join("; ".join(problems).split()))
        else:
            set_status(github, plan, "success", conclusion.summary)
    else:
        reason = "a newer push took its place" if newer else "; ".join(problems)
        files.replace(UNFINISHED, reason.encode())
        set_status(github, plan, "error", " ".join(reason.split()))
    if plan.contest.pull_request and not newer:
        comment(github, files, plan)


def comment(github: GitHub, files: GroupFiles, plan: Plan) -> None:
    """Write the one comment that covers all the run's targets.

    Another target may finish meanwhile, so this repeats until the text stops changing.
    """
    written = None
    while (text := _comment_text(files)) != written and not successor(files, plan):
        github.comment(_pull(plan).number, f"accelbench/{plan.fleet}", written := text)


def _comment_text(files: GroupFiles) -> str:
    text = ""
    for group in open_run(files.store, files.fleet, files.run):
        if (plan := group.get(PLAN, Plan)) is None or plan.contest is None:
            continue
        head, heading = (
            code(plan.contest.sides[-1].label),
            f"### Benchmarks on {code(group.target)}",
        )
        if conclusion := group.get(CONCLUSION, Conclusion):
            fits = len(text) + len(conclusion.markdown) < MAX_COMMENT_LENGTH * 0.98
            text += conclusion.markdown if fits else f"{heading}: {code(conclusion.summary)}\n"
        elif reason := group.read(UNFINISHED):
            text += f"{heading}: no verdict on {head}\n\n{code(reason.decode())}\n"
        else:
            text += f"{heading}: measuring {head}\n"
        text += "\n"
    footer = f"Run {code(files.run)}"
    return text[: MAX_COMMENT_LENGTH - _MARKER_LENGTH - len(footer)] + footer


def _pull(plan: Plan) -> PullRequest:
    assert plan.contest
    assert plan.contest.pull_request
    return plan.contest.pull_request


def _folder(plan: Plan) -> str:
    pull = _pull(plan)
    return f"{PULLS}/{plan.fleet}/{codec.digest(pull.repository.lower())}-{pull.number}"


def _claims(files: GroupFiles, plan: Plan) -> list[PullRequestClaim]:
    """List the claims on a plan's pull request, oldest first."""
    names = files.store.names(_folder(plan))
    found = (codec.decode(PullRequestClaim, files.store.read(name) or b"", name) for name in names)
    return sorted(found, key=lambda claim: (claim.time, claim.run))

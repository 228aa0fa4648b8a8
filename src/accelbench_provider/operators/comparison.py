"""`plan` and `verdict` for a comparison or a bisection."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.operators.base import GroupOperator, TaskFailed, final_errors, outlasting
from accelbench_provider.operators.outcome import VerdictOperator
from accelbench_provider.operators.plan import PlanOperator
from accelbench_provider.protocol.comparison import (
    VERDICT_MARKDOWN,
    ComparedRevision,
    PullRequest,
    pair_path,
)
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.protocol.secret_references import is_loopback
from accelbench_provider.spec.comparison import ComparedRefs, compared_refs, entered, owner_and_name
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.planning import Run
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.verdicts import CompareOptions

if TYPE_CHECKING:
    from accelbench_provider.inputs.pinning import Pinner
    from accelbench_provider.reporting.github import GitHub

_SANDBOXED = "Both sides ran in a sandbox, with no secret and no network, because {}."


def _pinner(task: GroupOperator, files: GroupFiles) -> Pinner:
    from accelbench_provider.hooks.pinning import pinner_for

    settings = task.resolve_settings().model_dump()
    return pinner_for(files, settings, task.benchmark_group.target, task.credentials)


def _github(task: GroupOperator, files: GroupFiles, url: str | None) -> GitHub | None:
    from accelbench_provider.reporting.github import GitHub

    options = task.benchmark_group.contest
    if not (url and isinstance(options, CompareOptions) and options.github):
        return None
    if task.credentials.emulated and not is_loopback(options.github.api):
        task.warn("An emulated run does not reach GitHub.")
        return None
    token = _pinner(task, files).token(options.github.token, "github")
    return GitHub(owner_and_name(url), token, api=options.github.api)


def _github_of(task: GroupOperator, files: GroupFiles, plan: Plan) -> GitHub | None:
    source = plan.workloads[0].workspace.source
    is_of_commits = plan.contest and plan.contest.between == "commits"
    return _github(task, files, source.git if source and is_of_commits else None)


@contextlib.contextmanager
def _lasting_refusals() -> Iterator[None]:
    from accelbench_provider.reporting.github import GitHubError

    try:
        yield
    except GitHubError as error:
        raise error if error.wait is not None else SpecError(str(error)) from None


@contextlib.contextmanager
def _owning_up(github: GitHub | None, head: str | None, files: GroupFiles) -> Iterator[None]:
    """If `plan` fails, `verdict` will not run, and a merge may be waiting for a status."""
    try:
        with _lasting_refusals():
            yield
    except AccelbenchError as error:
        with contextlib.suppress(AccelbenchError):
            if github and head:
                context = f"accelbench/{files.fleet}/{files.target}"
                github.set_status(head, "error", " ".join(str(error).split()), context)
        raise


class ComparisonPlanOperator(PlanOperator):
    """Also finds the sides, posts the first heat, and cancels a pull request's older runs."""

    def make(
        self,
        selection: Selection,
        form: dict[str, Any],
        settings: Settings,
        run: Run,
        files: GroupFiles,
    ) -> Plan:
        options = self.benchmark_group.contest
        assert options
        ends = compared_refs(options, form, selection)
        github = _github(
            self, files, ends.source.git if ends.source and ends.between == "commits" else None
        )
        with _owning_up(github, ends.last, files):
            ends, pull = self._with_pull_request(ends, github)
        with _owning_up(github, ends.last, files):
            return self._make(selection, ends, pull, settings, run, files)

    def planned(self, files: GroupFiles, plan: Plan) -> None:
        from accelbench_provider.comparison import pull_requests
        from accelbench_provider.comparison.planning import first_pair

        assert plan.contest
        files.put(pair_path(1), first_pair(plan, _pinner(self, files)))
        if plan.contest.pull_request:
            pull_requests.claim(files, plan, time.time())
        if (github := _github_of(self, files, plan)) and not pull_requests.successor(files, plan):
            with _owning_up(github, plan.contest.sides[-1].commit, files):
                pull_requests.set_status(github, plan, "pending", f"measuring on {files.target}")
                if plan.contest.pull_request:
                    pull_requests.comment(github, files, plan)

    def _with_pull_request(
        self, ends: ComparedRefs, github: GitHub | None
    ) -> tuple[ComparedRefs, PullRequest | None]:
        if not (ends.pull_request and ends.source and ends.between == "commits"):
            return ends, None
        pull = PullRequest(owner_and_name(str(ends.source.git)), ends.pull_request)
        if github:
            found = github.pull_request(pull.number)
            last = ends.last or found.head
            first = ends.first or github.merge_base(found.base, last)
            return replace(ends, first=first, last=last), pull
        if not ends.first:
            raise SpecError(
                "only GitHub knows a pull request's base. Give `base`, or set `github`."
            )
        return replace(ends, last=ends.last or f"refs/pull/{pull.number}/head"), pull

    def _make(
        self,
        selection: Selection,
        ends: ComparedRefs,
        pull: PullRequest | None,
        settings: Settings,
        run: Run,
        files: GroupFiles,
    ) -> Plan:
        from accelbench_provider.comparison import planning
        from accelbench_provider.inputs.screening import describe
        from accelbench_provider.provisioners.base import Scope

        options = self.benchmark_group.contest
        assert options
        selection = entered(selection, ends)
        sides: tuple[ComparedRevision, ...] = ()
        if ends.between == "commits":
            pinner = replace(_pinner(self, files), trust=selection.trust)
            sides = planning.commit_sides(options, ends, selection, pinner)
        selection = self.screened(selection, settings, files, sides)
        sandbox = selection.sandbox
        notes = (_SANDBOXED.format(describe(sandbox.commits)),) if sandbox else ()
        if ends.between in ("images", "releases"):
            images = planning.images_of(options, ends, selection, settings)
            scope = Scope(run.installation, files, self.credentials)
            sides = planning.image_sides(images, selection, settings, scope)
            # The machine runs the last side's image, and unpacks the others.
            target = selection.target.changed(image=sides[-1].image, release=None)
            selection = replace(selection, target=target)
        contest = planning.plan_comparison(options, ends, sides, pull, notes)
        plan = self.checked(selection, settings, run, files, contest)
        sides = sides or planning.python_sides(ends, plan)
        return replace(plan, contest=replace(contest, sides=sides))


class ComparisonVerdictOperator(VerdictOperator):
    """Logs and publishes the verdict, and returns its URL. A regression fails it."""

    def execute(self, context: Any) -> str:
        from accelbench_provider.comparison import pull_requests
        from accelbench_provider.results.judgement import judge

        with final_errors(), _lasting_refusals():
            files = self.group_files(context)
            problems = outlasting(lambda: judge(files, final=True), self.warn).problems
            plan, markdown = files.plan(), files.read(VERDICT_MARKDOWN)
            if markdown:
                self.log.info("%s", markdown.decode())
            if github := _github_of(self, files, plan):
                pull_requests.publish(github, files, plan, problems)
            if problems and (newer := pull_requests.successor(files, plan)):
                problems = (f"run {newer.run} is for a newer push", *problems)
        if problems:
            raise TaskFailed("\n".join(problems))
        return files.url(VERDICT_MARKDOWN)

"""The `collect` and `verdict` tasks, which store a group's records and decide its state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from accelbench_provider.operators.base import GroupOperator, TaskFailed, final_errors
from accelbench_provider.operators.links import ReportLink, ResultsLink

if TYPE_CHECKING:
    from accelbench_provider.protocol.layout import GroupFiles

MAX_LISTED_PROBLEMS = 20
# XComs are kept in Airflow's database, so they must be small. The records list every artifact.
MAX_XCOM_ARTIFACTS = 1000


def judge_and_log(task: GroupOperator, files: GroupFiles, *, final: bool) -> None:
    """Log the judgement of a group, and fail the task if it has problems."""
    from accelbench_provider.results.judgement import judge

    judgement = judge(files, final=final)
    task.log.info("%s: %s", files.target, judgement.summary)
    for note in judgement.notes:
        task.log.warning("%s", note)
    if problems := judgement.problems:
        more = len(problems) - MAX_LISTED_PROBLEMS
        lines = [*problems[:MAX_LISTED_PROBLEMS], *([f"and {more} more"] if more > 0 else [])]
        raise TaskFailed("\n".join([judgement.summary, *lines]))


class CollectOperator(GroupOperator):
    """Compacts whatever finished into one Parquet file, and returns that file's URL.

    The XCom `artifacts` lists the group's artifacts, each with its `url`.
    """

    operator_extra_links = (ResultsLink(),)

    def execute(self, context: Any) -> str:
        from accelbench_provider.protocol.layout import COMPACTED
        from accelbench_provider.results.storage.artifacts import artifacts_of
        from accelbench_provider.results.storage.compaction import compact

        with final_errors():
            files = self.group_files(context)
        count = self.retrying(lambda: compact(files, self.warn))
        self.log.info("%d records are in %s", count, files.url(COMPACTED))
        ResultsLink.persist(context, files)
        if found := artifacts_of(files, lambda message: None):
            if len(found) > MAX_XCOM_ARTIFACTS:
                self.log.warning(
                    "XCom has the first %d of %d artifacts.", MAX_XCOM_ARTIFACTS, len(found)
                )
            context["ti"].xcom_push(
                "artifacts", [a.described() for a in found[:MAX_XCOM_ARTIFACTS]]
            )
        return files.url(COMPACTED)


class VerdictOperator(GroupOperator):
    """Fails unless the benchmarks ran, passed, were collected and were torn down.

    Airflow takes a run's state from its leaf tasks alone, so this task stands for the whole group.
    """

    operator_extra_links = (ReportLink(),)

    def execute(self, context: Any) -> str | None:
        with final_errors():
            files = self.group_files(context)
            ReportLink.persist_page(context, files.fleet, files.run)
            self.retrying(lambda: judge_and_log(self, files, final=True))
        return None

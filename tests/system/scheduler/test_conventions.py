"""Templates, `group.output` and mapped groups, under a real scheduler."""

import json

import pytest

from accelbench_provider import load_results
from tests.runner.workloads.programs.helpers import commit


def test_in_the_guides_dag_a_task_picks_the_commit_and_the_next_reads_its_records(site):
    script = f'echo "$DAY" > {site.folder}/day'
    picked = commit(site.folder / "trainer", {"train.sh": script})

    run = site.trigger("newest-commit")

    assert run.finish() == "success", run.describe()
    records = load_results(site.folder / "dags" / "results", metrics="wall_time")
    (record,) = records.to_pylist()
    assert dict(record["versions"])["commit"] == picked
    assert str(run.xcom("read", "return_value")) == str([record["value"]])
    day = (site.folder / "day").read_text().strip()
    assert day.replace("-", "") == record["run"][:8]
    shown = dict(run.select("task_id, rendered_fields from rendered_task_instance_fields"))
    assert shown["local-cpu.plan"] == {"templates": {"env.DAY": day, "source.ref": picked}}


@pytest.mark.extended
def test_each_index_of_a_mapped_group_stands_alone_and_its_failure_turns_the_run_red(site):
    run = site.trigger("mapped")

    assert run.finish() == "failed", run.describe()
    rows = run.select("task_id, map_index, state from task_instance")
    assert {row for row in rows if row[2] != "success"} == {
        ("each.measure.run", 1, "failed"),
        ("each.measure.verdict", 1, "failed"),
    }, run.describe()
    records = load_results(site.folder / "results", fleet="mapped").to_pylist()
    statuses = {record["target"]: record["status"] for record in records}
    assert statuses == {"here.code=0": "ok", "here.code=3": "failed"}
    assert str(run.xcom("read", "return_value")) == str(sorted(statuses))
    digest = json.dumps(run.xcom("report.write", "digest"))
    assert "here.code=3" in digest
    assert "did not run" not in digest

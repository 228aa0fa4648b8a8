import pytest
from airflow.providers.common.compat.sdk import task, task_group

from accelbench_provider import (
    AccelbenchError,
    Command,
    GkePool,
    Local,
    SpecError,
    benchmark,
    benchmark_dag,
    check_regressions,
    report,
)
from accelbench_provider.lifecycle.budget import FleetLimits, attempt_limits
from accelbench_provider.operators.mapping import folders_in_run
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.results.repository import earlier_groups
from accelbench_provider.results.selection import is_among, select_targets
from accelbench_provider.results.storage.unplanned import unplanned_in
from accelbench_provider.spec.machine_choice import has_overrides
from accelbench_provider.spec.settings import Settings
from accelbench_provider.testing import check_dag
from tests.lifecycle.scripted_cloud import ScriptedCloud
from tests.lifecycle.test_limits import reservation, reservations_of
from tests.operators.helpers import context_of, run_plan


def mapped_dag(folder, expand, on=None, **settings):
    @task_group
    def each(size, kind="a"):
        benchmark(Command("true"), on=on or Local(name="here"), group_id="g")

    with benchmark_dag("mapped", results=folder, **settings) as dag:
        report(expand(each))
    return dag


def test_each_index_has_its_own_folder_machine_and_series(tmp_path):
    dag = mapped_dag(tmp_path, lambda each: each.expand(size=[1, 1], kind=["a", "b=c"]))
    groups = [run_plan(dag, "each.g.plan", context_of(index=n))[1] for n in range(4)]

    folders = [files.target for files in groups]
    assert folders == folders_in_run(dag, ["here"], context_of()) == [f"here.{n}" for n in range(4)]
    assert len({Scope("i", files, None).attempt_name(1) for files in groups}) == 4
    assert dag.get_task("each.g.teardown").group_files(context_of(index=2)).target == "here.2"
    targets = [files.plan().target for files in groups]
    assert targets[::2] == ["here.kind=a,size=1", "here.kind=a,size=1~2"]
    assert not any(map(has_overrides, targets))
    assert check_dag(dag) == []


def test_a_series_follows_its_value_when_the_list_is_reordered_or_grows(tmp_path):
    nights = []
    for day, sizes in enumerate([[1, 2], [3, 2, 1]], 1):
        given = [{"size": size} for size in sizes]
        dag = mapped_dag(tmp_path, lambda each, given=given: each.expand_kwargs(given))
        nights.append([run_plan(dag, "each.g.plan", context_of(day, n))[1] for n in range(day + 1)])
        assert [files.plan().target for files in nights[-1]] == [f"here.size={s}" for s in sizes]

    first, second = nights
    assert next(earlier_groups(second[2])).url() == first[0].url()
    for name, count in {"here.size=1": 2, "here.2": 1, "here": 5}.items():
        groups, chosen = select_targets([*first, *second], name)
        assert len(groups) == count
        assert all(is_among(files.plan().target, chosen) for files in groups)


def test_the_report_is_written_though_the_list_cannot_be_read(tmp_path):
    def expand(each):
        return each.expand(size=task(lambda: [1], task_id="sizes")().map(str))

    context = context_of()
    context["ti"].xcom_pull = lambda *args, **kwargs: None
    assert folders_in_run(mapped_dag(tmp_path, expand), ["here"], context) == ["here"]


def test_the_report_shows_a_group_that_was_mapped_over_nothing_as_skipped(tmp_path):
    dag = mapped_dag(tmp_path, lambda each: each.expand(size=[]))
    write = dag.get_task("report.write")
    write.execute(context := context_of(dag=dag))
    run, store = write.open_results(context, write.resolve_settings())
    assert unplanned_in(store, "mapped", run.id)["here"].is_skipped


def share_of(dag, task_id, index=-1):
    plan, context = dag.get_task(task_id), context_of(index=index)
    settings = plan.resolve_settings()
    return plan._cost_share(plan._selections(context, settings), settings, context)


def test_max_cost_is_divided_among_all_the_copies_or_refused(tmp_path):
    def build(max_cost):
        on = GkePool("H100", count=8)
        dag = mapped_dag(tmp_path, lambda each: each.expand(size=[1, 2, 3]), on, max_cost=max_cost)
        with dag:
            benchmark(Command("true"), on=on.changed(name="single"))
        return dag

    shares = [share_of(build(1000), "each.g.plan", 0), share_of(build(1000), "single.plan")]
    assert shares == pytest.approx([0.25, 0.25])
    plan = build(None).get_task("single.plan")
    start = attempt_limits(plan._selections(context_of(), Settings())["single"], Settings())
    with pytest.raises(AccelbenchError, match="max_cost"):
        share_of(build(3 * start.start_cost), "each.g.plan", 0)


def test_by_default_each_copy_can_pay_for_a_machine_though_the_others_did_not_count_it():
    single, *copies = reservations_of(ScriptedCloud(), "single", "a.0", "a.1", "a.2")
    default = FleetLimits.of(Settings())
    for group, share in [*((copy, 1 / 6) for copy in copies), (single, 1 / 2)]:
        limits = default.with_default_cost(10, share)
        assert group.remaining(limits, share, 1).dollars == pytest.approx(10)
        assert group.reserve(limits, share, reservation(1, 10))


def test_mapping_over_a_tasks_output_needs_no_value_at_parse_time(tmp_path):
    dag = mapped_dag(tmp_path, lambda each: each.expand(size=task(lambda: [1], task_id="sizes")()))
    assert dag.get_task("each.g.plan").upstream_task_ids == {"sizes"}
    with dag:
        benchmark(Command("true"), on=GkePool("L4"))
    assert share_of(dag, "l4-x1.plan") == 1


@pytest.mark.parametrize("builder", [report, check_regressions])
def test_what_covers_the_whole_run_is_refused_within_a_mapped_group(builder):
    @task_group
    def each(size):
        builder(benchmark(Command("true"), on=Local()))

    with pytest.raises(SpecError, match="Call it outside"), benchmark_dag("mapped"):
        each.expand(size=[1])

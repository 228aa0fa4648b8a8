"""What the trigger form shows for a fleet, and the links that its tasks leave."""

from types import SimpleNamespace

import pytest
from airflow.providers.common.compat.sdk import Param

from accelbench_provider import (
    Command,
    Local,
    Models,
    TorchBench,
    TpuVm,
    benchmark,
    benchmark_dag,
    compare_revisions,
    report,
)
from accelbench_provider.operators.links import ReportLink
from accelbench_provider.spec.form import apply_form, form_keys, refuse_unknown_keys

TPU = TpuVm("v4-8", zones="us-central2-b")


def described(dag, key):
    return dag.params.get_param(key).description


def selections(dag, **conf):
    """Apply a run's conf as Airflow and then `plan` do."""
    groups = [task.benchmark_group for task in dag.tasks if task.task_id.endswith(".plan")]
    dag.params.update(conf)
    refuse_unknown_keys(conf, form_keys(groups))
    return apply_form(groups, dag.params.validate())


def test_the_form_names_the_fleets_own_and_starts_with_the_workloads_parameters():
    with benchmark_dag("nightly") as dag:
        benchmark(Models(["resnet18", "my.nets:big"], params={"depth": 4}, modes="eval"), on=TPU)
        benchmark(Command("train {epochs}", params={"epochs": 5}), on=Local())
        benchmark(TorchBench(modes="eval", backends="eager"), on=Local(name="other"))

    assert list(dag.params)[:4] == ["depth", "epochs", "models", "targets"]
    assert "section" not in dag.params.get_param("depth").schema
    assert described(dag, "models").endswith("has train, resnet18, my.nets:big, all of torchbench.")
    assert described(dag, "targets").endswith("has tpu-v4-8, local-cpu, other.")
    assert described(dag, "modes").endswith("has eval.")
    assert described(dag, "backends").endswith("has xla, openxla, eager.")
    assert {"hold", "devices", "dtype", "batch_size", "repeats"} <= set(dag.params)


def test_a_field_that_cannot_apply_is_omitted_and_a_conf_may_still_give_it():
    with benchmark_dag("nightly") as dag:
        benchmark(Command("train {epochs}", params={"epochs": 5}), on=Local())

    assert list(dag.params) == ["epochs", "targets", "smoke", "release", "repeats"]
    conf = {"models": ["train"], "devices": "cpu", "hold": "30m", "modes": None, "dtype": None}
    assert selections(dag, **conf)["local-cpu"].workloads[0].label == "train"


def test_a_comparison_starts_with_its_sides_and_has_no_repeats():
    with benchmark_dag("pulls") as dag:
        compare_revisions(Models("mlp", source={"git": "https://example.com/a.git"}), on=Local())

    assert list(dag.params)[:2] == ["base", "head"]
    assert "repeats" not in dag.params


def test_a_field_that_the_user_declared_is_kept():
    with benchmark_dag("nightly", params={"models": Param("mlp", "Mine.")}) as dag:
        benchmark(Models(), on=Local())
        benchmark(Models(), on=TPU)

    assert (dag.params["models"], described(dag, "models")) == ("mlp", "Mine.")


@pytest.mark.parametrize("order", [1, -1])
def test_a_programs_batch_size_does_not_become_the_models(order):
    program = Command("train {batch_size}", params={"batch_size": 64})
    with benchmark_dag("nightly") as dag:
        for workload, target in [(program, Local()), (Models("mlp"), TPU)][::order]:
            benchmark(workload, on=target)

    assert selections(dag)["tpu-v4-8"].workloads[0].batch_size is None


def test_a_programs_batch_size_has_its_default_and_does_not_hinder_other_targets():
    with benchmark_dag("nightly") as dag:
        benchmark(Command("train {batch_size}", params={"batch_size": 64}), on=Local())
        benchmark(Command("other"), on=TPU)

    assert dag.params["batch_size"] == 64
    assert selections(dag, targets="tpu*")["tpu-v4-8"].workloads


@pytest.mark.parametrize(
    ("given", "sizes"), [(8, 8), ("8", 8), ("8, 16", (8, 16)), (["8, 16"], (8, 16))]
)
def test_the_form_takes_a_batch_size_or_a_sweep(given, sizes):
    with benchmark_dag("nightly") as dag:
        benchmark(Models("mlp"), on=Local())

    assert selections(dag, batch_size=given)["local-cpu"].workloads[0].batch_size == sizes


@pytest.mark.parametrize("base", ["", "/air", "http://airflow.example:8080", "https://a.example/b"])
def test_run_and_verdict_link_to_the_report_once_the_dag_has_one(monkeypatch, base):
    for section in ("API", "WEBSERVER") if base else ():
        monkeypatch.setenv(f"AIRFLOW__{section}__BASE_URL", base)
    pushed = {}
    with benchmark_dag("nightly") as dag:
        group = benchmark(Models("mlp"), on=Local())
        task = SimpleNamespace(xcom_push=lambda key, value: pushed.update({key: value}))
        ReportLink.persist_page(context := {"dag": dag, "ti": task}, "nightly", "r")
        assert not pushed
        report(group)

    ReportLink.persist_page(context, "nightly", "r")

    assert pushed == {"report_url": f"{base}/accelbench/reports/nightly/r"}
    for name in ("run", "verdict"):
        links = dag.get_task(f"local-cpu.{name}").operator_extra_links
        assert "Report" in [link.name for link in links]

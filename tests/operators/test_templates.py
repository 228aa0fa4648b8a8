import copy
from types import SimpleNamespace

import pytest
from airflow.providers.common.compat.sdk import DAG, AirflowSkipException, mask_secret, task
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider import (
    AccelbenchError,
    Command,
    GkePool,
    Local,
    Models,
    SpecError,
    TpuVm,
    benchmark,
    benchmark_dag,
)
from accelbench_provider.operators.base import TaskFailed
from accelbench_provider.operators.templating import render
from accelbench_provider.protocol.placeholders import fill_env
from accelbench_provider.results.repository import read_records
from accelbench_provider.results.storage.unplanned import unplanned_in
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.rendering import with_results
from accelbench_provider.spec.settings import Settings
from tests.operators.helpers import Given, context_of, run_plan
from tests.runner.workloads.programs.helpers import commit
from tests.support.needs import TORCH_PYTHON
from tests.support.runs import MODELS_FOLDER, add_attempt, quick, start_runner

PLAIN = DAG("plain", schedule=None)
CLOUD = Settings(results="gs://b/r", project="p", image_repository="r.example/i", cluster="us-a1/c")


def dag_of(workload, folder):
    with benchmark_dag("nightly", results=folder / "results") as dag:
        benchmark(workload, on=Local(name="here", python=TORCH_PYTHON, python_path=MODELS_FOLDER))
    return dag


def rendered(workload, target=None, dag=PLAIN, **variables):
    group = Group((workload,), target or Local())
    return with_results(group, render(group, dag, context_of(**variables)))


def measure(files):
    add_attempt(files)
    start_runner(files).wait()
    return list(read_records([files], pytest.fail))


@pytest.mark.slow
def test_each_night_gets_its_own_values_as_text_and_continues_the_series(tmp_path):
    first = commit(tmp_path / "project", {"file": "old"})
    commit(tmp_path / "project", {"file": "new"})
    seen, note = tmp_path / "seen", "{{ ds }} {output} {{n}} $(id)"
    script = f'echo "$DAY|$NOTE|$(cat file)|{{{{ ds }}}}" >> {seen}'
    job = Command(
        ["sh", "-c", script],
        env={"DAY": "{n}/{{ ds }}/{{n}}", "NOTE": "{{ params.note }}"},
        params={"n": 7},
        source={"git": tmp_path / "project", "ref": Given(first)},
        setup=f'echo "setup $DAY" >> {seen}',
    )
    with DAG("nightly", schedule=None) as dag:
        benchmark(job, on=Local(name="here", python=TORCH_PYTHON), results=tmp_path / "results")

    identities = set()
    for day in (1, 2):
        plan, files = run_plan(dag, "here.plan", context_of(day, conf={"note": note}))
        record = measure(files)[0]
        identities.add(
            (record.target, record.name, record.definition_hash, record.environment_hash)
        )

    assert len(identities) == 1
    assert seen.read_text().splitlines()[2:] == [
        "setup 7/2026-01-02/{n}",
        f"7/2026-01-02/{{n}}|{note}|old|{{{{ ds }}}}",
    ]
    assert plan.templates == {
        "env.DAY": "{n}/2026-01-02/{{n}}",
        "env.NOTE": note,
        "source.ref": first,
    }


@pytest.mark.slow
def test_a_model_gets_the_rendered_variable_of_its_variant(tmp_path):
    model = quick("zoo:tells", variants={"one": {"env": {"NOTE": "on {{ ds }}"}}})
    _, files = run_plan(dag_of(model, tmp_path), "here.plan", context_of())
    assert measure(files)[0].status == "ok"
    assert b"on 2026-01-01" in files.read(files.paths("logs")[0])


@given(st.text(st.sampled_from("{}%#$n output\n"), min_size=1).filter(str.strip))
def test_rendered_text_reaches_the_process_exactly(text):
    job = Command("true", env={"A": "{n}{{ value }}{n}", "B": Given(text)}, params={"n": 1})
    results = render(Group((job,), Local()), PLAIN, context_of(value=text))
    assert fill_env(job.env, {"n": 1, "output": "/o"}, results) == {"A": f"1{text}1", "B": text}


def test_a_cleared_plan_shows_what_it_rendered_the_first_time(tmp_path):
    dag = dag_of(Command("true", env={"A": "{{ value }}"}), tmp_path)
    run_plan(dag, "here.plan", context_of(value="first"))
    for again in (context_of(value="second"), context_of()):
        assert run_plan(dag, "here.plan", again)[0].templates == {"env.A": "first"}


def test_an_xcom_makes_its_task_upstream_and_has_the_same_text_at_each_parse():
    def parse():
        with DAG("plain", schedule=None) as dag:
            picked = task(lambda: "x", task_id="pick")()
            workload = Models("mlp", env={"A": picked}, data=picked, release=picked)
            benchmark(workload, on=GkePool("L4", image=picked))
        return copy.deepcopy(dag).get_task("l4-x1.plan"), workload

    (plan, first), (_, second) = parse(), parse()
    assert plan.upstream_task_ids == {"pick"}
    assert set(plan.templates) == {"target.image", "release", "env.A", "data.location"}
    assert first.env == second.env


def test_the_release_image_and_data_are_checked_and_used_once_rendered():
    data = {"location": "GS://bucket/{{ ds }}/", "count": "{{ 2 + 1 }}", "include": [Given("*.a")]}
    workload = Models("mlp", release="{{ '2.10' }}", data=data)
    native = DAG("native", schedule=None, render_template_as_native_obj=True)
    group = rendered(workload, GkePool("L4"), native)
    (own,) = group.workloads
    assert (own.data.location, own.data.count) == ("gs://bucket/2026-01-01", 3)
    assert own.data.include == ("*.a",)
    assert "runner:2.10-" in group.target.resolved(CLOUD, group.workloads).image
    group = rendered(Models("mlp"), GkePool("L4", image="r.example/i:{{ ds_nodash }}"))
    assert group.target.image == "r.example/i:20260101"


def test_checks_that_need_the_release_wait_for_it():
    workload = Models("mlp", backends="xla", release="{{ value }}")
    with DAG("plain", schedule=None):
        benchmark(workload, on=GkePool("L4"))
    assert rendered(workload, GkePool("L4"), value="2.6").workloads[0].release == "2.6"
    with pytest.raises(SpecError, match=r"gave '2.9'.*no XLA on CUDA"):
        rendered(workload, GkePool("L4"), value="2.9")


@pytest.mark.parametrize("key", ["release", "image"])
def test_teardown_and_the_reaper_can_locate_a_target_that_is_not_rendered(key):
    target = TpuVm("v4-8", zones="us-central2-b", **{key: "{{ value }}"})
    settings = CLOUD.changed(machine_account="a@b.c")
    stored = target.resolved(settings, [Models("mlp")]).model_dump(mode="json")
    assert TpuVm.parse(stored).project == "p"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"env": {"A": "{{ '' }}"}}, r"env.A: .* gave nothing"),
        ({"env": {"A": "a{{ none }}"}}, "gave None"),
        ({"env": {"A": Given(None)}}, "gave nothing"),
        ({"env": {"A": Given([1])}}, "gave a list"),
        ({"env": {"A": Given("a" * 100_001)}}, "more than 100,000 bytes"),
        ({"env": {"A": "{{ dss }}"}}, "'dss' is undefined"),
        ({"env": {"A": "{{ '{output}' | upper }}"}}, "within a Jinja expression"),
        ({"env": {"A": "{{.Name}}"}}, r"not valid Jinja.*\{% raw %\}"),
        ({"env": {"A": Given("hf_" + "aB3" * 12)}}, "holds an access token"),
        ({"env": {"EVAL_KEY": Given("aB3aB3-9f8e7d6c5b")}}, "named as a secret"),
        ({"data": Given("s3://me:aB3aB3@bucket")}, "holds a login"),
        ({"data": Given("{output}")}, "no braces"),
        ({"data": {"location": ".", "count": "{{ ds }}"}}, "not a whole number"),
        ({"source": {"git": "a.git", "ref": Given("--upload-pack={{x")}}, "not the name of a"),
        ({"release": Given(2.1)}, "2.10 and 2.1"),
        ({"release": "{{ ds }}"}, "gave '2026-01-01'.*not a torch release"),
        ({"image": Given("{{ ds }}")}, "not an image"),
    ],
)
def test_a_bad_result_fails_plan_for_good_and_stores_no_plan_or_secret(keys, said, tmp_path):
    dag = dag_of(Command("true", **keys), tmp_path)
    plan = dag.get_task("here.plan")
    plan.render_template_fields(context := context_of())
    with pytest.raises(TaskFailed, match=said) as failure:
        plan.execute(context)
    files = plan.group_files(context)
    assert files.paths("") == []
    assert unplanned_in(files.store, files.fleet, files.run)["here"].detail == str(failure.value)
    assert "aB3" not in f"{failure.value} {plan.templates}"


def test_a_connections_password_is_refused_whatever_the_variable_is_called():
    mask_secret("plain words")
    conn = SimpleNamespace(db=SimpleNamespace(password="plain words", host="db.example"))
    rendered(Command("true", env={"A": "{{ conn.db.host }}"}), conn=conn)
    with pytest.raises(SpecError, match="holds a password"):
        rendered(Command("true", env={"A": "{{ conn.db.password }}"}), conn=conn)


def test_a_skipped_target_does_not_fail_for_its_template(tmp_path):
    with benchmark_dag("nightly", results=tmp_path) as dag:
        for name in "ab":
            benchmark(Command("true", env={"A": "{{ dss }}"}), on=Local(name=name))
    with pytest.raises(AirflowSkipException):
        run_plan(dag, "a.plan", context_of(conf={"targets": "b"}))


def test_a_release_that_a_template_takes_from_the_form_stays_out_of_the_series(tmp_path):
    dag = dag_of(Command("true", release="{{ params.release }}"), tmp_path)
    for day, (default, target) in enumerate([("2.8", "here@release=2.9"), ("2.9", "here")], 1):
        dag.params["release"] = default
        _, files = run_plan(dag, "here.plan", context_of(day, conf={"release": "2.9"}))
        assert files.plan().target == target


def test_the_forms_values_are_never_templates(tmp_path):
    job = Command("true", source={"git": "a.git", "ref": "{branch}"}, params={"branch": "main"})
    for form in ({"release": "{{ ds }}"}, {"branch": "-{{ ds }}"}):
        with pytest.raises(SpecError, match="is not"):
            apply_form([Group((job,), Local())], form)
    dag = dag_of(Command("true", env={"A": "{tag}"}, params={"tag": "x"}), tmp_path)
    plan, files = run_plan(dag, "here.plan", context_of(conf={"tag": "{{ ds }}"}))
    assert (plan.templates, files.plan().rendered) == ({}, {})


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (lambda: benchmark_dag("a", results="gs://b/{{ ds }}"), "results: this cannot be a"),
        (lambda: benchmark(Models(), on=Local(), results=Given("a")), "results cannot be an XCom"),
        (lambda: Command("true", results="{{ ds }}.json"), "results: this cannot be a template"),
        (lambda: Command(["echo", Given("a")]), "command cannot be an XComArg.*from `env`"),
        (lambda: Models(Given("mlp")), "models cannot be an XComArg"),
        (lambda: Models(env={"HF_TOKEN": "{{ var.value.hf }}"}), "Move it to `secrets`"),
        (lambda: Models(env={"A": "{{ 'hf_" + "aB3" * 12 + "' }}"}), "Move it to `secrets`"),
    ],
)
def test_what_no_rendering_could_fix_is_refused_as_the_dag_is_built(build, said):
    with pytest.raises(AccelbenchError, match=said), benchmark_dag("mistaken"):
        build()

"""A parameter reaches a program as it was typed."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider import Command, Local, SpecError
from accelbench_provider.protocol.codec import digest
from accelbench_provider.spec.form import apply_form, typed_form
from accelbench_provider.spec.group import Group
from tests.runner.workloads.programs.helpers import ran
from tests.spec.test_programs import command, fleet, names, plan_of

NUMBERS = st.from_regex(
    r"[-+]?([0-9]{1,3}\.[0-9]{0,3}|\.[0-9]|[1-9])([eE]-?[0-9])?", fullmatch=True
)


def test_the_command_line_the_name_and_the_record_keep_the_spelling(tmp_path):
    params = "params: {cuda: 12.10, max_token: 1.0e6, mix: [1, 0.5], amp: True}"
    (job,) = command("command: echo {cuda} {max_token} {mix} {amp}", params).workloads
    run = ran(tmp_path, copy.deepcopy(job).changed(workdir=str(tmp_path)))
    name = "echo[amp=True,cuda=12.10,max_token=1.0e6,mix={}]"
    assert list(run.values("wall_time")) == [name.format(1), name.format(0.5)]
    assert run.logs(name.format(1)) == ["12.10 1.0e6 1 True\n"]
    assert run.records[0].params == {
        "cuda": "12.10",
        "max_token": "1.0e6",
        "mix": "1",
        "amp": "True",
    }


@settings(max_examples=40, derandomize=True)
@given(NUMBERS)
def test_any_number_keeps_its_spelling_in_a_file_and_through_a_runs_conf(number):
    in_file = command("command: a {n}", f"params: {{n: {number}}}").workloads
    assert names(in_file) == [f"a[n={number}]"]
    groups = [Group((Command("a {n}", params={"n": 0.5}),), Local())]
    conf = json.loads(json.dumps(typed_form(groups, {"n": number})))
    (chosen,) = apply_form(groups, conf)["local-cpu"].workloads
    assert chosen.planned_models()[0].identity == f"a[n={number}]"


def test_two_spellings_of_one_number_are_two_points_of_a_commands_sweep():
    versions = command("command: a {v}", "params: {v: [3.1, 3.10]}").workloads
    assert names(versions) == ["a[v=3.1]", "a[v=3.10]"]


def test_a_spelled_number_is_still_a_number():
    shell = command("command: [sh, -c, 'echo {n}']", "params: {n: 1e6}").workloads
    with pytest.raises(SpecError, match="n should be a number"):
        names(shell, {"n": "1; touch x"})


def test_a_command_whose_arguments_are_unchanged_keeps_its_definition():
    plan = plan_of(command("command: a {n} {lr} {amp}", "params: {n: 5, lr: 0.1, amp: true}"))
    recipe = {"item": "", "params": {"n": 5, "lr": 0.1, "amp": True}}
    assert digest(plan.experiments()[0].model.recipe) == digest(recipe)


def test_a_model_function_gets_numbers_and_continues_its_series():
    lines = ["models: a:b", "modes: eval", "backends: eager"]
    first, _ = plan_of(fleet(*lines, "params: {lr: 1e-3, p: [1, 0.5]}")).experiments()
    assert first.name == "a:b[lr=0.001,p=1.0]/eval/eager"
    assert json.dumps(first.model.recipe["params"]) == '{"lr": 0.001, "p": 1.0}'
    with pytest.raises(SpecError, match="lists one value twice"):
        plan_of(fleet(*lines, "params: {v: [3.1, 3.10]}"))

import contextlib
import json
from datetime import datetime, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider import Command, Local, Models, SpecError, UserBenchmark
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.protocol.workspace import Workspace
from accelbench_provider.spec.fleet import parse_fleet
from accelbench_provider.spec.form import apply_form, typed_form
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.yaml_text import parse_document

RUN = Run("fleet", "tests", datetime(2026, 1, 1, tzinfo=timezone.utc), "run")
TRAIN = Command("python train.py {epochs} {lr}", params={"epochs": 5, "lr": [0.1, 1]})
TPU = "{tpu: v4-8, zones: us-central2-b}"


def fleet(*lines, target="{local: cpu}"):
    text = f"name: f\ntargets: [{target}]\nworkload:\n" + "".join(f"  {line}\n" for line in lines)
    return parse_fleet(parse_document(text.encode(), "/home/fleet.yaml"))


def command(*lines, **options):
    return fleet("kind: command", *lines, **options)


def plan_of(loaded):
    return make_plan(RUN, loaded.workloads, loaded.targets[0], smoke=False)


def names(workloads, form=None, **options):
    groups = [Group(tuple(workloads), Local())]
    chosen = apply_form(groups, typed_form(groups, form or {}), **options)["local-cpu"]
    return [e.name for e in make_plan(RUN, chosen.workloads, Local(), False).experiments()]


@pytest.mark.parametrize(
    "spelling",
    [
        ["command: python t.py --lr 0.10 '{n}'"],
        ["command: [python, t.py, --lr, 0.10, {n}]"],
        ["command: >", "  python t.py", "  --lr 0.10 {n}"],
        ["command: |", "  python t.py \\", "    --lr 0.10 {n}"],
    ],
)
def test_a_command_may_be_spelled_in_the_ordinary_ways(spelling):
    (workload,) = command(*spelling, "params: {n: 1}").workloads
    assert (workload.command, workload.label) == (("python", "t.py", "--lr", "0.10", "{n}"), "t")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("command: a | b", "no shell reads this"),
        ("command: A=1 train", "no shell reads this"),
        ("command: train $HOME", "no shell reads this"),
        ('command: "a\\nb"', "no shell reads this"),
        ("command: echo 'a", "Check its quotes"),
        ("command: python\xa0train.py", "no-break spaces"),
        ("command: []", "the command is empty"),
        ("command: [a, '--out={ouptut}/x']", "Did you mean {output}?"),
        ("command: [a, '{data}']", "the folder of `data`, and there is none"),
        ("params: {epochs: 1}", "epochs reaches nothing"),
        ("params: {rank: 1}", "cannot be a parameter's name"),
        ("params: {n: [1, a]}", "of different types"),
        ("params: {n: [1, 1]}", "each value once"),
        ("params: {n: []}", "needs a default"),
        ("metrics: {loss: 'loss \\d+'}", "has 0 groups"),
        ("metrics: {loss: '(['}", "not a regular expression"),
        ("metrics: {wall_time: '(.)'}", "is always recorded"),
        ("source: https://me:hunter22@example.com/a.git", "holds a login"),
        ("source: {git: a, folder: b}", "either `git` or `folder`"),
        ("source: {git: a, ref: --upload-pack=x}", "not the name of a branch"),
        ("source: {git: a, ref: {branch}}", "put a parameter in quotes"),
        ("source: {git: a, ref: '{branch}'}", "{branch} is not a parameter"),
        ("source: {git: 'http://example.com/a', token: 'env:T'}", "goes with an https:// URL"),
        ("source: {git: 'https://example.com/a', token: hunter22}", "never its value"),
        ("secrets: {KEY: hunter22}", "never its value"),
        ("secrets: hunter22", "give a mapping"),
        ("build: make", "no `source` to build"),
        ("setup: [pip, install, -e, .]", "a whole line for the shell"),
        ("data: {location: d, max_file_size: 25}", "Give a unit"),
        ("data: {location: d, count: -1}", "not a whole number"),
        ("data: ftp://example.com/d", "gs://bucket/prefix or s3://"),
        ("devices: [cpu, gpus]", "unknown device"),
        ("quarantine: [{model: a}]", "quarantined by `name`"),
        ("modes: eval", "belongs to `kind: models`"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_no_secret(line, message):
    with pytest.raises(SpecError) as raised:
        command(line, *([] if line.startswith("command") else ["command: train"]))
    assert str(raised.value).startswith("/home/fleet.yaml:5: ")
    assert message in str(raised.value)
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize(
    ("lines", "target", "message"),
    [
        (["secrets: {A: 'env:A'}"], TPU, "cannot read env:A"),
        (["secrets: {A: 'kubernetes:a/b'}"], TPU, "cannot read kubernetes:a/b"),
        (["devices: [cuda, cpu]"], TPU, "tpu-v4-8 has no cuda"),
        (["results: out.json"], "{gpu: L4, pack: true}", "Have them written under {output}"),
        (["source: a", "workdir: ../b"], TPU, "a folder within `source`"),
        (["source: {git: a, ref: '{r}'}", "params: {r: [a, b]}"], TPU, "cannot be swept"),
    ],
)
def test_what_could_not_work_on_its_target_is_refused(lines, target, message):
    with pytest.raises(SpecError) as raised:
        command("command: train", *lines, target=target)
    assert message in str(raised.value)


def test_text_from_the_form_cannot_become_a_shells_code():
    with pytest.raises(SpecError, match="would run the text of"):
        Command(["bash", "-ec", "train {note}"], params={"note": "a"})
    assert Command(["bash", "-c", "train {epochs}"], params={"epochs": 1}).label == "bash"


def test_the_form_sets_parameters_in_their_types_and_resizes_a_sweep():
    assert names([TRAIN]) == ["train[epochs=5,lr=0.1]", "train[epochs=5,lr=1]"]
    assert names([TRAIN], {"epochs": "7", "lr": "1e-3"}) == ["train[epochs=7,lr=1e-3]"]
    assert len(names([TRAIN], {"lr": "1, 2, 3", "repeats": "2"})) == 6
    with pytest.raises(SpecError, match="epochs should be a whole number"):
        names([TRAIN], {"epochs": "1.5"})
    with pytest.raises(SpecError, match="batch_size applies to none"):
        names([TRAIN], {"batch_size": "8"})
    own = Command(["train", "{batch_size}"], params={"batch_size": 4})
    assert names([own], {"batch_size": "8"}) == ["train[batch_size=8]"]


def test_the_filters_choose_among_programs_and_models():
    both = [Command(["train"]), Models("mlp alexnet", modes="eval", backends="eager")]
    assert names(both, {"models": "train"}) == ["train"]
    assert names(both, {"models": "mlp"}) == ["mlp/eval/eager"]
    assert "train" not in names(both, {"backends": "eager"})
    assert names(both, default_models=["mlp"]) == ["train", "mlp/eval/eager"]
    assert names(both[:1], default_models=["mlp"]) == ["train"]


def test_a_smoke_run_of_a_program_is_one_tiny_model_and_fetches_nothing():
    job = Command(["train"], source="https://example.com/a.git", setup="make")
    chosen = apply_form([Group((job, UserBenchmark("a")), Local())], {"smoke": True})["local-cpu"]
    plan = make_plan(RUN, chosen.workloads, Local(), smoke=True)
    assert [experiment.name for experiment in plan.experiments()] == ["mlp/eval/eager"]
    assert [workload.workspace for workload in plan.workloads] == [Workspace()]


def test_the_form_can_name_a_userbenchmark_in_place_of_a_platforms():
    params = {"one": "", "options": ""}
    nightly = UserBenchmark("{one}", platform="t4", options="{options}", params=params)
    assert names([nightly]) == []
    assert names([nightly], {"one": "optim", "options": "-f 'a b'"}) == ["optim[options=-f 'a b']"]
    with pytest.raises(SpecError, match="not a userbenchmark's name"):
        names([nightly], {"one": "../../x"})


def test_two_commands_of_one_name_are_refused():
    with pytest.raises(SpecError, match="Give each its own `name`"):
        names([Command("python a.py -x"), Command("python a.py -y")])


def test_a_list_sweeps_a_model_function_too():
    swept = Models("a:b", modes="eval", backends="eager", params={"depth": [2, 4]})
    assert names([swept]) == ["a:b[depth=2]/eval/eager", "a:b[depth=4]/eval/eager"]


def test_each_target_measures_its_own_accelerator_and_its_cpu():
    lines = ["models: mlp", "modes: eval", "backends: eager", "devices: [GPU, tpu, cpu]"]
    experiments = plan_of(fleet(*lines, target=TPU)).experiments()
    assert [experiment.device for experiment in experiments] == [None, "cpu"]
    assert len({experiment.key for experiment in experiments}) == 2


WORDS = st.sampled_from(
    [
        *("", " ", "a", "{n}", "{data}", "{", "'", "-x", "0", "1.5", "25MB", "(.)", "\0", "cpu"),
        *("gs://a-bucket/x", "s3://", "https://[", "a@b:c", "env:A", "../x", "/x", "~nobody"),
    ]
)
KEYS = ["command", "params", "env", "results", "metrics", "artifacts", "source", "workdir", "setup"]
KEYS += ["build", "data", "secrets", "devices", "quarantine", "options", "paths", "python", "name"]
KEYS += ["benchmarks", "platform"]
INNER = [
    "n",
    "git",
    "ref",
    "token",
    "folder",
    "location",
    "count",
    "max_size",
    "endpoint",
    "pattern",
]
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(-1, 2),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(INNER), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(max_examples=400)
@given(
    st.sampled_from(
        [
            {"kind": "command", "command": "a"},
            {"kind": "pytest"},
            {"kind": "userbenchmark", "platform": "a"},
        ]
    ),
    st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=2),
)
def test_any_value_under_any_key_makes_a_plan_or_is_refused_cleanly(sound, changes):
    with contextlib.suppress(SpecError):
        plan = plan_of(fleet(json.dumps(sound | changes)))
        assert codec.decode(Plan, codec.encode(plan), "plan.json") == plan


def test_one_run_of_a_command_may_take_all_of_its_timeout():
    limits = [["timeout: 5h"], ["timeout: 5h", "experiment_timeout: 1m"]]
    plans = [plan_of(command("command: train", *lines)) for lines in limits]
    assert [plan.workloads[0].experiment_timeout for plan in plans] == [5 * 3600, 60]

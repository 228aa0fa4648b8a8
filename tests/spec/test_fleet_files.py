from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider import Local, Models, SpecError
from accelbench_provider.spec.fleet import load_fleet, parse_fleet
from accelbench_provider.spec.values import format_duration, parse_duration
from accelbench_provider.spec.yaml_text import parse_document
from tests.support.needs import shared_file

FLEET = """\
name: nightly
schedule: 0 17 * * *
workload:
  kind: models
  models: [resnet18, bert_tiny]
  modes: [eval]
  backends: [eager, xla]
  timeout: 90m
targets:
  - local: cpu
"""


def parse(text):
    data = text if isinstance(text, bytes) else text.encode()
    return parse_fleet(parse_document(data, "fleet.yaml"))


def meaning(fleet):
    return fleet.name, fleet.schedule, [x.model_dump() for x in (*fleet.workloads, *fleet.targets)]


def with_option(line):
    return FLEET.replace("  timeout: 90m\n", f"  {line}\n")


@pytest.mark.parametrize(
    "spelling",
    [
        b"\xef\xbb\xbf" + FLEET.encode(),
        FLEET.replace("\n", "\r\n"),
        FLEET.replace("\n", "\r"),
        FLEET.encode("utf-16"),
        f"---\n# a comment\n{FLEET}\n...\n",
        FLEET.replace("resnet18", "ResNet18").replace("cpu", "CPU").replace("xla", "XLA"),
        FLEET.replace("kind: models", "kind: Models"),
        FLEET.replace("[eval]", "eval"),
        FLEET.replace("[resnet18, bert_tiny]", "resnet18, bert_tiny"),
        FLEET.replace("[resnet18, bert_tiny]", "resnet18 bert_t*"),
        FLEET.replace("90m", "1h30m"),
        FLEET.replace("90m", "1.5 Hours"),
        FLEET.replace("  - local", "  local"),
        FLEET.replace("workload:", "workloads:"),
        FLEET.replace("  kind: models\n", "  <<: {kind: models, modes: train}\n  batch_size:\n"),
    ],
)
def test_ordinary_spellings_mean_the_same(spelling):
    assert meaning(parse(spelling)) == meaning(parse(FLEET))


def test_a_file_means_what_the_same_arguments_mean_in_python():
    (workload,) = parse(FLEET).workloads
    same = Models(["resnet18", "bert_tiny"], modes="eval", backends="eager xla", timeout="90m")
    assert workload.model_dump() == same.model_dump()
    assert workload.timeout == timedelta(minutes=90)


def test_an_unquoted_release_keeps_its_zero():
    assert parse(with_option("release: 2.10")).workloads[0].release == "2.10"
    with pytest.raises(SpecError, match="Quote it"):
        Models(release=2.10)


def test_env_stays_text_and_compile_options_get_their_types():
    workload = parse(with_option("env: {A: 010, B: no, C: 1.10, D: }")).workloads[0]
    assert workload.env == {"A": "010", "B": "no", "C": "1.10", "D": ""}
    text = with_option("compile_options: {a: true, b: 3, c: 1e-3, d: '3', e: max-autotune}")
    options = parse(text.replace("xla", "inductor")).workloads[0].compile_options
    assert options == {"a": True, "b": 3, "c": 0.001, "d": "3", "e": "max-autotune"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        (
            FLEET.replace("  models:", "  modles:"),
            5,
            "unknown key 'modles'. Did you mean 'models'?",
        ),
        (FLEET.replace("targets:", "target:"), 9, "Did you mean 'targets'?"),
        (FLEET.replace("local:", "locl:"), 10, "Did you mean 'local'?"),
        (FLEET + "fail_on: new\n", 11, "It belongs to a workload."),
        (with_option("modes: [train]"), 8, "the key 'modes' repeats line 6"),
        (FLEET.replace("resnet18", "resnet81"), 5, "Did you mean 'resnet18'?"),
        (FLEET.replace("resnet18", "'yolo*'"), 5, "no built-in model matches 'yolo*'"),
        (FLEET.replace("resnet18", "*net"), 5, "in quotes"),
        (FLEET.replace("resnet18", "my.module"), 5, "package.module:function"),
        (FLEET.replace("xla", "inductr"), 7, "Did you mean 'inductor'?"),
        (FLEET.replace("[eval]", "[]"), 6, "the list is empty"),
        (FLEET.replace("kind: models", "kind: model"), 4, "Did you mean 'models'?"),
        (FLEET.replace("cpu", "cdua"), 10, "Did you mean 'cuda'?"),
        (FLEET + "  - local: cuda\n    name: Local-CPU\n", 11, "two targets are named"),
        (FLEET.replace("90m", "90"), 8, "Give a unit"),
        (FLEET.replace("90m", "-5m"), 8, "not a duration"),
        (with_option("batch_size: 0"), 8, "batch_size should be greater than or equal to 1"),
        (with_option("batch_size: two"), 8, "batch_size should be a valid integer, not 'two'"),
        (with_option("quarantine: [resnet81]"), 8, "Did you mean 'resnet18'?"),
        (with_option("quarantine: {target: local-cpuu}"), 8, "Did you mean 'local-cpu'?"),
        (with_option("variants: {a: {envv: {}}}"), 8, "Did you mean 'env'?"),
        (with_option("compile_options: {dynamic: true}"), 8, "none of these backends"),
        (with_option("compile_options: {fullgrph: true}"), 8, "Did you mean 'fullgraph'?"),
        (with_option("compile_options: {mode: max-autotunee}"), 8, "Did you mean 'max-autotune'?"),
        (with_option("quarantine: [{models: mlp}]"), 8, "Did you mean 'model'?"),
        (with_option("params: {depth: 2}"), 8, "your own model functions"),
        (FLEET.replace("0 17", "0 77"), 2, "not a cron schedule"),
        (FLEET.replace("name: nightly", "name: ../up"), 1, "cannot be a DAG's id"),
        (FLEET.replace("name: nightly\n", ""), 1, "the key 'name' is missing"),
        (FLEET + "results: ftp://host/x\n", 11, "no store for ftp://"),
        (FLEET.replace("  modes", "\tmodes"), 6, "spaces, not tabs"),
        (FLEET + "---\nname: other\n", 12, "a second document"),
        (with_option("env: !!python/object:os.system {}"), 8, "is not supported"),
        (FLEET.encode() + b"# caf\xe9\n", 11, "UTF-8"),
        (FLEET + "  - {gpu: L4, shape: {price: 0}}\n", 11, "unknown key 'shape'"),
        ("", 1, "the file is empty"),
        pytest.param(FLEET + "#" * 2**20, 1, "1 MiB", id="large"),
        pytest.param(BOMB, 6, "aliases expanded", id="bomb"),
        pytest.param("a: " + "[" * 100_000, 1, "nest", id="deep"),
        ("a: &a [*a]", 1, "not a known alias"),
    ],
)
def test_bad_input_is_refused_with_its_line_and_a_remedy(text, line, said):
    with pytest.raises(SpecError) as refusal:
        parse(text)
    assert str(refusal.value).startswith(f"fleet.yaml:{line}: ")
    assert said in str(refusal.value)


def test_two_workloads_may_not_give_records_that_look_alike():
    text = (
        "name: a\nworkloads:\n- {models: mlp}\n- {models: mlp, env: {A: b}}\ntargets: {local: cpu}"
    )
    with pytest.raises(SpecError, match=r"fleet.yaml:4: two workloads both measure mlp"):
        parse(text)
    assert len(parse(text.replace("env: {A: b}", "dtype: bf16")).workloads) == 2


def test_a_function_that_picks_its_own_batch_size_may_pick_another_workloads():
    text = "name: a\ntargets: {local: cpu}\n"
    text += "workloads: [{models: 'a:b'}, {models: 'a:b', batch_size: 4}]"
    with pytest.raises(SpecError, match="Give each its own batch_size"):
        parse(text)


def test_relative_paths_are_taken_from_the_file(tmp_path):
    path = tmp_path / "fleet.yaml"
    path.write_text(FLEET + "    python: venv/bin/python\nresults: out\n")
    fleet = load_fleet(path)
    assert fleet.settings.results == str(tmp_path / "out")
    assert fleet.targets[0].python == str(tmp_path / "venv/bin/python")


def test_python_arguments_raise_the_same_error():
    with pytest.raises(SpecError, match=r"Local: unknown key 'nme'\. Did you mean 'name'"):
        Local("cpu", nme="a")


@pytest.mark.parametrize(("name", "targets"), [("local", 1), ("cloud", 7)])
def test_the_examples_load_as_written(name, targets):
    assert len(load_fleet(shared_file(f"examples/{name}.yaml")).targets) == targets


KEYS = ["models", "modes", "env", "variants", "quarantine", "params", "timeout", "release", "name"]
KEYS += ["tpu", "gpu", "count", "zones", "capacity", "labels", "reservation", "catalog", "shape"]
KEYS += ["machine_type", "kind", "python", "results", "image", "cluster", "compile_options"]
SCALARS = st.sampled_from(["1", "-1", "1e999", "~", "''", "all", "v4-8", "L4", "a:b", "true", "é"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.tuples(st.sampled_from(KEYS), inner).map(lambda pair: "{{{}: {}}}".format(*pair))
    ),
    max_leaves=4,
)
MAPPINGS = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2)


def loads_or_is_refused(text):
    try:
        return bool(parse(text).targets)
    except SpecError as error:
        return str(error).startswith("fleet.yaml:")


@given(MAPPINGS, MAPPINGS, st.sampled_from([{"local": "cpu"}, {"gpu": "L4"}, {"tpu": "v4-8"}]))
def test_any_value_under_any_key_loads_or_is_refused_cleanly(workload, target, kind):
    def flow(mapping):
        return "{" + ", ".join(f"{key}: {value}" for key, value in mapping.items()) + "}"

    sound = "{models: mlp}", "{local: cpu}"
    for texts in ((flow({"models": "mlp"} | workload), sound[1]), (sound[0], flow(kind | target))):
        assert loads_or_is_refused("name: a\nworkload: {}\ntargets: {}".format(*texts))
    assert loads_or_is_refused(
        flow({"name": "a", "workload": sound[0], "targets": sound[1]} | target)
    )


@given(st.integers(0, len(FLEET)), st.integers(0, 20), st.binary(max_size=6))
def test_a_damaged_file_loads_or_is_refused_cleanly(start, length, noise):
    data = FLEET.encode()
    assert loads_or_is_refused(data[:start] + noise + data[start + length :])


@given(st.integers(1, 30 * 86_400_000))
def test_a_duration_reads_back_as_it_is_written(milliseconds):
    written = format_duration(milliseconds / 1000)
    assert parse_duration(written) == timedelta(milliseconds=milliseconds)

"""`hf:` models up to the plan: their names, their configs, and what is refused for free."""

import json
import math
import os
import socket
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider import Local, Models, SpecError, TorchBench, TpuVm
from accelbench_provider.inputs import hub as client
from accelbench_provider.inputs.model_configs import with_config
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.language_models import why_unsupported
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.results.history.sources import stored_series
from accelbench_provider.spec import hub_models
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from tests.support.histories import measured, store_run
from tests.support.hub_server import MEMBER, STRANGER, Hub
from tests.support.runs import quick
from tests.support.tiny_configs import BERT, LLAMA, ROBERTA, T5, TIMM, VIT, pinned, saved


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING_FACE_", "TRANSFORMERS_")):
            monkeypatch.delenv(name)
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        yield server


def first(folder, name="hf:org/net", day=1, **options):
    return pinned(folder, quick(name, **options), day=day)[1].experiments()[0]


def test_a_plan_holds_the_config_and_its_commit_for_every_target_of_the_run(hub, tmp_path):
    commit = hub.push("org/net", LLAMA | {"time_step_limit": [0, math.inf]})
    _, plan = pinned(tmp_path, quick("hf:org/net"))
    hub.push("org/net", BERT)
    _, other = pinned(tmp_path, quick("hf:org/net"), target=Local(name="other"))

    (experiment,) = codec.decode(Plan, codec.encode(plan), "plan").experiments()
    assert (experiment.name, experiment.model.commit) == ("hf:org/net/eval/eager", commit)
    assert json.loads(experiment.model.recipe["config"])["time_step_limit"] == [0, math.inf]
    assert not set(experiment.key) & set("/:.@")
    assert other.experiments() == [experiment]


def test_a_revision_may_be_a_tag_a_ref_or_a_commit_and_a_model_may_have_moved(hub, tmp_path):
    old, pull = hub.push("org/net", LLAMA, "v1.0"), hub.push("org/net", LLAMA, "refs/pr/3")
    new, hub.renamed["net"] = hub.push("org/net", LLAMA), "org/net"
    names = ["hf:org/net@v1.0", "hf:org/net@refs/pr/3", f"hf:org/net@{old}", "HF:net"]
    assert [first(tmp_path, name).model.commit for name in names] == [old, pull, old, new]


def test_only_a_changed_architecture_starts_a_new_series(hub, tmp_path):
    saved_again = dict(reversed(LLAMA.items())) | {"transformers_version": "9", "dtype": "float16"}
    configs = [LLAMA, saved_again, LLAMA | {"eos_token_id": 7}, LLAMA | {"num_hidden_layers": 2}]
    experiments = []
    for day, config in enumerate(configs, 1):
        hub.push("org/net", config)
        experiments.append(first(tmp_path, day=day))
    hashes = [experiment.model.recipe["config_hash"] for experiment in experiments]
    definitions = [experiment.definition_hash for experiment in experiments]

    assert len({experiment.model.commit for experiment in experiments}) == 4
    assert hashes[0] == hashes[1] == hashes[2] != hashes[3]
    assert definitions[0] == definitions[1] != definitions[3]
    nights = [
        store_run(tmp_path, night, measured("hf:org/net/eval/eager", 1.0, config_hash=config_hash))
        for night, config_hash in enumerate(hashes)
    ]
    assert sorted(len(series.values) for series in stored_series(nights, pytest.fail)) == [1, 3]


@pytest.mark.parametrize(
    ("name", "token", "message"),
    [
        ("org/nte", None, "has no such model. Check the name or, if it is private, set HF_TOKEN"),
        ("org/private", STRANGER, "has no such model.* use a token that may read it"),
        ("org/gated", None, "is gated. Accept its terms on 127.0.0.1:.*, and set HF_TOKEN"),
        ("org/gated", STRANGER, "is gated.* use a token that may read it"),
        ("org/net", "hf_expired0123456789", "does not accept the token"),
        ("org/net", "hf_two\nlines", "Copy it again"),
        ("org/net@v9", None, "has no revision v9"),
        ("org/gguf", None, "has no config.json"),
    ],
)
def test_a_model_that_cannot_be_read_is_refused(hub, tmp_path, monkeypatch, name, token, message):
    for access in ("gated", "private"):
        hub.push(f"org/{access}", LLAMA, access=access)
    hub.push("org/net", LLAMA)
    hub.push("org/gguf", None)
    monkeypatch.setenv("HF_TOKEN", token or "")
    with pytest.raises(SpecError, match=f"^hf:{name}: .*{message}") as refusal:
        first(tmp_path, f"hf:{name}")
    assert not token or token not in str(refusal.value)


def test_a_token_comes_from_a_reference_a_variable_or_the_login_and_is_never_stored(
    hub, tmp_path, monkeypatch
):
    hub.push("org/net", LLAMA, access="gated")
    workload = quick("hf:org/net", hf_token="connection:hub")
    plans = [pinned(tmp_path, workload, password={"hub": MEMBER}.get)[1]]
    with pytest.raises(SpecError, match="hf_token: the token connection:hub is not set"):
        pinned(tmp_path, workload, day=2)
    (tmp_path / "home").mkdir()
    (tmp_path / "home/token").write_text(f"{MEMBER}\n")
    plans.append(pinned(tmp_path, quick("hf:org/net"), day=3)[1])
    (tmp_path / "home/token").write_text(STRANGER)
    monkeypatch.setenv("HF_TOKEN", MEMBER)
    plans.append(pinned(tmp_path, quick("hf:org/net"), day=4)[1])

    assert set(hub.tokens) == {MEMBER}
    stored = [path.read_bytes() for path in (tmp_path / "results").rglob("*") if path.is_file()]
    assert len(stored) == 3
    assert MEMBER.encode() not in b"".join([*stored, *map(codec.encode, plans)])
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    with pytest.raises(SpecError, match="gated"):
        first(tmp_path, day=5)
    with pytest.raises(SpecError, match="hf_token") as refusal:
        quick("hf:org/net", hf_token=MEMBER)
    assert MEMBER not in str(refusal.value)


def test_a_hub_that_fails_is_tried_again_and_then_left_to_a_retry(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "TRIES", 2)
    commit, hub.faults = hub.push("org/net", LLAMA), [503]
    assert first(tmp_path).model.commit == commit
    hub.faults = [429, 500]
    with pytest.raises(client.HubUnreachable, match=r"hf:org/net: .*\(HTTP 500\).*hf:./folder"):
        first(tmp_path, day=2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(client.HubUnreachable, match="cannot be reached"):
            first(tmp_path, day=3)


def test_offline_a_config_comes_from_the_cache(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(SpecError, match="HF_HUB_OFFLINE is set"):
        first(tmp_path)
    cache, commit = tmp_path / "home/hub/models--org--net", "ab" * 20
    for folder in ("refs", "snapshots"):
        (cache / folder).mkdir(parents=True)
    (cache / "refs/main").write_text(commit)
    saved(cache / "snapshots", LLAMA, commit)
    assert (first(tmp_path).model.commit, hub.tokens) == (commit, [])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (b"", "is not JSON"),
        (b'{"model_type": "llama",}', "is not JSON.*line 1"),
        (b"[" * 100_000, "is not JSON"),
        (b"[]", "not a JSON object"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b" " * (client.MAX_BYTES + 1), "over the limit of 8 MiB"),
        ({"auto_map": {"AutoModel": "mine.Net"}}, "own code is never run"),
        (LLAMA | {"quantization_config": {"bits": 4}}, "quantized"),
        (LLAMA | {"vocab_size": "96"}, "vocab_size in config.json is '96'. Write a whole number"),
        (LLAMA | {"architectures": "Llama"}, "`architectures`"),
        ({"model_type": "whisper", "num_mel_bins": 80}, "neither a language model nor a vision"),
        (TIMM | {"architecture": "hf-hub:org/other"}, "nor timm's architecture"),
        (TIMM | {"model_args": {"drop_rate": math.nan}}, "NaN or Infinity"),
    ],
    ids=range(13),
)
def test_a_bad_config_is_refused_and_may_be_corrected_within_the_run(tmp_path, config, message):
    with pytest.raises(SpecError, match=f"^hf:./model: .*{message}"):
        first(tmp_path, saved(tmp_path, config))
    assert first(tmp_path, saved(tmp_path, json.dumps(LLAMA).encode("utf-16"))).model.commit is None


def test_a_folder_without_a_config_is_refused(tmp_path):
    with pytest.raises(SpecError, match=f"there is no file {tmp_path}/gone/config.json"):
        first(tmp_path, "hf:./gone/")


def test_keys_that_would_load_code_or_files_do_not_reach_a_machine(tmp_path):
    loading = {"auto_map": {}, "_attn_implementation_internal": "o/k", "attn_implementation": "o/k"}
    name = saved(tmp_path, LLAMA | loading | {"text_config": loading})
    assert json.loads(first(tmp_path, name).model.recipe["config"]) == LLAMA | {"text_config": {}}
    name = saved(tmp_path, TIMM | {"model_args": {"checkpoint_path": "x", "depth": 2}}, "timm")
    assert first(tmp_path, name).model.recipe["options"] == {"depth": 2, "num_classes": 3}


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (LLAMA, {"sequence_length": 64}, None),
        (LLAMA, {"sequence_length": 65}, "at most 64 tokens, and sequence_length is 65"),
        (LLAMA, {"modes": "generate", "sequence_length": 32}, None),
        (LLAMA, {"modes": "generate", "sequence_length": 33}, "no room for 32 more"),
        (ROBERTA, {}, None),
        (ROBERTA, {"sequence_length": 63}, "at most 62 tokens"),
        (T5, {"modes": "generate", "sequence_length": 4096}, None),
        ("gpt2", {"sequence_length": 1025}, "gpt2 takes at most 1,024 tokens"),
        *(
            (model, {"modes": "generate"}, "cannot generate")
            for model in (BERT, VIT, TIMM, "bert_tiny", "mlp", "my.models:net")
        ),
    ],
)
def test_a_plan_in_which_nothing_can_run_is_refused(tmp_path, model, options, reason):
    name = model if isinstance(model, str) else saved(tmp_path, model)
    if reason:
        with pytest.raises(SpecError, match=reason):
            first(tmp_path, name, **options)
    else:
        assert why_unsupported(first(tmp_path, name, **options)) is None


def test_a_sweep_of_lengths_leaves_a_vision_model_alone_and_may_go_beyond_a_limit(tmp_path):
    models = saved(tmp_path, VIT, "vit"), saved(tmp_path, BERT, "bert")
    models += (saved(tmp_path, {"model_type": "detr", "backbone": "resnet50"}, "detr"),)
    _, plan = pinned(tmp_path, quick(*models, sequence_length=[8, 99]))
    assert {e.model.identity: bool(why_unsupported(e)) for e in plan.experiments()} == {
        "hf:./vit": False,
        "hf:./detr": False,
        "hf:./bert[sequence_length=8]": False,
        "hf:./bert[sequence_length=99]": True,
    }


@pytest.mark.parametrize(
    "name", ["hf:", "hf:a/b/c", "hf:a/..", "hf:a/b@", "hf:https://hub/a/b", "hf:a/b?x", "hf:./a[1]"]
)
def test_a_name_that_can_be_no_model_is_refused_at_once(name):
    with pytest.raises(SpecError, match=r"hf:ORG/NAME|Rename it"):
        Models(name)


def test_the_form_filters_and_adds_hub_models_but_no_folder():
    groups = [Group((Models(["hf:Org/Net", "hf:./mine", "mlp"]),), Local())]

    def chosen(given, groups=groups, **options):
        (selection,) = apply_form(groups, {"models": given}, **options).values()
        return selection.workloads[0].models

    assert chosen("hf:org/net") == chosen("*/net") == chosen("hf:org/*") == ("hf:Org/Net",)
    assert chosen("hf:*") == ("hf:Org/Net", "hf:./mine")
    assert chosen("hf:./mine, HF:other/one@v2") == ("hf:./mine", "hf:other/one@v2")
    assert chosen("", default_models=["hf:other/one"]) == ("hf:other/one",)
    with pytest.raises(SpecError, match="is a folder, so the fleet must list it"):
        chosen("hf:./mien")
    suite = [Group((TorchBench("resnet18"),), TpuVm("v4-8", zones="us-central2-b"))]
    assert chosen("", suite, default_models=["hf:other/one", "resnet18"]) == ("resnet18",)
    with pytest.raises(SpecError, match="kind: models"):
        chosen("hf:other/one", suite)


@given(st.text("ab/.@-_~:?# é\n", max_size=12))
def test_an_accepted_name_is_stable_and_stays_within_its_repository(place):
    try:
        name = hub_models.parse_name(f"hf:{place}")
    except SpecError:
        return
    assert hub_models.parse_name(name) == name
    if repository := hub_models.unpinned(name, None, None)["hub"].get("repository"):
        assert repository.isascii()
        assert not set(repository) & set("?#:@ \n")
        assert not {"", ".", ".."} & set(repository.split("/"))


KEYS = st.sampled_from([*{**LLAMA, **VIT, **TIMM, **T5}, "text_config", "model_args", "input_size"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 600) | st.floats() | st.sampled_from(["", "bert"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@given(st.sampled_from([LLAMA, ROBERTA, VIT, TIMM]), st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_config_is_refused_or_fits_in_a_plan(config, changes):
    (model,) = Models("hf:org/net").planned_models()
    try:
        model = with_config(model, client.ConfigFile(json.dumps(config | changes)))
    except SpecError:
        return
    assert codec.decode(type(model), codec.encode(model), "plan") == model
    assert model.recipe.get("tokens", 1) > 0


def test_planning_imports_no_library_of_models():
    code = (
        "import sys, accelbench_provider.inputs.pinning;"
        "assert not {'torch', 'transformers', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

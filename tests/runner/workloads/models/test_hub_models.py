"""`hf:` models on a machine: built from the plan alone, or skipped with the reason."""

import json
import os
import subprocess
import sys

import pytest
import torch
import transformers

from accelbench_provider.protocol.language_models import DEFAULT_POSITIONS, max_length
from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.runner.workloads.models.errors import Unsupported
from accelbench_provider.runner.workloads.models.loading import load_model
from accelbench_provider.spec import catalog
from tests.support.hub_server import MEMBER, STRANGER, Hub
from tests.support.needs import ROOT
from tests.support.runs import Measured, add_attempt, quick, start_runner
from tests.support.tiny_configs import (
    BERT,
    GPT2,
    LLAMA,
    ROBERTA,
    T5,
    TIMM,
    VIT,
    experiment_of,
    pinned,
    saved,
)

pytestmark = pytest.mark.slow


def built(folder, config, **options):
    return load_model(experiment_of(folder, config, **options), torch.device("cpu"), "float32")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    others = [saved(folder, c, name) for name, c in {"t5": T5, "vit": VIT, "timm": TIMM}.items()]
    with Hub() as hub, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", hub.url)
        patch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        commit = hub.push("org/Net-1.5", LLAMA, "v1")
        hub.push("org/bert", BERT)
        small = {"batch_size": 2, "sequence_length": 8}
        files, plan = pinned(
            folder,
            quick("hf:org/Net-1.5@v1", "hf:org/bert", modes=["train", "generate"], **small),
            quick(*others, modes="train", **small),
            quick("hf:org/bert", sequence_length=65),
        )
    files.put(PLAN, plan)
    add_attempt(files)
    start_runner(files).wait()
    return Measured(files), commit


def test_each_kind_of_model_trains_with_no_hub_and_counts_its_tokens(run):
    run, commit = run
    trained = {r.model: r for r in run.all() if r.mode == "train"}
    assert [(r.status, r.error) for r in trained.values()] == [("ok", None)] * 5
    rates = {r.model: r.value for r in run.all("tokens_per_second") if r.mode == "train"}
    tokens = {model: round(rate * trained[model].value) for model, rate in rates.items()}
    assert tokens == {"hf:org/Net-1.5@v1": 16, "hf:org/bert": 16, "hf:./t5": 16}
    assert len({record.config_hash for record in trained.values()} - {None}) == 5
    details = trained["hf:org/Net-1.5@v1"].details
    assert (details["model_revision"], details["architecture"]) == (commit, "LlamaForCausalLM")


def test_generating_counts_the_new_tokens_and_records_both_times(run):
    name = "hf:org/Net-1.5@v1[sequence_length=8,new_tokens=32]/generate/eager"
    step, rate = run[0].one(name), run[0].one(name, "tokens_per_second")
    assert rate.value == pytest.approx(2 * 32 / step.value)
    first, each = (run[0].one(name, f"time_{m}_token") for m in ("to_first", "per_output"))
    assert (first.unit, each.unit, each.better) == ("s", "s", "lower")
    # The median of two samples is their mean, so the parts fit within the whole.
    assert 0 < first.value + 31 * each.value <= step.value


def test_what_a_model_cannot_do_is_skipped_with_the_reason(run):
    assert [r.error.split(". ")[0] for r in run[0].all() if r.status == "skipped"] == [
        "hf:org/bert cannot generate",
        "hf:org/bert takes at most 64 tokens, and sequence_length is 65",
    ]


@pytest.mark.parametrize("config", [LLAMA, GPT2, BERT, T5, VIT], ids=lambda c: c["model_type"])
def test_a_config_that_names_no_class_gets_its_usual_one_without_dropout(tmp_path, config):
    model = built(tmp_path, config | {"architectures": None}, modes="train")
    assert model.details["architecture"] == config["architectures"][0]
    losses = [model.loss(model.module.train()(**model.kwargs)) for _ in range(2)]
    assert losses[0] == losses[1] > 0


@pytest.mark.parametrize("head", ["Model", "ForSequenceClassification", "ForTokenClassification"])
@pytest.mark.parametrize("config", [ROBERTA, LLAMA], ids=lambda c: c["model_type"])
def test_other_heads_train_at_the_longest_length_allowed(tmp_path, config, head):
    config = config | {"architectures": [config["model_type"].title() + head]}
    model = built(tmp_path, config, modes="train", sequence_length=max_length(config))
    model.loss(model.module(**model.kwargs)).backward()
    assert model.module.get_input_embeddings().weight.grad.any()


@pytest.mark.parametrize(
    "change", [{"model_type": "mine"}, {"architectures": ["Mine"]}, {"architectures": ["pipeline"]}]
)
def test_a_repositorys_own_code_is_never_run(tmp_path, change):
    saved(tmp_path, LLAMA)
    (tmp_path / "model/mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    remote = {"auto_map": {"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Mine"}}
    with pytest.raises(Unsupported, match="own code is never run"):
        built(tmp_path, LLAMA | remote | change)
    assert built(tmp_path / "known", LLAMA | remote).details["architecture"] == "LlamaForCausalLM"
    assert not (tmp_path / "ran").exists()


def test_a_limit_that_the_config_leaves_to_transformers_is_kept(tmp_path):
    config = {key: value for key, value in GPT2.items() if key != "n_positions"}
    with pytest.raises(Unsupported, match="at most 1,024 tokens"):
        built(tmp_path, config, sequence_length=1025)
    for name, entry in catalog.models().items():
        if entry["library"] == "transformers":
            config = getattr(transformers, entry["builder"]).config_class(
                **entry.get("options", {})
            )
            assert max_length(config.to_dict()) == DEFAULT_POSITIONS.get(entry["builder"]), name


def test_weights_that_exceed_the_host_are_not_allocated(tmp_path):
    with pytest.raises(MemoryError, match=r"its weights take .* GiB"):
        built(tmp_path, LLAMA | {"vocab_size": 2**40})


def test_hugging_faces_own_client_takes_the_test_hub_for_a_hub(tmp_path):
    cache = tmp_path / "hub/models--org--gated"
    with Hub() as hub:
        commit = hub.push("org/gated", LLAMA, access="gated")
        hub.push("org/empty", None)
        cases = [
            ("org/gated", False, "main", "GatedRepoError"),
            ("org/gated", STRANGER, "main", "GatedRepoError"),
            # The client takes a bare 401 for a missing repository only over https.
            ("org/gone", False, "main", "HfHubHTTPError"),
            ("org/gone", STRANGER, "main", "RepositoryNotFoundError"),
            ("org/empty", False, "v9", "RevisionNotFoundError"),
            ("org/empty", False, "main", "RemoteEntryNotFoundError"),
            ("org/gated", MEMBER, "main", f"{cache}/snapshots/{commit}/config.json"),
        ]
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "TRANSF"))}
        answers = subprocess.check_output(
            [sys.executable, ROOT / "tests/support/hub_client.py"],
            input=json.dumps([{"repo_id": n, "token": t, "revision": r} for n, t, r, _ in cases]),
            env=variables | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)},
            text=True,
        )
    assert answers.splitlines() == [case[-1] for case in cases]
    assert (cache / "refs/main").read_text() == commit

"""Hugging Face configs of very small models, and plans for them."""

import json
from datetime import datetime, timezone

from accelbench_provider import Local
from accelbench_provider.inputs.pinning import Pinner
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.stores import open_store
from tests.support.runs import quick

_LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_TEXT = _LAYERS | {"vocab_size": 96, "max_position_embeddings": 64}


def _config(model_type, architecture, keys):
    return {"model_type": model_type, "architectures": [architecture]} | keys


LLAMA = _config("llama", "LlamaForCausalLM", _TEXT | {"num_key_value_heads": 1})
MISTRAL = LLAMA | _config("mistral", "MistralForCausalLM", {"sliding_window": 6})
BERT = _config("bert", "BertForMaskedLM", _TEXT)
ROBERTA = _config("roberta", "RobertaForMaskedLM", _TEXT | {"pad_token_id": 1})
GPT2 = _config(
    "gpt2",
    "GPT2LMHeadModel",
    {"vocab_size": 96, "n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 64},
)
T5 = _config(
    "t5",
    "T5ForConditionalGeneration",
    {"vocab_size": 96, "d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2}
    | {"is_encoder_decoder": True, "relative_attention_num_buckets": 32, "n_positions": 4}
    | {"decoder_start_token_id": 0},
)
VIT = _config(
    "vit",
    "ViTForImageClassification",
    _LAYERS | {"image_size": 16, "patch_size": 8, "id2label": {"0": "a", "1": "b", "2": "c"}},
)
TIMM = {"architecture": "test_resnet", "num_classes": 3}
TIMM |= {"pretrained_cfg": {"input_size": [3, 32, 32]}}


def pinned(folder, *workloads, day=1, target=None, **pinner):
    """Plan the workloads as `plan` does, and return the run's files and the plan."""
    target = target or Local()
    run = Run("fleet", "tests", datetime(2026, 1, day, tzinfo=timezone.utc), f"run-{day}")
    files = GroupFiles(open_store(str(folder / "results")), run.fleet, run.id, target.label)
    plan = make_plan(
        run, [workload.anchored(folder, True) for workload in workloads], target, False
    )
    return files, Pinner(files, **pinner).pinned(plan, target.is_remote)


def saved(folder, config, name="model"):
    """Save a config in a folder, and return that model's name."""
    (folder / name).mkdir(parents=True, exist_ok=True)
    data = config if isinstance(config, bytes) else json.dumps(config).encode()
    (folder / name / "config.json").write_bytes(data)
    return f"hf:./{name}"


def experiment_of(folder, config, **options):
    options = {"batch_size": 2, "sequence_length": 8} | options
    (experiment,) = pinned(folder, quick(saved(folder, config), **options))[1].experiments()
    return experiment

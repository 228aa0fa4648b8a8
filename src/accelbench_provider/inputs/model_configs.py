"""Turns a Hugging Face `config.json` into the recipe that a machine builds the model from."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.inputs.hub import CONFIG, ConfigFile
from accelbench_provider.protocol.cases import Model
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.language_models import max_length
from accelbench_provider.protocol.names import quoted

MAX_DEPTH = 20

_LEFT_OUT = re.compile(
    # Where the config came from, and how its weights were stored.
    r"_(?!_float__$).*|transformers_version|(torch_)?dtype|name_or_path|finetuning_task"
    r"|task_specific_params|transformers\.js_config|tokenizer_class|label2id"
    # Settings of a call, which accelbench makes itself.
    r"|use_cache|output_(attentions|hidden_states)|return_dict|torchscript|gradient_checkpointing"
    r"|cache_implementation"
    # Keys that name code, kernels, weights or other files to load.
    r"|auto_map|custom_pipelines|(attn|experts)_implementation|configuration_files"
    r"|use_pretrained_backbone|pretrained(_cfg\w*)?|checkpoint_path|cache_dir"
)
_AUDIO_KEYS = ("num_mel_bins", "conv_dim", "sampling_rate")
_IMAGE_KEYS = ("image_size", "num_channels", "backbone", "backbone_config")
_SIZES = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
_CLASS_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)


def with_config(model: Model, file: ConfigFile) -> Model:
    """Return an `hf:` model with its config in its recipe. Raises `SpecError` for a bad config.

    The recipe holds only what defines the architecture, so another commit or a config that was
    saved again gives the same one.
    """
    config = _parse(file.text)
    if "model_type" not in config and "architecture" in config:
        library, recipe = "timm", _timm_recipe(config)
        definition: Any = recipe
    else:
        cleaned = _cleaned(config)
        library, recipe = model.library, _transformers_recipe(cleaned, model.recipe["tokens"])
        # Publishers often correct a special token's id, which changes no work.
        definition = {k: v for k, v in cleaned.items() if not k.endswith("_token_id")}
    # One release writes 10000 where another writes 10000.0.
    recipe = recipe | {"config_hash": digest(json.loads(json.dumps(definition), parse_int=float))}
    return replace(model, library=library, recipe=recipe, commit=file.commit)


def _parse(text: str) -> dict[str, Any]:
    try:
        config = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SpecError(f"{CONFIG} is not JSON: {error}. Correct it.") from None
    if not isinstance(config, dict):
        raise SpecError(f"{CONFIG} is not a JSON object. Save it with `config.save_pretrained`.")
    return config


def _cleaned(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise SpecError(f"{CONFIG} is nested over {MAX_DEPTH} levels deep. Correct it.")
    if isinstance(value, list):
        return [_cleaned(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {k: _cleaned(v, depth + 1) for k, v in value.items() if not _LEFT_OUT.fullmatch(k)}
    if isinstance(labels := kept.pop("id2label", None), dict):
        kept["num_labels"] = len(labels)
    return kept


def _transformers_recipe(config: dict[str, Any], tokens: int) -> dict[str, Any]:
    if not (config.get("model_type") and isinstance(config["model_type"], str)):
        raise SpecError(
            f"{CONFIG} has no model_type, so transformers cannot build it, and a repository's own "
            "code is never run. Write a model function for it."
        )
    for key in _SIZES:
        if isinstance(config.get(key), str | float):
            raise SpecError(f"{key} in {CONFIG} is {quoted(config[key])}. Write a whole number.")
    if config.get("quantization_config"):
        raise SpecError(
            "it is quantized, and its random weights would not be. Name the model that it was made "
            "from, or write a model function that loads it."
        )
    names = config.get("architectures") or []
    if not (isinstance(names, list) and all(_CLASS_NAME.fullmatch(str(name)) for name in names)):
        raise SpecError(f'`architectures` in {CONFIG} should be like ["LlamaForCausalLM"].')
    builder = str(names[0]) if names else ""
    is_two_towers = {"text_config", "vision_config"} <= config.keys() and builder.endswith("Model")
    if is_two_towers or any(key in config for key in _AUDIO_KEYS):
        raise SpecError(
            "it is neither a language model nor a vision model, so its inputs are unknown. Write a "
            "model function that makes them."
        )
    # As text, since a config may hold Infinity and a plan may not.
    recipe: dict[str, Any] = {"builder": builder, "config": json.dumps(config, sort_keys=True)}
    takes_images = "Image" in builder or any(key in config for key in _IMAGE_KEYS)
    if "text_config" in config or not takes_images:
        recipe["tokens"] = min(tokens, max_length(config) or tokens)
    return recipe


def _timm_recipe(config: dict[str, Any]) -> dict[str, Any]:
    builder, options = config["architecture"], _cleaned(config.get("model_args") or {})
    pretrained = config.get("pretrained_cfg", config)
    shape: Any = pretrained.get("input_size") if isinstance(pretrained, dict) else None
    classes = config.get("num_classes", 1000)
    is_valid = (
        # timm would take a name with a colon for another place to load from.
        _CLASS_NAME.fullmatch(str(builder))
        and isinstance(options, dict)
        and isinstance(shape, list)
        and len(shape) == 3
        and all(isinstance(size, int) and size >= 0 for size in [*shape, classes])
    )
    if not is_valid:
        raise SpecError(
            f"{CONFIG} has no model_type, nor timm's architecture, num_classes and input_size. "
            "Write a model function for it."
        )
    options |= {"num_classes": classes} | ({} if shape[0] == 3 else {"in_chans": shape[0]})
    if config.get("global_pool"):
        options["global_pool"] = config["global_pool"]
    try:
        json.dumps(options, allow_nan=False)
    except ValueError:
        raise SpecError(f"{CONFIG} has NaN or Infinity for timm. Correct it.") from None
    return {"builder": builder, "shape": shape, "options": options}

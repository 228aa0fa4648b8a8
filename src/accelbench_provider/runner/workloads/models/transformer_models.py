"""Builds a model of the transformers library with random weights, from the catalog or a config."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from accelbench_provider.protocol.language_models import cannot_generate, why_unsupported
from accelbench_provider.protocol.options import XLA_BACKENDS
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.runner.workloads.models.building import (
    FALLBACK_BATCH_SIZE,
    ModelUnderTest,
    seed_everything,
)
from accelbench_provider.runner.workloads.models.errors import Unsupported

# For a config that has no `image_size`.
IMAGE_SIZE = 224
# Parts of the names of the settings that make a training step random.
_RANDOM = ("dropout", "pdrop", "layerdrop", "drop_path", "jitter")
_NO_REMOTE_CODE = (
    "A repository's own code is never run. Upgrade transformers, or write a model function."
)


def build_transformer(experiment: Experiment) -> ModelUnderTest:
    """Build the model and its inputs on the CPU. For `generate`, its one argument is the prompt.

    Raises `Unsupported` if transformers lacks the model, or if it cannot take the mode or length.
    """
    import transformers

    planned, recipe = experiment.model, experiment.model.recipe
    seed_everything(experiment.method.seed)
    with _offline():
        if "config" in recipe:
            config = _parse_config(recipe["config"])
            architecture = _architecture(config, recipe["builder"])
        else:
            architecture = getattr(transformers, recipe["builder"])
            config = architecture.config_class(**recipe.get("options", {}))
        _check_supported(experiment, architecture, config)
        config.use_cache = False
        _remove_randomness(config)
        if "config" in recipe:
            _check_fits(architecture, config)
        model = ModelUnderTest(architecture(config), planned.batch_size or FALLBACK_BATCH_SIZE)
    if architecture.main_input_name == "pixel_values":
        _feed_images(model, config)
    else:
        _feed_tokens(model, config, experiment)
    model.switch_off_dropout()
    if "config" in recipe:
        model.details["architecture"] = architecture.__name__
        model.details["parameters"] = str(sum(p.numel() for p in model.module.parameters()))
        if experiment.backend in XLA_BACKENDS or os.environ.get("PJRT_DEVICE") == "TPU":
            _batch_experts(model)
    return model


@contextlib.contextmanager
def _offline() -> Iterator[None]:
    """Keep transformers from fetching what a config names, such as a backbone or a kernel."""
    from huggingface_hub import constants

    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def _parse_config(text: str) -> Any:
    import transformers

    if (kind := json.loads(text)["model_type"]) not in transformers.CONFIG_MAPPING:
        version = transformers.__version__
        raise Unsupported(f"transformers {version} has no model type {kind!r}. {_NO_REMOTE_CODE}")
    # Only the reader of files translates the keys and numbers that other releases wrote.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(text)
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def _architecture(config: Any, name: str) -> Any:
    """Return the class that the config names or, if it names none, its type's usual one."""
    import transformers

    if name:
        found = getattr(transformers, name, None)
        if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
            version = transformers.__version__
            raise Unsupported(f"transformers {version} has no model {name}. {_NO_REMOTE_CODE}")
        return found
    masked = [] if getattr(config, "is_decoder", False) else ["MODEL_FOR_MASKED_LM"]
    tasks = ["MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM", *masked, "MODEL_FOR_CAUSAL_LM"]
    for task in [*tasks, "MODEL_FOR_IMAGE_CLASSIFICATION", "MODEL"]:
        if found := getattr(transformers, f"{task}_MAPPING").get(type(config), None):
            return found[0] if isinstance(found, tuple) else found
    raise Unsupported("its config names no model. Add `architectures` to it.")


def _check_supported(experiment: Experiment, architecture: Any, config: Any) -> None:
    planned, takes = experiment.model, architecture.main_input_name
    is_language = takes == "input_ids" and "tokens" in planned.recipe
    if not (is_language or (takes == "pixel_values" and not architecture.can_generate())):
        raise Unsupported(
            f"{architecture.__name__} is neither a language model nor a vision model, so its "
            "inputs are unknown. Write a model function that makes them."
        )
    if experiment.mode == "generate" and not architecture.can_generate():
        raise Unsupported(cannot_generate(planned))
    if is_language and (reason := why_unsupported(experiment, config.to_dict())):
        raise Unsupported(reason)


def _remove_randomness(config: Any) -> None:
    """Switch off dropout and its like, so that a training step can be compared with eager's."""
    import transformers

    for key, value in list(vars(config).items()):
        if isinstance(value, transformers.PretrainedConfig):
            _remove_randomness(value)
        elif isinstance(value, float) and any(word in key for word in _RANDOM):
            setattr(config, key, 0.0)


def _batch_experts(model: ModelUnderTest) -> None:
    """Replace the default kernel of a mixture of experts, which does not run on XLA."""
    module: Any = model.module
    kernels: dict[str, str] = getattr(module, "get_experts_implementation", dict)()
    if "grouped_mm" in kernels.values():
        module.set_experts_implementation(
            {part: "batched_mm" if k == "grouped_mm" else k for part, k in kernels.items()}
        )
        model.details["experts"] = "batched_mm"


def _check_fits(architecture: Any, config: Any) -> None:
    """Raise at once if the weights exceed the host's memory, which would take minutes to fill."""
    with torch.random.fork_rng([]), torch.device("meta"):
        size = sum(weight.nbytes for weight in architecture(config).parameters())
    if size > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise MemoryError(
            f"its weights take {size / 2**30:,.0f} GiB in float32, in which they are built on the "
            f"host, and that has {memory / 2**30:,.0f} GiB. Choose a larger machine."
        )


def _feed_tokens(model: ModelUnderTest, config: Any, experiment: Experiment) -> None:
    batch_size, length = int(model.batch_size or 0), experiment.model.recipe["tokens"]
    name = type(model.module).__name__

    def tokens(decoder: bool = True) -> Tensor:
        return torch.randint(
            config.get_text_config(decoder=decoder).vocab_size, (batch_size, length)
        )

    inputs = tokens(decoder=not config.is_encoder_decoder)
    if experiment.mode == "generate":
        model.args, model.tokens = (inputs,), batch_size * experiment.method.new_tokens
        return
    model.kwargs, model.tokens = {"input_ids": inputs}, batch_size * length
    if config.is_encoder_decoder:
        model.kwargs["decoder_input_ids"] = tokens()
    if name.endswith("ForSequenceClassification"):
        if config.is_encoder_decoder:
            # These read a sequence's class at its one end-of-sequence token.
            inputs[inputs == config.eos_token_id] = (config.eos_token_id + 1) % config.vocab_size
            inputs[:, -1] = config.eos_token_id
        elif getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = 0
        model.labels = _classes(config, batch_size)
    elif name.endswith("ForTokenClassification"):
        model.labels = _classes(config, batch_size, length)
    elif name.endswith("ForMaskedLM") or type(model.module).can_generate():  # type: ignore[attr-defined]
        model.labels = tokens()


def _feed_images(model: ModelUnderTest, config: Any) -> None:
    batch_size, size = int(model.batch_size or 0), getattr(config, "image_size", None) or IMAGE_SIZE
    height, width = (size, size) if isinstance(size, int) else size
    frames = [config.num_frames] if getattr(config, "num_frames", None) else []
    shape = (batch_size, *frames, getattr(config, "num_channels", 3), height, width)
    model.kwargs = {"pixel_values": torch.randn(shape)}
    model.details["image_size"] = f"{height}x{width}"
    if type(model.module).__name__.endswith("Classification"):
        model.labels = _classes(config, batch_size)


def _classes(config: Any, *shape: int) -> Tensor | None:
    # With one class, cross-entropy is 0 and has no gradient.
    return torch.randint(config.num_labels, shape) if config.num_labels > 1 else None

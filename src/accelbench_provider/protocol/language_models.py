"""What a language model cannot do, as far as its config shows. `plan` and the runner both ask."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.cases import Model
from accelbench_provider.protocol.plan import Experiment, Plan

TRANSFORMERS = "transformers"

# transformers' defaults, which the built-in models keep.
DEFAULT_POSITIONS = {
    "AlbertForMaskedLM": 512,
    "BertForMaskedLM": 512,
    "DistilBertForMaskedLM": 512,
    "GPT2LMHeadModel": 1024,
    "LlamaForCausalLM": 2048,
}
_POSITION_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")
# These number their positions from after the padding token's id.
_OFFSET_TYPES = re.compile(
    r".*roberta.*|camembert|data2vec-text|ibert|longformer|luke|markuplm|mpnet|xmod"
)
_NO_DECODING = re.compile(
    r".*For(MaskedLM|PreTraining|\w+Classification|QuestionAnswering|MultipleChoice)"
    r"|.*(?<!LMHead)(?<!MT)(?<!Decoder)Model"
)


def max_length(config: Mapping[str, Any]) -> int | None:
    """Return how many tokens a config's model takes, or None if it states no limit."""
    if isinstance(config.get("text_config"), Mapping):
        config = config["text_config"]
    # T5's positions are relative. Its `n_positions` is only the length that it was trained on.
    if config.get("is_encoder_decoder") and "relative_attention_num_buckets" in config:
        return None
    limits = (config.get(key) for key in _POSITION_KEYS)
    limit = next((each for each in limits if isinstance(each, int) and each > 0), None)
    if limit and _OFFSET_TYPES.fullmatch(str(config.get("model_type"))):
        padding = config.get("pad_token_id")
        return limit - 1 - (padding if isinstance(padding, int) else 1)
    return limit


def cannot_generate(model: Model) -> str:
    return (
        f"{model.name} cannot generate. That takes a causal or sequence-to-sequence language "
        "model, such as llama_small or one named with hf:."
    )


def check_models(plan: Plan) -> list[str]:
    """Return the reasons for which the runner will skip models. Raises if it would skip all."""
    reasons = [why_unsupported(experiment) for experiment in plan.experiments()]
    if plan.is_resolved and reasons and all(reasons):
        raise SpecError(str(reasons[0]))
    return list(dict.fromkeys(filter(None, reasons)))


def why_unsupported(experiment: Experiment, config: Mapping[str, Any] | None = None) -> str | None:
    """Return why a model cannot take an experiment's mode or length, if that is known.

    A machine passes the `config` as transformers completed it. Otherwise the plan's is read.
    """
    model, recipe = experiment.model, experiment.model.recipe
    if "hub" in recipe:
        # Its config has not been read yet.
        return None
    is_language = model.library == TRANSFORMERS and "tokens" in recipe
    generates = experiment.mode == "generate"
    if generates and (not is_language or _NO_DECODING.fullmatch(recipe["builder"])):
        return cannot_generate(model)
    if not is_language:
        return None
    if config is None:
        default = {"max_position_embeddings": DEFAULT_POSITIONS.get(recipe["builder"])}
        config = json.loads(recipe["config"]) if "config" in recipe else default
    limit, length, new_tokens = max_length(config), recipe["tokens"], experiment.method.new_tokens
    if limit is None:
        return None
    takes = f"{model.name} takes at most {limit:,} tokens"
    if length > limit:
        return f"{takes}, and sequence_length is {length:,}. Lower it."
    # An encoder's prompt takes none of the decoder's positions.
    if generates and new_tokens + (0 if config.get("is_encoder_decoder") else length) > limit:
        return (
            f"{takes}, and a prompt of {length:,} leaves no room for {new_tokens:,} more. "
            "Lower sequence_length or new_tokens."
        )
    return None

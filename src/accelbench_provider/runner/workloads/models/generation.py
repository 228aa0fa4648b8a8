"""The `generate` mode: prefill, then greedy decoding through a static KV cache.

The cache has room for every token from the start, and its length is a tensor on the device. So all
decoding steps have the same shapes and constants, and a compiler sees two graphs: prefill and
decode. Each token is copied to the host before the next is begun, as a server that streams does.
"""

from __future__ import annotations

import contextlib
import inspect
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from accelbench_provider.protocol.records import TIME_PER_OUTPUT_TOKEN, TIME_TO_FIRST_TOKEN
from accelbench_provider.runner.workloads.models.errors import Unsupported
from accelbench_provider.runner.workloads.models.pytree import tensors_of

# What a model's `forward` calls its cache. That differs among releases and architectures.
_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")

Advance = Callable[..., tuple[Tensor, Tensor]]


class Timing(NamedTuple):
    """When one generation began, and when the host had its first and last token."""

    began: float
    first: float
    last: float


class Generation:
    """Generates `new_tokens` after a prompt, and keeps the times of each generation.

    Raises `Unsupported` if the model cannot use a static cache.
    """

    def __init__(
        self,
        module: Any,
        prompt: Tensor,
        new_tokens: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._module, self._prompt, self._new_tokens = module.eval(), prompt, new_tokens
        self._clock = clock
        self.timings: list[Timing] = []
        # Text for the record.
        self.details: dict[str, str] = {}
        config, (batch_size, length) = module.config, prompt.shape
        parameters = inspect.signature(module.forward).parameters
        self._has_encoder = bool(config.is_encoder_decoder)
        self._encoded: Tensor | None = None
        # The last token is never fed back. A decoder's first is its start token, not the prompt.
        self._cache = self._static_cache(new_tokens + (0 if self._has_encoder else length - 1))
        if self._has_encoder:
            from transformers import EncoderDecoderCache

            self._cache = EncoderDecoderCache(self._cache, self._static_cache(length))
            start = getattr(config, "decoder_start_token_id", None) or 0
            self._start = torch.full((batch_size, 1), start).to(prompt.device)
        argument = next((name for name in _CACHE_ARGUMENTS if name in parameters), None)
        if argument is None:
            raise Unsupported(f"{type(module).__name__} takes no KV cache, so it cannot generate.")
        self._options = {argument: self._cache, "use_cache": True}
        if "logits_to_keep" in parameters:
            self._options["logits_to_keep"] = 1
        # On an accelerator, transformers' own `generate` decodes experts with another kernel.
        self._decoding = getattr(module, "_optimize_model_for_decode", contextlib.nullcontext)
        vocabulary = config.get_text_config(decoder=True).vocab_size
        shape, generator = (new_tokens - 1, batch_size, 1), torch.Generator().manual_seed(0)
        self._fixed_tokens = torch.randint(vocabulary, shape, generator=generator)

    def _static_cache(self, length: int) -> Any:
        import transformers
        from transformers import cache_utils

        layer = cache_utils.StaticLayer(length) if hasattr(cache_utils, "StaticLayer") else None
        if not isinstance(getattr(layer, "cumulative_length", None), Tensor):
            raise Unsupported(
                f"transformers {transformers.__version__} does not keep a static cache's length on "
                "the device, which generate needs. Upgrade it."
            )
        cache = transformers.StaticCache(self._module.config, length)
        for index, layer in enumerate(cache.layers):
            # This layer counts in Python, so each token would compile. A plain one computes the
            # same, since the model's mask applies the window.
            if type(layer) is cache_utils.StaticSlidingWindowLayer:
                cache.layers[index] = cache_utils.StaticLayer(length)
                if layer.max_cache_len < length:
                    self.details["kv_cache"] = "keeps the tokens that leave the sliding window"
        return cache

    def advance(self, tokens: Tensor, is_prefill: bool = True) -> tuple[Tensor, Tensor]:
        """Read a prompt into an empty cache, or one more token. Returns the next, and its logits.

        This is what a compiler wraps.
        """
        if is_prefill:
            self._cache.reset()
        inputs: dict[str, Any] = {"input_ids": tokens}
        if self._has_encoder:
            if is_prefill:
                encoded = self._module.get_encoder()(input_ids=tokens)[0]
                if self._encoded is None:
                    self._encoded = torch.zeros_like(encoded)
                    torch._dynamo.mark_static_address(self._encoded)
                self._encoded.copy_(encoded)
                tokens = self._start
            inputs = {"decoder_input_ids": tokens, "encoder_outputs": (self._encoded,)}
        logits = self._module(**inputs, **self._options).logits[:, -1]
        return logits.argmax(-1, keepdim=True), logits

    def step(self, advance: Advance, synchronise: Callable[[], None]) -> Callable[[], Any]:
        """Return a function that does one whole generation through `advance`, as compiled.

        Its first call is the one that is compared with eager. Random weights leave near ties among
        the logits, and one token chosen otherwise would change all that follow. So that call feeds
        fixed tokens in place of the chosen ones, through the same graphs.
        """
        is_first = True

        @torch.no_grad()
        def generate() -> Any:
            nonlocal is_first
            if is_first:
                is_first = False
                self._allocate(synchronise)
                return self._with_fixed_tokens(advance, synchronise)
            began = self._clock()
            token, logits = self._next(advance, synchronise)
            first = self._clock()
            with self._decoding():
                for _ in range(self._new_tokens - 1):
                    token, logits = self._next(advance, synchronise, token)
                self.timings.append(Timing(began, first, self._clock()))
            return {"logits": logits, "token": token}

        return generate

    def metrics(self, window: tuple[float, float] | None) -> dict[str, float]:
        """Return the median times of the generations within the window, or of all."""
        timed = [t for t in self.timings if not window or window[0] <= t.began <= window[1]]
        decoding = statistics.median(t.last - t.first for t in timed)
        return {
            TIME_TO_FIRST_TOKEN: statistics.median(t.first - t.began for t in timed),
            TIME_PER_OUTPUT_TOKEN: decoding / (self._new_tokens - 1),
        }

    def _allocate(self, synchronise: Callable[[], None]) -> None:
        """Have the model shape the cache. CUDA graphs need it to be made outside a compiler."""
        self.advance(self._prompt)
        tensors = tensors_of(self._cache)
        if not any(tensor.dim() for tensor in tensors):
            raise Unsupported(f"{type(self._module).__name__} does not use a static KV cache.")
        # With nothing left that depends on that pass, XLA does not compile it.
        for tensor in tensors_of([tensors, self._encoded]):
            tensor.zero_()
        synchronise()

    def _next(
        self, advance: Advance, synchronise: Callable[[], None], token: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the next token on the host, and its logits. With no token, start at the prompt."""
        if token is None:
            chosen, logits = advance(self._prompt)
        else:
            chosen, logits = advance(token.to(self._prompt.device), False)
        synchronise()
        return chosen.cpu(), logits

    def _with_fixed_tokens(self, advance: Advance, synchronise: Callable[[], None]) -> Any:
        def results(chosen: Tensor, logits: Tensor) -> dict[str, Tensor]:
            # A CUDA graph writes over its outputs when it next runs.
            logits = logits.to("cpu", copy=True)
            # The chosen token's logit is the same whichever way a near tie falls.
            return {"chosen_logit": logits.gather(-1, chosen), "logits": logits}

        prefill = results(*self._next(advance, synchronise))
        with self._decoding():
            chosen, logits = self._next(advance, synchronise, self._fixed_tokens[0].clone())
            first = results(chosen, logits)
            for token in self._fixed_tokens[1:]:
                chosen, logits = self._next(advance, synchronise, token.clone())
        # The last token reads all that the others wrote. Its logits also show the device that ran.
        last = results(chosen, logits) | {"logits": logits}
        # The comparison starts from the end, so it names the earliest stage that is wrong.
        return {"last_decode": last, "first_decode": first, "prefill": prefill}

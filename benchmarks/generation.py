"""Time per token against transformers' own `generate`, paired and interleaved in one process.

Both use the same module, prompt and kind of cache. A streamer notes when each of transformers'
tokens arrives, so that both times follow the same formula.
"""

from __future__ import annotations

import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timezone
from typing import Any

from accelbench_provider import Local, Models
from accelbench_provider.spec.planning import Run, make_plan
from benchmarks.figure import Figure

PAIRS = 12
PROMPT = 64
NEW_TOKENS = 16
# Each is a model and a batch size.
CASES = (("llama_small", 1), ("llama_small", 4), ("gpt2", 1), ("t5_small", 1))


def measure() -> Iterator[Figure]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for model, batch_size in CASES:
            difference = pool.submit(_compare, model, batch_size).result()
            yield Figure(
                f"time per token of {model} at a batch of {batch_size}",
                f"{difference:+.1%} from transformers' generate",
                "within 10%",
                abs(difference) <= 0.1,
            )


class _Arrivals:
    """A streamer. transformers first gives it the prompt, and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, tokens: Any) -> None:
        self.times.append(time.monotonic())

    def end(self) -> None:
        """Do nothing, as there is nothing to flush."""


def _compare(name: str, batch_size: int) -> float:
    import torch

    from accelbench_provider.protocol.records import TIME_PER_OUTPUT_TOKEN
    from accelbench_provider.runner.workloads.models.experiment import open_for, prepare
    from accelbench_provider.runner.workloads.models.process_group import SingleProcess

    workload = Models(
        name,
        modes="generate",
        backends="eager",
        batch_size=batch_size,
        sequence_length=PROMPT,
        new_tokens=NEW_TOKENS,
    )
    run = Run("generation", "bench", datetime.now(timezone.utc), name)
    (experiment,) = make_plan(run, [workload], Local(), smoke=False).experiments()
    model, step = prepare(*open_for("cpu", experiment), SingleProcess())
    module: Any = model.module
    module.generation_config.update(eos_token_id=None, pad_token_id=0, decoder_start_token_id=0)

    def ours() -> float:
        began = time.monotonic()
        step()
        assert model.generation
        return model.generation.metrics((began, time.monotonic()))[TIME_PER_OUTPUT_TOKEN]

    def theirs() -> float:
        arrivals = _Arrivals()
        module.generate(
            model.args[0],
            attention_mask=torch.ones_like(model.args[0]),
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            use_cache=True,
            cache_implementation="static",
            streamer=arrivals,
        )
        _, first, *others = arrivals.times
        assert len(others) == NEW_TOKENS - 1
        return (others[-1] - first) / len(others)

    step()
    theirs()
    ratios = []
    for pair in range(PAIRS):
        # Each goes first half of the time.
        times = {way: way() for way in ((ours, theirs) if pair % 2 else (theirs, ours))}
        ratios.append(times[ours] / times[theirs])
    return statistics.median(ratios) - 1

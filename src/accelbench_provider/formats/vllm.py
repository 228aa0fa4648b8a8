"""Reads what `vllm bench serve --save-result` writes: an object for each run.

Its TPOT is our `time_per_output_token`. Its ITL, the gap between two chunks, is not read.
"""

from __future__ import annotations

import math
import re
from typing import Any

from accelbench_provider.formats.documents import required_member
from accelbench_provider.formats.measurement import RawColumns
from accelbench_provider.formats.serving import (
    STATISTICS,
    LoadTest,
    columns_of,
    request_count,
    whole_number,
)
from accelbench_provider.formats.variants import settings_in

_LATENCIES = {
    "time_to_first_token": "ttft",
    "time_per_output_token": "tpot",
    "request_latency": "e2el",
}
_LOAD = (
    *("backend", "num_prompts", "request_rate", "max_concurrency"),
    *("ramp_up_strategy", "ramp_up_start_rps", "ramp_up_end_rps"),
)
# Any other key with text is from `--metadata`.
_OWN_TEXTS = {"date", "endpoint_type", "label", "model_id", "tokenizer_id", *_LOAD}
_LENGTHS = {
    "input": re.compile(r"input.?len|^isl$", re.IGNORECASE),
    "output": re.compile(r"output.?len|^osl$", re.IGNORECASE),
}


def read(items: list[dict[str, Any]]) -> RawColumns:
    return columns_of([_load_test(item, index) for index, item in enumerate(items)])


def _load_test(item: dict[str, Any], index: int) -> LoadTest:
    place = (index,)
    completed = request_count(item, "completed", place)
    if "failed" in item:
        failed = request_count(item, "failed", place)
    else:
        failed = max(request_count(item, "num_prompts", place) - completed, 0)
    metadata = {k: v for k, v in item.items() if isinstance(v, str) and k not in _OWN_TEXTS}
    settings = settings_in(metadata) | {key: item.get(key) for key in _LOAD}
    if item.get("burstiness") != 1:
        settings["burstiness"] = item.get("burstiness")
    for side, key in _LENGTHS.items():
        if completed and not any(map(key.search, settings)):
            settings[f"{side}_tokens"] = _mean_length(item.get(f"total_{side}_tokens"), completed)
    date = item.get("date")
    return LoadTest(
        tool="vllm",
        model=required_member(item, "model_id", str, place),
        settings=settings,
        time=re.sub(r"^(\d{8})-(\d{6})$", r"\1\2", date) if isinstance(date, str) else date,
        completed=completed,
        failed=failed,
        latencies={
            metric + suffix: (item.get(f"{statistic}_{theirs}_ms"), "ms")
            for metric, theirs in _LATENCIES.items()
            for suffix, statistic in STATISTICS.items()
        },
        rates={
            "tokens_per_second": (item.get("output_throughput"), "tokens/s"),
            "requests_per_second": (item.get("request_throughput"), "requests/s"),
            # Older releases end this key with a colon.
            "goodput": (item.get("request_goodput", item.get("request_goodput:")), "requests/s"),
        },
        details=metadata | {"label": item.get("label")},
        place=place,
    )


def _mean_length(total: Any, requests: int) -> str | None:
    """Round a mean length to three binary digits, so that 1,021 and 1,024 are one series.

    The file has only the tokens that were counted, and not the lengths that were asked for.
    """
    if (whole_number(total) or 0) < requests:
        return None
    step = 2 ** max(math.floor(math.log2(total / requests)) - 2, 0)
    return f"~{round(total / requests / step) * step}"

"""Reads the CSVs of PyTorch's `benchmarks/dynamo`, of performance or of accuracy.

The name is `SUITE/MODEL/MODE/BACKEND`. All but the model are only in the file's name, as in
`inductor_with_cudagraphs_huggingface_amp_training_cuda_h100_performance.csv`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.formats.delimited import read_delimited
from accelbench_provider.formats.labels import mode_of
from accelbench_provider.formats.measurement import RawColumns
from accelbench_provider.formats.numbers import read_numbers
from accelbench_provider.formats.statuses import failure
from accelbench_provider.formats.text import refusal
from accelbench_provider.protocol.records import STEP_TIME

Row = dict[str, Any]

_HEADERS = ({"dev", "name", "batch_size"}, {"name", "accuracy", "graph_breaks"})
# For each column of a performance file: the metric, its unit and direction, and a factor.
_METRICS = {
    "abs_latency": (STEP_TIME, "ms", "lower", 1),
    "speedup": ("speedup", "ratio", "higher", 1),
    "compilation_latency": ("compile_time", "s", "lower", 1),
    "dynamo_peak_mem": ("peak_memory", "bytes", "lower", 10**9),
    "compression_ratio": ("compression_ratio", "ratio", "higher", 1),
}
_WORDS = {
    "suite": "torchbench|huggingface|timm_models|timm",
    "dtype": "amp_[bf]+p?16|amp|bfloat16|float16|float32|quant",
    "mode": "training|inference",
}
_BACKENDS = (
    "aot_inductor|inductor|aot_eager|dynamo_eager|eager|openxla|xla|aot_precompile|"
    "export_nativert|export|torchscript"
)
# Words of a file's name that say what it holds, and not what was measured.
_PREFIX = re.compile(r"^((expected|ci|perf|speedup|accuracy)(_|$))+")
_OPTIONS = re.compile(
    "(?:no_|with_)?cudagraphs|dynamic|freezing|max_autotune|cpp_wrapper|prefill|decode"
)
_HARDWARE = re.compile(r"_(?:cuda|cpu|rocm|xpu)_(\w+?)_(?:performance|accuracy)")


def read(text: str, source: str) -> tuple[RawColumns, list[int]] | None:
    """Return the columns and the line number of each row, or None if it is another CSV."""
    table = read_delimited(text, source, lambda c: any(h <= {*map(_key, c)} for h in _HEADERS))
    if table is None:
        return None
    cells: dict[str, list[Any]] = dict(zip(map(_key, table.header), table.columns, strict=True))
    if not cells.keys() & {"speedup", "accuracy"}:
        message = "this CSV of dynamo's has neither speedup nor accuracy. Give the one that has."
        raise refusal(source, table.header_line, message)
    try:
        for key in cells.keys() & {*_METRICS, "graph_breaks", "accuracy"}:
            cells[key] = read_numbers(cells[key], table.delimiter)[0]
    except SpecError as error:
        raise refusal(source, table.lines[int(error.path[0])], str(error)) from None
    labels = _labels_in(PurePath(source).stem)
    rows, lines = [], []
    for line, *values in zip(table.lines, *cells.values(), strict=True):
        entry = dict(zip(cells, values, strict=True))
        shared = _identity(entry, labels)
        for row in _accuracy(entry) if "accuracy" in entry else _performance(entry):
            rows.append(shared | row)
            lines.append(line)
    return RawColumns.of_rows(rows, [(row,) for row in range(len(rows))]), lines


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", heading.lower())


def _labels_in(stem: str) -> dict[str, str | None]:
    """Read the settings in a file's name. Other words, such as a date at its end, are ignored."""
    stem = _PREFIX.sub("", _key(stem))
    found = {key: _find(words, stem) for key, words in _WORDS.items()}
    labels = {key: match and match[0] for key, match in found.items()}
    # The backend and its options come before the other settings.
    starts = [match.start() for match in found.values() if match]
    head = stem[: min(starts, default=len(stem))].strip("_")
    options: list[str] = []
    if backend := _find(_BACKENDS, head):
        options = f"{head[: backend.start()]}_{head[backend.end() :]}".split("_") if starts else []
        labels["backend"] = backend[0]
    elif all(found.values()):
        labels["backend"] = head
    options += _OPTIONS.findall(stem[len(head) :] if starts else stem)
    labels["variant"] = "_".join(word for word in options if word and not word.isdigit())
    labels["device_name"] = (hardware := _HARDWARE.search(stem)) and hardware[1]
    return labels


def _find(words: str, stem: str) -> re.Match[str] | None:
    return re.search(rf"(?<![^_])(?:{words})(?![^_])", stem)


def _identity(entry: Row, labels: dict[str, str | None]) -> Row:
    mode = mode_of(labels["mode"])
    parts = (labels["suite"], entry["name"], mode, labels.get("backend"))
    return {key: text for key, text in labels.items() if key != "suite"} | {
        "name": "/".join(filter(None, parts)) if entry["name"] else None,
        "model": entry["name"],
        "mode": mode,
        "variant": "_".join(filter(None, (labels["variant"], entry.get("tag")))),
        "device": entry.get("dev"),
        "batch_size": entry.get("batch_size"),
        "value": None,
    }


def _performance(entry: Row) -> Iterator[Row]:
    # A model that failed has a row of zeros.
    if isinstance(speedup := entry["speedup"], str) or not speedup > 0:
        cause = speedup if isinstance(speedup, str) else "it failed: dynamo gives no speed-up"
        yield {"metric": STEP_TIME, "unit": "s"} | failure(cause)
        return
    for key, (metric, unit, better, factor) in _METRICS.items():
        if metric == "peak_memory" and entry.get("dev") == "cpu":
            # There dynamo reads the memory once, and takes a percentage of it for a fraction.
            continue
        value = entry.get(key, "")
        # Zeros fill the columns that a run lacks, and compiling is a difference of two times.
        if value != "" and (isinstance(value, str) or not value <= 0):
            value = value if isinstance(value, str) else value * factor
            yield {"metric": metric, "unit": unit, "better": better, "value": value}
    yield from _graph_breaks(entry)


def _accuracy(entry: Row) -> Iterator[Row]:
    """Read the check. Here `compilation_latency` is the whole run's time, so it is left out."""
    result = entry["accuracy"]
    yield {"metric": "accuracy", "value": result if isinstance(result, str) else "failed to run"}
    if result == "pass":
        yield from _graph_breaks(entry)


def _graph_breaks(entry: Row) -> Iterator[Row]:
    if (count := entry.get("graph_breaks", "")) != "":
        yield {"metric": "graph_breaks", "unit": "count", "better": "lower", "value": count}

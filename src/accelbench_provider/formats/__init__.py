"""Parses other tools' result files. docs/reference/formats.md lists the formats.

Each format's reader returns `RawColumns`, and `normalize` gives them the same meaning whatever the
format. Both work a column at a time, because an object for each row would cost more than the
parsing.
"""

from __future__ import annotations

import dataclasses
import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from accelbench_provider.errors import SpecError
from accelbench_provider.formats import (
    dynamo,
    flat,
    guidellm,
    metric_lines,
    pytest_benchmark,
    pytorch_v3,
    spreadsheet,
    tensorboard,
    torchbench,
    vllm,
    xla,
)
from accelbench_provider.formats.documents import Documents, is_json
from accelbench_provider.formats.measurement import Measurement, RawColumns, ResultFile, TimeReader
from accelbench_provider.formats.normalize import normalize
from accelbench_provider.formats.text import (
    MAX_BYTES,
    check_count,
    check_size,
    refusal,
    result_file_text,
)
from accelbench_provider.protocol.programs import ALL_TAGS, TagChoice

__all__ = [
    "MAX_BYTES",
    "Measurement",
    "ResultFile",
    "read_event_files",
    "read_events",
    "read_file",
    "read_results",
]

# A format's name, the keys that mark its first object, and its reader. The first match wins.
_JSON_FORMATS = (
    ("guidellm", {"benchmarks"}, guidellm.read),
    ("vllm", {"model_id", "completed", "request_throughput"}, vllm.read),
    ("pytest-benchmark", {"benchmarks"}, pytest_benchmark.read),
    ("pytorch-v3", {"benchmark", "model", "metric"}, pytorch_v3.read),
    ("pytorch-xla", {"experiment", "metrics"}, xla.read),
    ("pytorch-xla", {"experiment", "model"}, xla.read),
    ("torchbench", {"environ", "metrics"}, torchbench.read),
    ("torchbench", {"name", "metrics"}, torchbench.read),
    ("metric-lines", {"metrics"}, metric_lines.read),
    ("name-unit-value", {"name", "value"}, flat.read),
    # The first entry may be a failure, which has no values.
    ("metric-lines", {"dimensions"}, metric_lines.read),
    ("name-unit-value", {"name", "status"}, flat.read),
    ("name-unit-value", {"name", "error"}, flat.read),
)


def read_results(data: bytes, source: str) -> list[Measurement]:
    """Read a result file as the runner does: by row, and without its dates. See `read_file`."""
    return read_file(data, source, None).measurements()


def read_file(
    data: bytes, source: str, read_times: TimeReader | None, tags: TagChoice = ALL_TAGS
) -> ResultFile:
    """Read a result file of any known format. The result is in the file's order, and never empty.

    `source` is the file's name or path: errors start with it, and it has TorchBench's time and
    dynamo's settings. `tags` chooses what is read of a TensorBoard event file.
    Dates need a library that the runner lacks, so the result has times only with `read_times`.
    Raises `SpecError`, with the line, if any part of the file cannot be read.
    """
    if tensorboard.is_event_file(data):
        check_size(len(data), source)
        return read_event_files([(source, data)], source, read_times, tags)[source]
    text = result_file_text(data, source)
    with _gc_paused():
        if is_json(text):
            return _read_json(text, source, read_times)
        return _read_csv(text, source, read_times)


def read_event_files(
    files: Iterable[tuple[str, bytes]], label: str, read_times: TimeReader | None, tags: TagChoice
) -> dict[str, ResultFile]:
    """Read the runs that have a chosen tag, as `tensorboard.runs_in` lists them. Never empty.

    `label` names all the files in an error.
    """
    runs = tensorboard.runs_in(files)
    tensorboard.check_matched(tags, (tag for log in runs.values() for tag in log.scalars), label)
    return {
        source: read_events(raw, source, read_times)
        for source, log in runs.items()
        if (raw := log.columns(tensorboard.name_of(source, log.scalars), tags)).columns
    }


def read_events(raw: RawColumns, source: str, read_times: TimeReader | None) -> ResultFile:
    """Normalize the rows of a `tensorboard.EventLog`, which may come from several files."""
    try:
        return _normalized("tensorboard", raw, source, read_times)
    except SpecError as error:
        raise SpecError(f"{source}: {error}") from None


def _read_csv(text: str, source: str, read_times: TimeReader | None) -> ResultFile:
    check_count(text.count("\n") - 1, source)
    for kind, read in (("csv", spreadsheet.read), ("dynamo", dynamo.read)):
        if found := read(text, source):
            raw, lines = found
            try:
                return _normalized(kind, raw, source, read_times)
            except SpecError as error:
                if not error.path:
                    raise
                raise refusal(source, lines[int(error.path[0])], str(error)) from None
    raise refusal(
        source,
        1,
        "this is neither JSON nor a CSV whose header has the columns name and value. "
        "Start a CSV with a line such as time,name,value.",
    )


def _read_json(text: str, source: str, read_times: TimeReader | None) -> ResultFile:
    documents = Documents(text, source)
    if not documents.items:
        raise SpecError(f"{source} holds no results. Check the run that wrote it.")
    try:
        first = documents.items[0]
        for kind, keys, read in _JSON_FORMATS:
            if keys <= first.keys() and (kind != "guidellm" or guidellm.is_report(first)):
                file = _normalized(kind, read(documents.items), source, read_times)
                break
        else:
            known = ", ".join(dict.fromkeys(kind for kind, _, _ in _JSON_FORMATS))
            remedy = 'The simplest is [{"name": "load", "unit": "ms", "value": 4.2}].'
            raise SpecError(f"this JSON is in none of the known formats: {known}. {remedy}", (0,))
    except SpecError as error:
        if not error.path:
            raise
        raise refusal(source, documents.line(error.path), str(error)) from None
    if kind == "torchbench" and read_times and (time := torchbench.time_in(source, read_times)):
        return dataclasses.replace(file, time_in_name=time)
    return file


def _normalized(
    kind: str, raw: RawColumns, source: str, read_times: TimeReader | None
) -> ResultFile:
    if not raw.columns.get("name"):
        raise SpecError(f"{source} holds no results. Check the run that wrote it.")
    check_count(len(raw.columns["name"]), source)
    try:
        return ResultFile(kind, normalize(raw, read_times), ignored=raw.ignored)
    except SpecError as error:
        raise SpecError(str(error), raw.place(int(error.path[0]))) from None


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause garbage collection: parsed files hold no cycles, and scanning them is slow."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()

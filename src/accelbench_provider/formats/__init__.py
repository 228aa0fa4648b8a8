"""Other tools' result files. docs/importing.md says what each format's fields become.

A reader turns one format into a `RawColumns`, and `settling` makes every draft's values mean the same.
Both work a column at a time, since an object for each row would cost more than parsing the file.
"""

from __future__ import annotations

import dataclasses
import gc
from collections.abc import Iterator
from contextlib import contextmanager

from accelbench_provider.errors import SpecError
from accelbench_provider.formats import (
    flat,
    metric_lines,
    pytest_benchmark,
    pytorch_v3,
    spreadsheet,
    torchbench,
    xla,
)
from accelbench_provider.formats.documents import Documents, is_json
from accelbench_provider.formats.measurement import Measurement, RawColumns, ResultFile
from accelbench_provider.formats.normalize import normalize
from accelbench_provider.formats.text import MAX_BYTES, check_count, decode, refusal

__all__ = ["MAX_BYTES", "Measurement", "ResultFile", "read_file", "read_results"]

# A format's name, the keys that mark its first object, and its reader. The first match wins.
_JSON_FORMATS = (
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
    """What a result file of any known format holds, in its order. Never empty.

    `source` is the file's name or path: errors start with it, and TorchBench's time is in it.
    A file that cannot be read whole raises `SpecError`, with its line.
    """
    return read_file(data, source).measurements()


def read_file(data: bytes, source: str) -> ResultFile:
    """As `read_results`, but by column, which is many times quicker for a large file."""
    text = decode(data, source)
    with _collector_paused():
        if is_json(text):
            return _read_json(text, source)
        check_count(text.count("\n") - 1, source)
        draft, lines = spreadsheet.read(text, source)
        try:
            return _settled("csv", draft, source)
        except SpecError as error:
            if not error.path:
                raise
            raise refusal(source, lines[int(error.path[0])], str(error)) from None


def _read_json(text: str, source: str) -> ResultFile:
    documents = Documents(text, source)
    if not documents.items:
        raise SpecError(f"{source} holds no results. Check the run that wrote it.")
    try:
        for kind, keys, read in _JSON_FORMATS:
            if keys <= documents.items[0].keys():
                file = _settled(kind, read(documents.items), source)
                break
        else:
            known = ", ".join(dict.fromkeys(kind for kind, _, _ in _JSON_FORMATS))
            remedy = 'The simplest is [{"name": "load", "unit": "ms", "value": 4.2}].'
            raise SpecError(f"this JSON is in none of the known formats: {known}. {remedy}", (0,))
    except SpecError as error:
        if not error.path:
            raise
        raise refusal(source, documents.line(error.path), str(error)) from None
    if kind == "torchbench" and (time := torchbench.time_in(source)):
        return dataclasses.replace(file, time_in_name=time)
    return file


def _settled(kind: str, draft: RawColumns, source: str) -> ResultFile:
    if not draft.columns.get("name"):
        raise SpecError(f"{source} holds no results. Check the run that wrote it.")
    check_count(len(draft.columns["name"]), source)
    try:
        return ResultFile(kind, normalize(draft), ignored=draft.ignored)
    except SpecError as error:
        raise SpecError(str(error), draft.place(int(error.path[0]))) from None


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsed files hold no cycles, and searching millions of new objects for some is slow."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()

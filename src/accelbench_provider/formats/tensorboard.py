"""Reads TensorBoard's event files, and reduces each chosen scalar tag to one value.

A tag is a metric, and short texts become details. TensorBoard itself parses the files.
"""

from __future__ import annotations

import math
import re
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, cast, get_args

from accelbench_provider.errors import SpecError
from accelbench_provider.formats.measurement import RawColumns
from accelbench_provider.protocol.names import quoted
from accelbench_provider.protocol.programs import ALL_TAGS, TagChoice, TagSummary

NAME = "tensorboard"
# A longer text, such as a whole configuration, is left out.
MAX_TEXT_CHARACTERS = 200
MAX_TEXTS = 20
MAX_SAMPLES = 10_000

# Keras writes one tag to a folder for each of these.
_SPLIT = re.compile(r"(.*_)?(train|training|val|valid|validation|eval|test)", re.IGNORECASE)


def is_event_file(data: bytes) -> bool:
    """Whether the data starts with a short record that gives the version of the format."""
    return data[2:8] == bytes(6) and b"brain.Event:" in data[12:64]


def has_event_name(path: PurePath) -> bool:
    return ".tfevents." in path.name


def name_of(source: str, tags: Collection[str]) -> str:
    """Name a run's benchmark. Its folder counts only if it is a part of a run, as `train` is."""
    folder = PurePath(source).parent.name
    # `add_scalars(TAG, {KEY: value})` writes TAG alone to the folder TAG_KEY.
    is_key = len(tags) == 1 and all(folder.startswith(f"{t.replace('/', '_')}_") for t in tags)
    return f"{NAME}/{folder}" if is_key or _SPLIT.fullmatch(folder) else NAME


def parse_tags(tags: Iterable[str], excluded: Iterable[str] = ()) -> TagChoice:
    """Read values such as `loss` and `throughput.*=median`. Raises `SpecError` for a bad one."""
    summaries: list[tuple[str, TagSummary]] = []
    for text in tags:
        pattern, equals, summary = text.rpartition("=")
        if not (equals and summary.isalpha()):
            pattern, summary = text, "last"
        if summary not in get_args(TagSummary):
            raise SpecError(f"{quoted(summary)} cannot reduce a tag. Use last, mean or median.")
        summaries.append((tag_pattern(pattern), cast(TagSummary, summary)))
    return TagChoice(tuple(summaries), tuple(map(tag_pattern, excluded)))


def tag_pattern(pattern: str) -> str:
    """Return the pattern. Raises `SpecError` if it is not a regular expression."""
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        message = f"{quoted(pattern)} is not a regular expression: {error}."
        raise SpecError(f"{message} Put a backslash before a bracket or a star.") from None
    return pattern


def check_matched(choice: TagChoice, tags: Iterable[str], source: str) -> None:
    """Raise `SpecError` unless each pattern matches a tag, and some tag is chosen."""
    if not (known := sorted(set(tags))):
        raise SpecError(f"{source} holds no scalars. Check that the writer was closed.")
    listed = ", ".join(map(quoted, known[:10])) + (" and more" if len(known) > 10 else "")
    for pattern, _ in choice.summaries:
        if not any(_matches(pattern, tag) for tag in known):
            raise SpecError(f"no tag in {source} matches {quoted(pattern)}. Choose from {listed}.")
    if not any(_summary_of(choice, tag) for tag in known):
        raise SpecError(f"every tag in {source} is excluded. Choose from {listed}.")


@dataclass
class EventLog:
    """The events of one run, which has a further file each time that its writer is opened."""

    # The step and the value of each point, by tag.
    scalars: dict[str, list[tuple[int, float]]] = field(default_factory=lambda: defaultdict(list))
    texts: dict[str, str] = field(default_factory=dict)
    began: float = math.inf
    ended: float = 0.0
    # Only a tag's first value need name its plugin.
    _plugins: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_file(cls, data: bytes, source: str) -> EventLog:
        """Read one file. Raises `SpecError` if it is damaged or TensorBoard is missing."""
        log = cls()
        try:
            for event in _events(data, source):
                if event.HasField("file_version"):
                    log.began = min(log.began, event.wall_time)
                log.ended = max(log.ended, event.wall_time)
                for value in event.summary.value:
                    log._add_value(value, event.step, source)
        except ImportError as error:
            raise SpecError(
                f"{source} is a TensorBoard event file, and its reader cannot be imported "
                f"({error}). Run `pip install tensorboard`; for a command, in `setup` or the image."
            ) from None
        return log

    def add(self, data: bytes, source: str) -> None:
        """Add the run's next file. Raises `SpecError` as `of_file` does."""
        self.extend(self.of_file(data, source))

    def extend(self, later: EventLog) -> None:
        """Add a later file's events. A restart replaces the steps that it does again.

        Files that were written at the same time, as by several ranks, replace nothing.
        """
        for tag, points in later.scalars.items():
            first = min(points)[0] if later.began >= self.ended else math.inf
            self.scalars[tag] = [point for point in self.scalars[tag] if point[0] < first] + points
        self.texts = dict(list((self.texts | later.texts).items())[:MAX_TEXTS])
        self.began, self.ended = min(self.began, later.began), max(self.ended, later.ended)

    def is_resumed_by(self, later: EventLog) -> bool:
        """Whether a later file goes on with this run, and does not measure it again."""
        shared = self.scalars.keys() & later.scalars.keys()
        goes_on = any(min(later.scalars[tag])[0] > min(self.scalars[tag])[0] for tag in shared)
        return not shared or (goes_on and later.began >= self.ended)

    def _add_value(self, value: Any, step: int, source: str) -> None:
        from tensorboard.util.tensor_util import make_ndarray

        plugin = self._plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
        if value.HasField("simple_value"):
            self.scalars[value.tag].append((step, value.simple_value))
        elif plugin == "scalars":
            try:
                self.scalars[value.tag].append((step, float(make_ndarray(value.tensor).item())))
            except (TypeError, ValueError, KeyError):
                message = f"{source}: {quoted(value.tag)} is not one number at step {step}."
                raise SpecError(f"{message} Check what wrote it.") from None
        elif plugin == "text" and len(value.tensor.string_val) == 1:
            text = value.tensor.string_val[0].decode(errors="replace")
            if len(text) <= MAX_TEXT_CHARACTERS and len(self.texts) < MAX_TEXTS:
                self.texts[value.tag.removesuffix("/text_summary")] = text

    def columns(self, name: str, choice: TagChoice = ALL_TAGS) -> RawColumns:
        """Return a row for each chosen tag."""
        shared = {"name": name, "time": self.ended or None, "details": self.texts, "status": "ok"}
        rows = [
            shared | {"metric": tag} | _reduced(points, summary)
            for tag, points in self.scalars.items()
            if (summary := _summary_of(choice, tag))
        ]
        return RawColumns.of_rows(rows, [(row,) for row in range(len(rows))])


def runs_in(files: Iterable[tuple[str, bytes]]) -> dict[str, EventLog]:
    """Join each file to the run of its folder that it resumes. Returns runs by their first file.

    Give the names and contents of the files in the order of their names, which is that of time.
    """
    runs: dict[str, EventLog] = {}
    newest: dict[PurePath, EventLog] = {}
    for source, data in files:
        log, folder = EventLog.of_file(data, source), PurePath(source).parent
        if folder in newest and newest[folder].is_resumed_by(log):
            newest[folder].extend(log)
        else:
            runs[source] = newest[folder] = log
    return runs


def _events(data: bytes, source: str) -> Iterator[Any]:
    # TensorBoard's loaders stop without a word at a damaged record, and import TensorFlow if they
    # can. The reader beneath them does neither.
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        reader = pywrap_tensorflow.PyRecordReader_New(file.name)
        try:
            while True:
                reader.GetNext()
                yield Event.FromString(reader.record())
        except errors.OutOfRangeError:
            return
        except (errors.DataLossError, DecodeError):
            message = f"{source} is damaged or cut off. Copy it again once its writer is closed."
            raise SpecError(message) from None


def _matches(pattern: str, tag: str) -> bool:
    # A tag such as `mfu(%)` does not match itself as an expression.
    return pattern == tag or re.match(pattern, tag) is not None


def _summary_of(choice: TagChoice, tag: str) -> TagSummary | None:
    """Return how a tag is reduced, or None if it is not chosen. The last match counts."""
    if any(_matches(pattern, tag) for pattern in choice.excluded):
        return None
    found = (summary for pattern, summary in reversed(choice.summaries) if _matches(pattern, tag))
    return next(found, None if choice.summaries else "last")


def _reduced(points: list[tuple[int, float]], summary: TagSummary) -> dict[str, Any]:
    if summary == "last":
        # Of two values for one step, the later is from a resumed run.
        return {"value": max(reversed(points), key=lambda point: point[0])[1]}
    values = [value for _, value in points]
    row: dict[str, Any] = {"variant": f"summary={summary}"}
    if not all(map(math.isfinite, values)):
        return row | {"value": next(value for value in values if not math.isfinite(value))}
    value = statistics.median(values) if summary == "median" else sum(values) / len(values)
    return row | {"value": value, "samples": values if 1 < len(values) <= MAX_SAMPLES else None}

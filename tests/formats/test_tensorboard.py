"""TensorBoard's event files, as its own writer frames them."""

import io
import math
import statistics
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto
from typer.testing import CliRunner

from accelbench_provider import SpecError
from accelbench_provider.cli.app import app
from accelbench_provider.formats import read_file
from accelbench_provider.formats.tensorboard import parse_tags
from accelbench_provider.results.compare.sides import read_side
from accelbench_provider.results.importing.dates import read_times
from accelbench_provider.runner.workloads.programs.files import WatchedFiles, measurements_in
from accelbench_provider.stores import open_store

FILE = "events.out.tfevents.1.host"


def events(*points, as_tensors=False, began=0):
    """Write (tag, step, value). As TensorFlow 1 does, name a tag's plugin only once."""
    stream, seen = io.BytesIO(), set()
    writer = RecordWriter(stream)
    writer.write(Event(wall_time=1.8e9 + began, file_version="brain.Event:2").SerializeToString())
    for tag, step, number in points:
        event = Event(wall_time=1.8e9 + began + step, step=step)
        value = event.summary.value.add(tag=tag)
        if as_tensors or isinstance(number, str):
            value.tensor.CopyFrom(make_tensor_proto(number))
            if tag not in seen:
                plugin = "text" if isinstance(number, str) else "scalars"
                value.metadata.plugin_data.plugin_name = plugin
        else:
            value.simple_value = number
        seen.add(tag)
        writer.write(event.SerializeToString())
    return stream.getvalue()


def read(data, *tags, excluded=()):
    file = read_file(data, FILE, read_times, parse_tags(tags, excluded))
    return {m.metric: m for m in file.measurements()}


LOG = events(
    *(("loss", step, value) for step, value in enumerate([4.0, 2.0, -1.0])),
    *(("mfu(%)", step, value) for step, value in enumerate([1.0, 40.0, 41.0])),
    ("loss_scale", 0, 8.0),
    ("time/step(ms)", 2, 250.0),
    ("optimizer/text_summary", 0, "adamw"),
)


def test_by_default_each_tag_gives_its_last_value():
    found = read(LOG)
    values = {"loss": -1, "mfu(%)": 41, "loss_scale": 8, "time/step(ms)": 0.25}
    assert {tag: m.value for tag, m in found.items()} == values
    assert (found["loss"].better, found["mfu(%)"].better) == ("lower", "higher")
    assert found["loss"].details == {"optimizer": "adamw"}
    assert found["loss"].time == "2027-01-15T08:00:02.000+00:00"


def test_patterns_choose_tags_and_the_summary_is_part_of_the_series():
    found = read(LOG, "loss", "mfu(%)=median", excluded=[".*scale"])
    assert {tag: (m.value, m.variant) for tag, m in found.items()} == {
        "loss": (-1, None),
        "mfu(%)": (40, "summary=median"),
    }


@pytest.mark.parametrize(
    ("data", "tags", "message"),
    [
        (LOG, ["los$"], "no tag in .* matches 'los\\$'. Choose from 'loss', "),
        (LOG, ["loss=max"], "Use last, mean or median"),
        (LOG, ["mfu(%"], "is not a regular expression"),
        (LOG[:-3], [], "damaged or cut off"),
        (events(), [], "holds no scalars"),
        (events(("a", 0, [1.0, 2.0]), as_tensors=True), [], "'a' is not one number at step 0"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_refused(data, tags, message):
    with pytest.raises(SpecError, match=message):
        read(data, *tags)


@pytest.mark.parametrize("summary", ["last", "mean", "median"])
def test_a_loss_that_became_nan_is_a_failure(summary):
    data = events(("loss", 0, 1.0), ("loss", 1, 2.0), ("loss", 2, math.nan))
    assert read(data, f"loss={summary}")["loss"].status == "failed"


@settings(max_examples=40)
@given(
    st.dictionaries(st.integers(0, 99), st.integers(-99, 99).map(float), min_size=1), st.booleans()
)
def test_each_summary_is_right_in_any_order_of_steps(points, as_tensors):
    data = events(*(("x", *point) for point in points.items()), as_tensors=as_tensors)
    assert read(data)["x"].value == points[max(points)]
    assert read(data, "x=median")["x"].value == statistics.median(points.values())
    assert read(data, "x=mean")["x"].value == pytest.approx(statistics.mean(points.values()))


@settings(max_examples=60)
@given(st.integers(0, len(LOG) - 1), st.integers(1, 255))
def test_no_damaged_byte_goes_unnoticed(position, flipped):
    data = bytearray(LOG)
    data[position] ^= flipped
    with pytest.raises(SpecError):
        read(bytes(data))


def test_a_commands_folders_are_benchmarks_and_a_resumed_run_is_one(tmp_path):
    watched = WatchedFiles(["{output}/tb"], tmp_path, {"output": tmp_path})
    for name, data in {
        f"train/{FILE}": events(("loss", 0, 9.0), ("loss", 1, 5.0)),
        f"train/{FILE}.2": events(("loss", 1, 4.0)),
        f"validation/{FILE}": events(("loss", 1, 6.0)),
        FILE: events(),
    }.items():
        path = tmp_path / "tb" / "Dec30_07-53-03_host" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    found = {m.name: m.value for m in measurements_in(watched, tags=parse_tags(["loss"]))}
    assert found == {"tb/train": 4, "tb/validation": 6}


def write_runs(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return sorted(str(folder / name) for name in files)


def speeds(first, *values, began=0):
    return events(*(("throughput", *point) for point in enumerate(values, first)), began=began)


@pytest.mark.parametrize(
    ("began", "summary", "value"), [(99, "last", 30), (99, "mean", 20), (0, "mean", 76)]
)
def test_a_restart_replaces_the_steps_that_it_does_again_and_another_rank_does_not(
    tmp_path, began, summary, value
):
    watched = WatchedFiles(["{output}"], tmp_path, {"output": tmp_path})
    dead, resumed = speeds(0, 10, 140, 100, 100), speeds(1, 30, began=began)
    write_runs(tmp_path, {FILE: dead, f"{FILE}.2": resumed})
    (found,) = measurements_in(watched, tags=parse_tags([f"throughput={summary}"]))
    assert found.value == value


def test_import_and_compare_join_a_resumed_run_and_keep_others_apart(tmp_path):
    files = {
        f"{FILE}.0": events(),
        f"{FILE}.1": speeds(0, 1, 2, math.nan, began=10),
        f"{FILE}.2": speeds(2, 100, began=20),
        f"{FILE}.3": speeds(0, 101, began=30),
        f"throughput_prefill/{FILE}": speeds(0, 900),
        f"throughput_decode/{FILE}": speeds(0, 9),
    }
    paths = write_runs(tmp_path / "tb", files)
    found = [(m.name, m.value) for m in read_side(str(tmp_path / "tb"), open_store, print).readings]
    assert found == [
        ("tensorboard", 100),
        ("tensorboard", 101),
        ("tensorboard/throughput_decode", 9),
        ("tensorboard/throughput_prefill", 900),
    ]
    done = CliRunner().invoke(app, ["import", *paths, "--results", str(tmp_path / "r")])
    assert (done.exit_code, done.output.count("1 record (tensorboard) imported")) == (0, 4)


def test_import_and_compare_take_tags(tmp_path):
    for side, speed in (("a", 100.0), ("b", 50.0)):
        (tmp_path / side).mkdir()
        (tmp_path / side / FILE).write_bytes(events(("loss", 0, 1.0), ("throughput", 0, speed)))

    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)))

    compare = ["compare", tmp_path / "a", tmp_path / "b", "--rule", "threshold"]
    assert run(*compare).exit_code == 1
    assert run(*compare, "--exclude-tag", "through").exit_code == 0
    done = run("import", tmp_path / "a" / FILE, "--results", tmp_path / "r", "--tag", "loss=mean")
    assert "1 record (tensorboard) imported" in done.output


def test_without_tensorboard_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    with pytest.raises(SpecError, match="pip install tensorboard"):
        read(LOG)

"""A metric's name, unit and direction."""

import random

import pytest

from accelbench_provider import SpecError
from accelbench_provider.formats.directions import Directions, direction_of, directions_of
from accelbench_provider.formats.units import conversion, meaning

TIMES = ["ns", "us", "\xb5s", "\u03bcs", "ms", "s", "sec", "second", "min", "h", "hour"]


@pytest.mark.parametrize(
    "metric",
    [
        "tok_s",
        "img_s",
        "samples_sec",
        "it_s",
        "tokens_ms",
        "ops_us",
        "MB_s",
        "gb_s",
        "p50_tok_s",
        "runtime_tok_s",
        "decode_s",
        "throughput_ms",
        "req_ms",
        "tokens_per_ms",
    ],
)
def test_a_suffix_that_could_be_a_rate_is_no_unit(metric):
    found = meaning(metric, None)
    assert (found.metric, found.unit, found.times, found.over) == (metric, "", 1, 1)
    assert found.better != "lower"


@pytest.mark.parametrize(
    ("metric", "over"),
    [
        *[(m, 1000) for m in ("latency_ms", "decode_ms", "p99_ms", "time_per_token_ms", "a (ms)")],
        *[(m, 1) for m in ("step_time_s", "elapsed_sec", "load_seconds", "load_in_s")],
        ("forward_pass_us", 10**6),
    ],
)
def test_a_suffix_that_cannot_be_a_rate_is_the_unit_and_stays_in_the_name(metric, over):
    assert meaning(metric, None) == (metric, "s", "lower", 1, over)


@pytest.mark.parametrize("time", TIMES)
def test_anything_per_time_is_a_rate(time):
    for unit in (f"ops/{time}", f"widgets per {time}", f"GB / {time}", f"1/{time}"):
        assert meaning(None, unit)[1:3] == (unit, "higher")
    assert meaning(f"widgets_per_{time}", None)[1:3] == ("", "higher")


@pytest.mark.parametrize(
    ("metric", "unit", "better"),
    [
        *[(m, "", None) for m in ("its", "compression_ratio", "m1", "time_saved", "accuracy_drop")],
        *[(m, "", "higher") for m in ("gbps", "tokensPerSecond", "memory_bandwidth", "top1_acc")],
        *[(m, "", "lower") for m in ("val_loss", "peak_rss", "p99_latency")],
        ("errors", "1/s", None),
        ("free", "GB", None),
        ("size", "MiB", "lower"),
        ("decode", "ms/token", "lower"),
        ("decode", "tok/s/gpu", "higher"),
        ("x", "bytes/step", None),
        ("x", "%", None),
    ],
)
def test_a_direction_is_known_only_where_the_words_agree(metric, unit, better):
    assert meaning(metric, unit).better == better


@pytest.mark.parametrize(
    ("unit", "to", "factor"),
    [
        ("GB", "MB", 1000),
        ("MiB", "bytes", 2**20),
        ("Megabytes", "kB", 1000),
        ("Gbps", "MB/s", 125),
        ("ops/ms", "ops/sec", 1000),
        ("ktok/s", "tokens per second", 1000),
        ("TFLOP/s", "GFLOPS", 1000),
        ("ms/token", "s/token", 0.001),
        ("kHz", "Hz", 1000),
        ("Percent", "%", 1),
        ("tokens/s", "samples/s", None),
        ("ms", "ops/s", None),
        ("", "s", None),
        ("", "%", None),
    ],
)
def test_units_of_one_dimension_convert(unit, to, factor):
    assert conversion(unit, to) == factor


def test_any_label_has_one_meaning_whatever_its_neighbours():
    dice = random.Random(0)
    words = [
        *TIMES,
        *[
            "tok",
            "per",
            "time",
            "loss",
            "f1",
            "MB",
            "k",
            "$",
            "(",
            ")",
            "rss",
            "Per",
            "Sec",
            "hz",
            "acc",
            "x",
            "é",
            "day",
        ],
        "",
    ]

    def label():
        return "".join(dice.choice(words) + dice.choice(["_", " ", "/", ""]) for _ in range(3))

    for _ in range(3000):
        metric, unit = label().strip("_ ") or "x", label()
        assert meaning(metric, unit).metric == meaning(metric, None).metric == metric
        assert conversion(unit, unit) == 1
        assert directions_of([metric]).get(metric) == direction_of(metric), metric


def test_a_named_direction_overrides_and_a_bare_one_fills_in():
    directions = Directions.parse(["lower", "tok_*=HIGHER", "net[a=1]=higher"])
    assert directions.of("x", "tok_s", "lower") == directions.of("net[a=1]", "m", None) == "higher"
    assert (directions.of("x", "m", None), directions.of("x", "m", "higher")) == ("lower", "higher")
    for text in ("up", "tok_s", "=lower", "tok_s="):
        with pytest.raises(SpecError, match="METRIC=higher"):
            Directions.parse([text])

"""Metrics in the logs that real trainers print."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider.protocol.programs import Pattern
from accelbench_provider.runner.workloads.programs.patterns import PatternReader

TQDM = "\r0/3 [00:00<?, ?it/s]\r1/3 [00:01<00:01,  4.00it/s]\r3/3 [00:03<00:00,  2.00s/it]\n"


def read(log, pattern, metric="x", chunk=2**20, **options):
    listener, data = PatternReader([Pattern(metric, pattern, **options)]), log.encode()
    for start in range(0, len(data), chunk):
        listener.add(data[start : start + chunk])
    return listener.measurements("job")[0]


@pytest.mark.parametrize(
    ("log", "pattern", "options", "value", "unit"),
    [
        ("\x1b[32mtps: 12,345\x1b[39m  mfu: 41.20%", r"tps: ([\d,]+)", {}, 12345, ""),
        ("tps: 12,345, mfu: 41.20%", r"tps: (\S+)", {}, 12345, ""),
        ("tps: 1,23,456.5", r"tps: (\S+)", {}, 123456.5, ""),
        ("(mfu: 41.20%)", r"mfu: (\S+)", {}, 41.2, "%"),
        ("mfu: 41.20%", r"mfu: (\S+)", {"unit": "%"}, 41.2, "%"),
        ("loss \x1b[38:5:2m\x1b(B0.\x1b[K25\x1b[m", r"loss (\S+)", {}, 0.25, ""),
        ("loss \x1b]8;;file:///a\x1b\\0.25\x1b]8;;\a", r"loss (\S+)", {}, 0.25, ""),
        ("loss 0.5\b\b\b\b\b\b\b\bloss 0.25\b\b", r"loss (\S+)", {}, 0.25, ""),
        ("loss 0.5\x1b[1G10/10 loss 0.25\x1b[A7", r"loss (\S+)", {}, 0.25, ""),
        (TQDM, r"([\d.]+)it/s", {}, 0.5, ""),
        (TQDM, r"(\S+)it/s", {"summary": "mean"}, 2.25, ""),
        (TQDM, r"([\d.]+)s/it", {"summary": "min", "unit": "s"}, 0.25, "s"),
        ("took 900ms\ntook 1.5s", r"took (\S+)", {"summary": "sum"}, 2.4, "s"),
        ("took 900ms\ntook 1.5s", r"took ([\d.]+)", {"unit": "ms"}, 1.5, "s"),
        ("mem 2GB\nmem 900MB", r"mem (\S+)", {"summary": "min"}, 0.9, "GB"),
        ("took 900 ms\ntook 1.5 s", r"took ([\d.]+)", {"unit": "s", "summary": "sum"}, 2.4, "s"),
        ("mean 5 min 3 max 7", r"mean (\S+)", {"unit": "s"}, 5, "s"),
        ("mem 900MB\nmem 1.5GB", r"mem ([\d.]+)", {"unit": "MB"}, 1500, "MB"),
        ("real\t1m30.5s", r"real\s+([\d.]+)", {}, 90.5, "s"),
        ("elapsed 1:02:03.5", r"elapsed (\S+)", {}, 3723.5, "s"),
        ("top1:56.5", r"([\d.]+)$", {}, 56.5, ""),
        ("speedup 1.5x", r"speedup (\S+)", {}, 1.5, ""),
        ("{'loss': '0.5', 'epoch': '1'}", r"'loss': (\S+)", {}, 0.5, ""),
        ("tps 12_345", r"tps (\d+)", {}, 12345, ""),
        (TQDM.replace("it", "batch"), r"([\d.]+)batch/s", {}, 0.5, ""),
        ("41.2tok/s, 0.02s/tok", r"([\d.]+)tok/s", {}, 41.2, ""),
        ("lr 1.5e-3", r"lr ([\d.]+)", {}, 0.0015, ""),
        ("at 3.19 steps", r"(\d+) steps", {}, 3.19, ""),
        ("gain=-3.5 dB", r"([\d.]+) dB", {}, -3.5, ""),
        ("steps 1-50 done", r"(\d+) done", {}, 50, ""),
        ("row 5,100", r"row (\d+),", {}, 5, ""),
        ("3,0.5,0.25", r"([\d.]+)$", {}, 0.25, ""),
        ("norm inf loss 0.5\ninfo: done", r"norm inf loss ([\d.]+)", {}, 0.5, ""),
        ("loss nan\nloss 0.5", r"loss ([\d.]+)", {}, 0.5, ""),
        ("check: PASS", r"check: (\S+)", {"metric": "accuracy"}, 1, ""),
        ("errors 0", r"errors (\d+)", {}, 0, ""),
    ],
)
def test_a_printed_number_is_read_whole(log, pattern, options, value, unit):
    found = read(log, pattern, **options)
    assert (found.error, found.value, found.unit) == (None, pytest.approx(value), unit)


@pytest.mark.parametrize(
    ("log", "pattern", "options", "message"),
    [
        ("x 1,5", r"x (\S+)", {}, "'1,5' is ambiguous"),
        ("x 0,125", r"x (\S+)", {}, "'0,125' is ambiguous"),
        ("x 41,20%", r"x (\S+)", {}, "'41,20%' is ambiguous"),
        ("x 1,5", r"x ([\d.]+)", {}, "takes only '1' of '1,5'"),
        ("12,345.6 tokens", r"([\d.]+) tokens", {}, "takes only '345.6' of '12,345.6'"),
        ("x 950\nx 1.2k", r"x ([\d.]+)", {}, "'1.2k' is not a finite number"),
        ("loss 0.5\nloss NaN", r"loss ([\d.]+)", {}, "'nan' is not a finite number"),
        ("loss=0.5\nloss=-inf,", r"loss=(\d+\.\d+),", {}, "'nan' is not a finite number"),
        ("took 0.00", r"took (\S+)", {"unit": "ms"}, "the time is zero"),
        ("took 5%", r"took (\S+)", {"unit": "ms"}, "'5%' cannot be converted to 's'"),
        ("x 0.4\nx 41%", r"x (\S+)", {"summary": "max"}, "'41%' cannot be converted"),
        ("x 1\nx 2" + " y" * 3000, r"x (\S+)", {}, "its line is over 4,096 bytes"),
        ("accuracy: FAIL", r"accuracy: (\S+)", {}, "'FAIL' is not a finite number"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_doubtful_number_is_named_and_not_guessed(log, pattern, options, message):
    found = read(log, pattern, **options)
    assert (found.status, found.value) == ("failed", None)
    assert message in found.error


def test_a_metric_keeps_its_name_and_gets_no_guessed_direction():
    rate, unknown = (read("x 1000", r"x (\S+)", name) for name in ("tok_s", "hfu"))
    assert (rate.metric, rate.value) == ("tok_s", 1000)
    assert "lower" not in (rate.better, unknown.better)
    assert read("x 1", r"x (\S+)", "hfu", better="lower").better == "lower"


@settings(max_examples=150, derandomize=True)
@given(
    st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=4),
    st.sampled_from(["{:,.0f}", "{:,.3f}", "{:.2f}", "{:.3e}", "{:_.1f}"]),
    st.sampled_from(["{}", "\x1b[1;32m{}\x1b[0m", "{},", "{} | eta 5"]),
    st.sampled_from(["\n", "\r", "\r\n", "\b\b\r", "\x1b[2K\x1b[1G"]),
    st.integers(1, 40),
)
def test_any_spelling_is_read_however_the_output_is_split(numbers, form, around, end, chunk):
    log = "".join(f"x: {around.format(form.format(number))}{end}" for number in numbers)
    printed = tuple(float(form.format(number).replace(",", "")) for number in numbers)
    assert read(log, r"x: (\S+)", chunk=chunk, summary="median").samples == printed


@settings(max_examples=200, derandomize=True)
@given(st.text("x 019,.-e%sk?\x1b[m\r\n", max_size=30), st.sampled_from([r"(\S+)", r"(\d)?x"]))
def test_any_output_gives_a_value_or_a_reason(log, pattern):
    found = read(log, pattern, summary="mean")
    assert (found.value is None) == bool(found.error) == (found.status == "failed")


@pytest.mark.parametrize(
    ("log", "pattern", "metric"),
    [
        ("tps 900\ntps 1.2K", r"tps ([\d.]+)", "tps"),
        ("loss 1.0000\nloss nan", r"loss (\d\.\d{4})", "loss"),
        ("at 5 steps\nat nan steps", r"at (\d+) steps", "x"),
        ("latency 0.000", r"latency (\S+)", "latency"),
    ],
)
def test_a_figure_that_would_look_like_a_large_change_is_a_failure(log, pattern, metric):
    found = read(log, pattern, metric)
    assert (found.status, found.value) == ("failed", None)

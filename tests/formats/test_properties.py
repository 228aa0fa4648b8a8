"""Whatever a file holds, it is refused with a message, or gives records that can be stored."""

import copy
import json
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider import SpecError
from accelbench_provider.formats import read_file, read_results
from accelbench_provider.results.importing.columns import arrays_of, fingerprint, table_of
from accelbench_provider.results.importing.dates import read_times
from tests.formats.test_formats import v3_row, xla_line

ROUNDS = 150
KEY = "model=a, test=eval, device=cpu, bs=2, extra_args=[], metric="
REPORTED = {
    "model_name": "a",
    "xla": "PJRT",
    "dynamo": "None",
    "test": "eval",
    "run_status": "success",
}
FLAT = {"name": "a", "unit": "ms", "value": 1, "samples": [1], "time": "2026-01-01", "process": 0}
FLAT |= {
    "status": "ok",
    "better": "lower",
    "emulated": True,
    "device": "cpu",
    "details": {"a": "b"},
}
SAMPLES = {
    "flat": [FLAT, FLAT | {"commit": "abc", "batch_size": 2}],
    "pytest": [
        {"datetime": "2026-01-01", "benchmarks": [{"name": "a", "stats": {"data": [1, 2]}}]}
    ],
    "torchbench": [
        {
            "name": "n",
            "environ": {"device": "T4"},
            "metrics": {f"{KEY}cpu_peak_mem": [1], "b_ms": 2},
        }
    ],
    "xla": [
        xla_line({"per_iter_time": [9, 1], "total_time": [9, 1], "xla_CompileTime_number": [1, 0]})
    ],
    "lines": [
        {"metrics": {"median_per_iter_time": 1, "xla_compile_time": 2}, "dimensions": REPORTED},
        *[{"metrics": {"a_ms": [1], "batch_size": 2}, "dimensions": {"mode": "x", "n": 1}}] * 2,
    ],
    "v3": [
        v3_row([1, 2], device="cpu", n=1)
        | {"timestamp": 1767225600, "runners": [{"gpu_info": "L4"}]},
        v3_row([1])
        | {
            "metric": {
                "name": "m",
                "benchmark_values": [],
                "extra_info": {"accelbench": json.dumps(FLAT)},
            }
        },
    ],
}
ODD = [
    None,
    True,
    0,
    -1,
    1e308,
    9e299,
    10**400,
    math.nan,
    "",
    " ",
    "x",
    "\ud800",
    "err",
    [],
    [[]],
    [None],
    ["1"],
]
ODD += [{}, {"\ud800": [math.inf]}, [1e308, 1e308], [-5, 10**30], "0001-01-01T00:00+01:00", "min"]


def check(data):
    try:
        file = read_file(data, "f", read_times)
    except SpecError as error:
        return str(error)
    for found in file.measurements():
        assert (found.value is None) == (found.status != "ok")
        assert all(map(math.isfinite, [found.value or 0, *(found.samples or ())]))
        assert found.better in ("lower", "higher", None)
        assert isinstance(found.unit, str)
    arrays = arrays_of(file)
    table_of(arrays, {}).validate(full=True)
    fingerprint(arrays, {})
    return None


def slots(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@pytest.mark.parametrize("kind", SAMPLES)
def test_json_with_any_part_replaced_is_read_or_refused(kind):
    chance = random.Random(0)
    assert check(json.dumps(SAMPLES[kind]).encode()) is None
    for _ in range(ROUNDS):
        document = json.loads(json.dumps(SAMPLES[kind]))
        for _ in range(chance.randint(1, 2)):
            parent, key = chance.choice(list(slots(document)))
            if chance.random() < 0.2 and parent is not document:
                del parent[key]
            else:
                parent[key] = copy.deepcopy(chance.choice(ODD))
        assert (check(json.dumps(document, indent=1).encode()) or "f").startswith("f")


@pytest.mark.parametrize("kind", SAMPLES)
def test_json_that_is_cut_off_anywhere_is_refused_at_its_last_line(kind):
    text = json.dumps(SAMPLES[kind], indent=1)
    for length in range(1, len(text)):
        cut = text[:length].rstrip()
        assert check(cut.encode()).startswith(f"f:{cut.count(chr(10)) + 1}: ")


PIECES = [
    *',,;\n\n"\t -.:/e',
    "1",
    "13",
    "2026",
    "234",
    "a",
    "nan",
    "ms",
    "jan",
    "\xb2",
    "[",
    "{",
    "pm",
]


@settings(max_examples=ROUNDS)
@given(
    st.sampled_from(["name,value\n", "time;name;value\n", "name,value,samples,details\n", ""]),
    st.lists(st.sampled_from(PIECES), max_size=20),
)
def test_any_text_is_read_or_refused(header, pieces):
    assert (check((header + "".join(pieces)).encode()) or "f").startswith("f")


@settings(max_examples=50)
@given(st.lists(st.integers(0, 10**12), min_size=1, max_size=4), st.sampled_from([".", " ", "'"]))
def test_numbers_with_a_decimal_comma_and_groups_keep_their_value(cents, group):
    spelled = (f"{n / 100:_.2f}".replace(".", ",").replace("_", group) for n in cents)
    text = "name;value\n" + "".join(f"a;{number}\n" for number in spelled)
    assert [m.value for m in read_results(text.encode(), "f")] == [n / 100 for n in cents]

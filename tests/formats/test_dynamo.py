"""The CSVs of PyTorch's benchmarks/dynamo."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider import SpecError
from accelbench_provider.formats import read_results

HEADER = "dev,name,batch_size,speedup,abs_latency,compilation_latency,dynamo_peak_mem,graph_breaks"
SPEED = f"{HEADER}\ncuda,net,8,1.5,30.5,24.25,2.5,0\ncuda,broken,0,0.000000,0.000000,0,0,0\n"
NAME = "out/inductor_with_cudagraphs_huggingface_amp_training_cuda_h100_performance.csv"


def read(text, name=NAME):
    return read_results(text.encode(), name)


@pytest.mark.parametrize("text", [SPEED, SPEED.replace(",", ";").replace(".", ",")])
def test_latency_is_in_milliseconds_and_a_speedup_of_zero_is_a_failure(text):
    *net, broken = read(text)
    assert {m.metric: (m.value, m.unit) for m in net} == {
        "step_time": (0.0305, "s"),
        "speedup": (1.5, "ratio"),
        "compile_time": (24.25, "s"),
        "peak_memory": (2.5e9, "bytes"),
        "graph_breaks": (0, "count"),
    }
    assert (net[0].device, net[0].device_name, net[0].batch_size) == ("cuda", "h100", 8)
    assert (broken.model, broken.status, broken.value) == ("broken", "failed", None)


@pytest.mark.parametrize(
    ("file", "name", "dtype", "variant"),
    [
        (NAME, "huggingface/net/train/inductor", "amp", "with_cudagraphs"),
        ("aot_inductor_torchbench_inference.csv", "torchbench/net/eval/aot_inductor", None, None),
        ("dynamic_inductor_timm_training.csv", "timm/net/train/inductor", None, "dynamic"),
        ("inductor_amp_freezing_timm_inference.csv", "timm/net/eval/inductor", "amp", "freezing"),
        ("mine_timm_float32_inference_cuda.csv", "timm/net/eval/mine", "float32", None),
        ("expected_ci_perf_inductor_torchbench.csv", "torchbench/net/inductor", None, None),
        ("inductor_huggingface_tp_decode.csv", "huggingface/net/inductor", None, "decode"),
        ("inductor_max_autotune.csv", "net/inductor", None, "max_autotune"),
        ("speedup_inductor-2026-01-31.csv", "net/inductor", None, None),
        ("training/before.csv", "net", None, None),
    ],
)
def test_the_settings_come_from_the_files_name(file, name, dtype, variant):
    first = read(SPEED, file)[0]
    assert (first.name, first.dtype, first.variant) == (name, dtype, variant)


def test_the_memory_of_a_cpu_is_not_read_since_dynamo_writes_it_a_hundred_times_too_high():
    assert "peak_memory" not in {m.metric for m in read(SPEED.replace("cuda", "cpu"))}


def test_only_a_pass_passes_the_accuracy_check():
    results = {"pass": "ok", "fail_accuracy": "failed", "pass_due_to_skip": "skipped"}
    results |= {"eager_two_runs_differ": "failed", "OOM": "oom", "0.0000": "failed"}
    rows = "".join(f"cuda,m{n},4,{word},99\n" for n, word in enumerate(results))
    found = read(f"dev,name,batch_size,accuracy,compilation_latency\n{rows}")
    assert [(m.metric, m.status) for m in found] == [("accuracy", s) for s in results.values()]


def test_the_file_of_compilation_metrics_is_refused_by_name():
    with pytest.raises(SpecError, match=r":1: .* neither speedup nor accuracy"):
        read("dev,name,batch_size,backend_compile\ncuda,net,8,1.5\n")


CELLS = st.sampled_from(["", "0", "-1", "2.5", "nan", "inf", "1e400", "timeout", "x", '"1,5"'])


@given(st.lists(st.lists(CELLS, min_size=8, max_size=8), max_size=3))
def test_any_cells_are_refused_or_give_only_positive_finite_times(rows):
    try:
        found = read("\n".join([HEADER, *map(",".join, rows)]))
    except SpecError:
        return
    for m in found:
        assert (m.status == "ok") == (m.value is not None and math.isfinite(m.value))
        assert m.unit != "s" or m.value is None or m.value > 0

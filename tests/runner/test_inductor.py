import pytest

from tests.support.needs import need_program
from tests.support.runs import measured, quick

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    need_program("g++")
    variants = {
        "plain": {"compile_options": {"fullgraph": True}},
        "misspelt": {"compile_options": {"max_autotun": True}},
        "disabled": {"env": {"TORCHDYNAMO_DISABLE": 1}},
        "no-compiler": {"env": {"PATH": "/nowhere", "CXX": "/nowhere/g++"}},
    }
    workload = quick("zoo:tiny", modes="train", backends="inductor", variants=variants)
    return measured(tmp_path_factory.mktemp("results"), workload)


def test_compiling_is_timed_apart_and_the_result_is_checked(run):
    name = "zoo:tiny/train/inductor/plain"
    assert (run.one(name).status, run.one(name).matches_eager) == ("ok", True)
    assert run.one(name, "compile_time").value > max(run.one(name).samples)
    assert run.one(name, "output_error").value < 1e-5


def test_compile_options_reach_the_compiler(run):
    assert "max_autotun" in run.one("zoo:tiny/train/inductor/misspelt").error


def test_eagers_time_is_never_recorded_under_a_compilers_name(run):
    record = run.one("zoo:tiny/train/inductor/disabled")
    assert record.status == "failed"
    assert "compiled nothing" in record.error


def test_inductor_without_a_compiler_is_skipped_with_the_remedy(run):
    record = run.one("zoo:tiny/train/inductor/no-compiler")
    assert record.status == "skipped"
    assert "g++" in record.error

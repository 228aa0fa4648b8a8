import pytest

from tests.support.needs import need_program
from tests.support.runs import measured, quick

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    need_program("g++")
    variants = {
        "plain": {"compile_options": {"fullgraph": True}},
        "misspelled": {"compile_options": {"max_autotun": True}},
        "disabled": {"env": {"TORCHDYNAMO_DISABLE": 1}},
        "no-compiler": {"env": {"PATH": "/nowhere", "CXX": "/nowhere/g++"}},
    }
    workload = quick("zoo:tiny", modes="train", backends="inductor", variants=variants)
    return measured(tmp_path_factory.mktemp("results"), workload)


@pytest.fixture(scope="module")
def partly(tmp_path_factory):
    need_program("g++")
    return measured(
        tmp_path_factory.mktemp("results"),
        quick("zoo:partly_compiled", params={"eager": [1, 27]}, backends="inductor"),
        quick("zoo:as_on_a_v100", backends="inductor", dtype="bfloat16"),
    )


def test_compiling_is_timed_apart_and_the_result_is_checked(run):
    name = "zoo:tiny/train/inductor/plain"
    assert (run.one(name).status, run.one(name).matches_eager) == ("ok", True)
    assert run.one(name, "compile_time").value > max(run.one(name).samples)
    assert run.one(name, "output_error").value < 1e-5


def test_compile_options_reach_the_compiler(run):
    assert "max_autotun" in run.one("zoo:tiny/train/inductor/misspelled").error


def test_eagers_time_is_never_recorded_under_a_compilers_name(run):
    record = run.one("zoo:tiny/train/inductor/disabled")
    assert record.status == "failed"
    assert "compiled nothing" in record.error


def test_a_record_says_how_much_of_the_model_was_compiled(run, partly):
    assert run.one("zoo:tiny/train/inductor/plain").details["compiled_share"] == "1.00"
    record = partly.one("zoo:partly_compiled[eager=1]")
    assert (record.status, record.details["compiled_share"]) == ("ok", "0.90")


@pytest.mark.parametrize(
    ("model", "share"), [("partly_compiled[eager=27]", "25%"), ("as_on_a_v100", "0%")]
)
def test_a_model_that_inductor_mostly_left_to_eager_has_no_time(partly, model, share):
    record = partly.one(f"zoo:{model}")
    assert (record.status, record.value) == ("failed", None)
    assert f"inductor compiled only {share}" in record.error


def test_inductor_without_a_compiler_is_skipped_with_the_remedy(run):
    record = run.one("zoo:tiny/train/inductor/no-compiler")
    assert record.status == "skipped"
    assert "g++" in record.error

import pytest

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.pairing import check_workloads
from tests.runner.workloads.torchbench.miniature import suite
from tests.support.needs import need_xla
from tests.support.runs import measured

pytestmark = pytest.mark.slow

NATIVE = "torchbench/staged[step=native]"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    native = suite("staged, returns, silent", step="native")
    return measured(tmp_path_factory.mktemp("results"), suite("staged"), native)


def test_the_models_own_eval_and_training_are_what_runs(run):
    assert "its own eval, with gradients False" in run.logs(f"{NATIVE}/eval")[0]
    record = run.one(f"{NATIVE}/train")
    steps = int(record.details["warm_up_steps"]) + len(record.samples)
    assert run.logs(f"{NATIVE}/train")[0].count("its own optimiser") >= steps
    assert "gradients False" not in run.logs("torchbench/staged/eval")[0]
    assert run.one("torchbench/silent[step=native]/eval").status == "ok"


def test_each_kind_of_step_has_its_own_series(run):
    module, native = run.one("torchbench/staged/eval"), run.one(f"{NATIVE}/eval")
    assert (module.name, module.params) == ("torchbench/staged/eval/eager", {})
    assert (native.model, native.params) == ("staged", {"step": "native"})
    assert module.definition_hash != native.definition_hash


def test_a_mode_that_the_model_lacks_is_still_skipped(run):
    assert "not public" in run.one("torchbench/returns[step=native]/train").error


def test_one_fleet_may_measure_both_steps_but_neither_twice():
    check_workloads([suite("staged"), suite("staged", step="native")])
    with pytest.raises(SpecError, match="could not be told apart"):
        check_workloads([suite("staged", step="native")] * 2)


def test_a_misspelled_step_gets_the_nearest():
    with pytest.raises(SpecError, match="Did you mean 'native'"):
        suite(step="natve")


def test_a_native_benchmark_can_be_quarantined_by_its_printed_name():
    (entry,) = suite(step="native", quarantine=f"{NATIVE}/eval").quarantine
    assert (entry.model, entry.mode) == (("staged",), ("eval",))


@pytest.mark.xla
def test_a_model_built_on_xla_gets_eagers_numbers_and_dropped_work_is_not_timed(tmp_path):
    need_xla()
    options = {"step": "native", "backends": "xla, openxla"}
    run = measured(tmp_path, suite("staged", **options), suite("silent", modes="eval", **options))
    staged = [(r.status, r.matches_eager) for r in run.all() if r.model == "staged"]
    assert staged == [("ok", True)] * 4
    silent = [(r.status, "returns nothing" in r.error) for r in run.all() if r.model == "silent"]
    assert silent == [("skipped", True)] * 2

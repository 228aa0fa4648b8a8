import pytest

from accelbench_provider import (
    AccelbenchError,
    Command,
    SpecError,
    benchmark,
    benchmark_dag,
    check_regressions,
)
from accelbench_provider.spec.fleet import load_fleet
from tests.comparison.helpers import Run, here
from tests.support.histories import measured, store_run


def test_the_task_fails_in_the_one_run_that_confirms_a_regression(tmp_path):
    with benchmark_dag("nightly", results=tmp_path) as dag:
        check = check_regressions(benchmark(Command("true"), on=here()), threshold="10%")
    for night in range(15):
        slower = night >= 12
        store_run(
            tmp_path, night, measured("much", 1 + slower), measured("little", 1 + slower / 14)
        )
    with pytest.raises(AccelbenchError, match="1 open regression") as caught:
        check.execute(Run(dag, 1).context)
    assert ("much" in str(caught.value), "little" in str(caught.value)) == (True, False)
    check.execute(Run(dag, 2).context)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("regressions: {threshold: lots}", "4: .*not a percentage"),
        ("compare: {round: 5}", "4: .*Did you mean 'rounds'"),
        ("compare: {github: ghp_abcdef}", "4: .*never its value"),
        ("compare: {github: {token: 'env:T', api: 'http://example.com'}}", "4: .*not an https"),
        ("compare: yes\nbisect: yes", "5: .*not both"),
    ],
)
def test_a_wrong_key_is_refused_with_its_line(tmp_path, keys, said):
    path = tmp_path / "fleet.yaml"
    path.write_text(f"name: f\nworkload: {{models: mlp}}\ntargets: {{local: cpu}}\n{keys}\n")
    with pytest.raises(SpecError, match=f"fleet.yaml:{said}"):
        load_fleet(path)

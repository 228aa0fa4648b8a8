"""An excluded run is out of history and reports, but its machines still count."""

from types import SimpleNamespace

import pytest

from accelbench_provider import SpecError
from accelbench_provider.reporting import headlines
from accelbench_provider.reporting.overview.runs import EndedRun
from accelbench_provider.reporting.publishing import store_report
from accelbench_provider.results.history.regressions import check_regressions
from accelbench_provider.results.repository import earlier_groups
from accelbench_provider.results.selection import find_groups
from accelbench_provider.results.storage.exclusions import Exclusion, exclude_run, include_run
from accelbench_provider.spec.reports import ReportOptions
from accelbench_provider.spec.verdicts import RegressionOptions
from accelbench_provider.stores import open_store
from tests.reporting.fleet import overview_of, rows_of, run_id, step, store_group
from tests.support.histories import measured, noisy, run, store_run


def exclude(folder, *nights):
    store = open_store(str(folder))
    for night in nights:
        exclude_run(store, "nightly", run_id(night), Exclusion("a bad driver", 0))
    return store


@pytest.fixture
def three_nights(tmp_path):
    for night in range(3):
        store_group(tmp_path, night, "gpu", step("m", 1.0 + night), price=2.0, closed=night < 2)
    return tmp_path


def test_a_report_leaves_out_an_excluded_run_s_results_and_says_why(three_nights):
    exclude(three_nights, 2)
    overview = overview_of(three_nights)
    assert [run.id for run in overview.latest] == [run_id(1)]
    assert overview.latest[0].state == "passed"
    assert [cell.value for cell in overview.grid.cells] == [2.0]
    assert overview.series[0].values.tolist() == [1.0, 2.0]
    assert overview.warnings == (f"run {run_id(2)} of nightly is excluded: a bad driver",)
    assert "1 machine may still be up" in headlines.what_did_it_cost(overview).line


def test_a_fleet_whose_every_run_is_excluded_has_an_empty_report_and_no_latest(three_nights):
    store = exclude(three_nights, 0, 1, 2)
    assert run("report", three_nights, "-o", three_nights / "site").code == 0
    assert rows_of(three_nights / "site/results.csv") == []
    with pytest.raises(SpecError, match=f"is excluded. Give an id, such as {run_id(2)}"):
        find_groups(store, "latest")


def test_an_excluded_run_gets_its_own_page_and_does_not_hold_back_the_fleet_s(three_nights):
    store, reports = exclude(three_nights, 2), three_nights / "reports/nightly"

    def write(night):
        return store_report(store, EndedRun("nightly", run_id(night), ["gpu"]), ReportOptions(), 0)

    own = write(2)
    assert (own.latest[0].id, len(own.series[0].values)) == (run_id(2), 2)
    assert [path.name for path in reports.iterdir()] == ["runs"]
    write(1)
    assert [row["run"] for row in rows_of(reports / "results.csv")] == [run_id(1)]


def test_an_excluded_run_is_neither_the_latest_nor_an_earlier_one(three_nights):
    store = exclude(three_nights, 1)
    (last,) = find_groups(store, "latest")
    assert [files.run for files in earlier_groups(last)] == [run_id(0)]
    exclude(three_nights, 2)
    assert [files.run for files in find_groups(store, "latest")] == [run_id(0)]
    assert find_groups(store, run_id(2)) == [last]


def test_excluded_runs_make_no_regression_until_they_are_included_again(tmp_path):
    for night, value in enumerate(noisy(1, 10) + noisy(2, 2)):
        store_run(tmp_path, night, measured("a", value))
    store, tonight = exclude(tmp_path, 10, 11), SimpleNamespace(fleet="nightly", id="tonight")
    assert run("regressions", tmp_path).code == 0
    assert not check_regressions(store, tonight, RegressionOptions(), 0, pytest.fail).has_failed
    for night in (10, 11):
        include_run(store, "nightly", run_id(night))
    assert run("regressions", tmp_path).code == 1
    assert check_regressions(store, tonight, RegressionOptions(), 0, pytest.fail).has_failed

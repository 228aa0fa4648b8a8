"""The integrity checks' simulation of a scheduler, held to a real one."""

import runpy

from accelbench_provider.testing import check_dag
from accelbench_provider.testing.integrity.simulation import Simulation


def test_the_integrity_checks_foretell_what_the_scheduler_does(site):
    shapes = runpy.run_path(str(site.folder / "dags" / "shapes.py"))
    names = ["rules", "teardown_ignored", "teardown_counted", "setup_fails"]
    runs = {name: site.trigger(name) for name in names}

    colours = {name: run.finish() for name, run in runs.items()}

    for name, run in runs.items():
        assert run.states() == Simulation(shapes[name]).states("fails", {"skips"})
        flagged = "fails" in [problem.task_id for problem in check_dag(shapes[name])]
        assert flagged == (colours[name] == "success"), name
    assert set(colours.values()) == {"success", "failed"}

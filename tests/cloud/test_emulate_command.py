from tests.support.command import accelbench, step_times
from tests.support.needs import shared_file


def test_the_cloud_example_runs_on_all_seven_targets_and_leaves_nothing(tmp_path):
    result = accelbench(
        "run", shared_file("examples/cloud.yaml"), "--emulate", "--results", tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith("resources left: 0\n")
    records = step_times(tmp_path)
    assert (len(records), len({record["target"] for record in records})) == (14, 7)
    assert {(r["status"], r["emulated"], r["device"]) for r in records} == {("ok", True, "cpu")}

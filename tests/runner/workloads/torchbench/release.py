"""The fleet of dags/torchbench_release.py on one emulated TPU and one emulated GPU."""

import json
import re

import yaml

from tests.support.command import accelbench, step_times
from tests.support.needs import ROOT, need_program, need_xla

BACKENDS = {"tpu-v4-8": ("xla", "openxla"), "l4-x1": ("eager", "inductor")}


def run_release(folder, checkout, *choices):
    """Each choice narrows a copy of the workload. Returns a healthy run's records."""
    need_xla()
    need_program("g++")
    (config,) = re.findall(
        r'fleet_dag\("(.+)"\)', (ROOT / "dags/torchbench_release.py").read_text()
    )
    fleet = yaml.safe_load((ROOT / config).read_text())
    workload = fleet.pop("workload") | {"checkout": str(checkout), "steps": 2, "min_time": "1ms"}
    fleet["workloads"] = [workload | choice for choice in choices]
    fleet["targets"] = [t for t in fleet["targets"] if t.get("tpu", t.get("gpu")) in ("v4-8", "L4")]
    path, results = folder / "fleet.yaml", folder / "results"
    path.write_text(json.dumps(fleet))

    options = ("--emulate", "--fault", "no-labels", "--results", results)
    run = accelbench("run", path, *options, HF_HUB_OFFLINE="1")
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.endswith("resources left: 0\n")

    records = {(r["target"], r["model"], r["mode"], r["backend"]): r for r in step_times(results)}
    assert records.keys() == {
        (target, model, mode, backend)
        for choice in choices
        for model in choice["models"]
        for mode in choice.get("modes", ("eval", "train"))
        for target, backends in BACKENDS.items()
        for backend in backends
    }
    for record in records.values():
        assert record["status"] in ("ok", "skipped"), record
        assert record["value"] if record["status"] == "ok" else record["error"], record
    return records

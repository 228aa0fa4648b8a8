"""Writing outcomes as a runner does, for tests of what reads them."""

import time

from accelbench_provider.protocol.layout import OutcomeName
from accelbench_provider.protocol.records import Outcome, Record, timestamp


def write_outcome(files, experiment, status="ok", attempt=1, round=1, **fields):
    plan = files.plan()
    is_ok = status == "ok"
    record = Record(
        **{
            "run": plan.run,
            "time": timestamp(time.time()),
            "fleet": plan.fleet,
            "target": plan.target,
            "device": plan.device,
            "smoke": plan.smoke,
            "name": experiment.name,
            "model": experiment.model.name,
            "dtype": experiment.method.dtype,
            "batch_size": experiment.model.batch_size,
            "process": experiment.process,
            "attempt": attempt,
            "status": status,
            "metric": "step_time",
            "unit": "s",
            "better": "lower",
            "value": 0.25 if is_ok else None,
            "samples": (0.25, 0.5, 0.125) if is_ok else None,
            "error": None if is_ok else "it broke",
            "versions": {"torch": "2.9.0"},
        }
        | fields
    )
    name = OutcomeName(experiment.key, round, attempt, "boot", status)
    files.put(name.path, Outcome(experiment.workload, 1.0, (record,)))
    return name, record

"""A container that speaks the runner's protocol and measures nothing, for tests of machines.

It waits while the file that ACCELBENCH_TEST_HOLD names exists, after its first experiment.
"""

import argparse
import os
import sys
import time
from pathlib import Path

from accelbench_provider.protocol.layout import GroupFiles, finished_keys
from accelbench_provider.protocol.records import Outcome, Record, timestamp
from accelbench_provider.protocol.sharding import share_of
from accelbench_provider.runner.channel import Channel

parser = argparse.ArgumentParser()
parser.add_argument("plan")
parser.add_argument("--attempt", type=int)
parser.add_argument("--worker", type=int, default=0)
arguments = parser.parse_args()

with Channel(GroupFiles.from_plan_url(arguments.plan), arguments.attempt, arguments.worker) as link:
    link.mark("started")
    if link.device != "cpu":
        link.mark("failed", "the container has no device")
        sys.exit(3)
    plan = link.plan
    done = finished_keys(link.files.outcomes(), link.attempt.round)
    experiments = share_of(plan, link.attempt, link.worker)
    for number, experiment in enumerate(experiments, 1):
        if experiment.key in done:
            continue
        link.begin(experiment.key)
        record = Record(
            run=plan.run,
            fleet=plan.fleet,
            target=plan.target,
            device="cpu",
            metric="step_time",
            unit="s",
            better="lower",
            status="ok",
            time=timestamp(time.time()),
            name=experiment.name,
            process=experiment.process,
            attempt=link.attempt.number,
            emulated=plan.emulated,
        )
        link.record(experiment.key, Outcome(0, 0.0, (record,)), "")
        link.log(f"{number} of {len(experiments)}: {experiment.name}")
        while Path(os.environ.get("ACCELBENCH_TEST_HOLD", "/nowhere")).exists():
            time.sleep(0.05)
    link.mark("done")

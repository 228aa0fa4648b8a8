"""Run by Otava's own interpreter: series on stdin; their changes and the time taken on stdout."""

from __future__ import annotations

import json
import sys
import time

from otava.series import Metric, Series


def changes(values: list[float]) -> list[int]:
    series = Series("s", None, list(range(len(values))), {"m": Metric()}, {"m": values}, {})
    return [int(point.index) for point in series.analyze().change_points["m"]]


if __name__ == "__main__":
    everything, started = json.load(sys.stdin), time.process_time()
    found = list(map(changes, everything))
    json.dump({"changes": found, "seconds": time.process_time() - started}, sys.stdout)

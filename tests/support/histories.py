"""Stored runs and result files to judge, and the commands that judge them, in this process."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from unittest import mock

import numpy as np
import pytest

from accelbench_provider.cli.app import main
from accelbench_provider.formats import Measurement
from accelbench_provider.protocol.layout import GroupFiles, OutcomeName
from accelbench_provider.protocol.records import METRICS, Outcome, Record, timestamp
from accelbench_provider.results.compare.sides import Side
from accelbench_provider.results.storage.compaction import compact
from accelbench_provider.stores import open_store

FIRST_NIGHT = datetime(2026, 1, 1, 17, tzinfo=timezone.utc)


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["accelbench", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ending,
    ):
        main()
    return Ran(ending.value.code, out.getvalue(), err.getvalue())


def refused(*arguments):
    ran = run(*arguments)
    assert (ran.code, ran.out) == (2, "")
    return ran.err


def noisy(level, count, noise=0.01, seed=0):
    return (level * np.exp(np.random.default_rng(seed).normal(0, noise, count))).tolist()


def day(night):
    return f"{FIRST_NIGHT + timedelta(days=night):%Y-%m-%d}"


def measured(name, *values, metric="step_time", **fields):
    """The fields of a record for each process. None is a failure."""
    unit, better = METRICS.get(metric, ("s", "lower"))
    failure = {"status": "failed", "error": "it broke", "batch_size": None, "device_name": None}
    return [
        {"name": name, "process": process, "metric": metric, "unit": unit, "better": better}
        | {"status": "ok", "value": value, "batch_size": 8, "device_name": "H100"}
        | (failure if value is None else {})
        | fields
        for process, value in enumerate(values)
    ]


def store_run(folder, night, *benchmarks, target="gpu", fleet="nightly", compacted=True, attempt=1):
    moment = FIRST_NIGHT + timedelta(days=night)
    files = GroupFiles(open_store(str(folder)), fleet, f"{moment:%Y%m%d-%H%M%S}-abcdef", target)
    shared = {"run": files.run, "fleet": fleet, "target": target, "device": "cuda"}
    for number, benchmark in enumerate(benchmarks):
        time = timestamp(moment.timestamp() + 3600 * number)
        records = [Record(**shared | {"time": time, "attempt": attempt} | own) for own in benchmark]
        name = OutcomeName(f"key{number}", 1, attempt, "boot", "ok")
        files.put(name.path, Outcome(0, 1.0, tuple(records)))
    if compacted:
        compact(files, pytest.fail)
    return files


def write_processes(folder, **values):
    """A pytest-benchmark file for each process."""
    folder.mkdir(parents=True)
    for process, row in enumerate(zip(*values.values(), strict=True)):
        entries = [
            {"fullname": name, "stats": {"median": value}}
            for name, value in zip(values, row, strict=True)
        ]
        (folder / f"{process}.json").write_text(json.dumps({"benchmarks": entries}))
    return folder


def write_csv(path, **series):
    rows = (
        f"{day(night)},{name},{value},s\n"
        for name, values in series.items()
        for night, value in enumerate(values)
    )
    path.write_text("time,name,value,unit\n" + "".join(rows))
    return path


def side(values):
    kind = {"metric": "time", "unit": "s", "better": "lower", "status": "ok"}
    return Side("side", [Measurement(name=name, value=v, **kind) for name, v in values.items()])

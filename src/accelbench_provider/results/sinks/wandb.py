"""One Weights & Biases run for each target, in a group for the whole run.

Only configuration and summary are written. Both replace what was there, so repeats add nothing.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.identity import full_name
from accelbench_provider.protocol.masking import Mask
from accelbench_provider.protocol.records import FAILURES, STAND_IN, Record
from accelbench_provider.protocol.secret_references import is_loopback
from accelbench_provider.results.sinks.base import (
    EmulatedRunRefused,
    Keyring,
    Payload,
    SinkError,
    no_connection,
)
from accelbench_provider.results.sinks.batches import StoredRecord
from accelbench_provider.spec.sinks import WandB

MAX_METRICS = 10_000
MAX_FAILURES = 200
# For each target. The client itself would wait for days.
TIMEOUT = 180

_CONFIGURATION = (
    *("fleet", "run", "target", "emulated", "smoke", "workload", "device", "device_name", "driver"),
    *("image", "dataset_version", "chips_billed", "matmul_precision", "seed"),
)
# The others describe some run of the user's own.
_INHERITED = ("API_KEY", "BASE_URL", "APP_URL", "IDENTITY_TOKEN_FILE", "CREDENTIALS_FILE")


class WandBWriter:
    def __init__(self, sink: WandB, keyring: Keyring, emulated: bool) -> None:
        self._sink = sink
        self._variables = variables = {
            key: value
            for key, value in os.environ.items()
            if (not key.startswith("WANDB_") or key.removeprefix("WANDB_") in _INHERITED)
            # A proxy would carry an emulated run away from this machine.
            and not (emulated and key.lower().endswith("_proxy"))
        }
        mode = os.environ.get("WANDB_MODE", "online").lower()
        self._is_offline = mode in ("offline", "dryrun")
        login = keyring.login(sink.connection) if sink.connection else None
        if login and login.password:
            variables["WANDB_API_KEY"] = login.password.strip()
        if login and login.host:
            variables["WANDB_BASE_URL"] = login.url
        server = variables.get("WANDB_BASE_URL", "").rstrip("/")
        if emulated and not (self._is_offline or is_loopback(server)):
            raise EmulatedRunRefused(
                "an emulated run reaches Weights & Biases only offline or on loopback."
            )
        if sink.connection and not login and not self._is_offline:
            raise no_connection(sink.connection, "Generic, with the API key as its password")
        if login and login.host and not self._is_offline:
            login.check_encrypted(str(sink.connection))
        if mode == "disabled":
            raise SpecError("WANDB_MODE is disabled. Unset it, or remove the sink.")
        if importlib.util.find_spec("wandb") is None:
            raise SpecError("wandb is not installed. Run `pip install 'accelbench[wandb]'`.")
        self._folder = os.path.expanduser(os.environ.get("WANDB_DIR", ""))
        if self._is_offline and not os.path.isabs(self._folder):
            raise SpecError(
                "WANDB_MODE is offline, and a task's own folder does not last. Set WANDB_DIR to "
                "the absolute path of one that does."
            )
        self.destination = f"wandb:{self._folder if self._is_offline else server}:{sink.wandb}"

    def pack(self, entries: Sequence[StoredRecord]) -> Iterator[Sequence[StoredRecord]]:
        yield entries

    def send(self, parcel: Payload) -> str | None:
        """A target is sent as it stands now, with the records of earlier batches."""
        targets: dict[str, list[Record]] = {}
        for entry in parcel.run.entries:
            targets.setdefault(entry.target, []).append(entry.record)
        changed = {entry.target for entry in parcel.entries}
        url = self._upload([_run(targets[name]) for name in targets if name in changed])
        if url and len(targets) > 1:
            return f"{url.rpartition('/runs/')[0]}/groups/{parcel.run.id}"
        return url

    def _upload(self, runs: list[dict[str, Any]]) -> str | None:
        """In a process of its own, since the client keeps global state and may never return."""
        entity, _, project = self._sink.wandb.partition("/")
        order = {"entity": entity, "project": project, "offline": self._is_offline, "runs": runs}
        with tempfile.TemporaryDirectory(prefix="accelbench-wandb-") as scratch:
            folder = Path(scratch)
            (folder / "order.json").write_text(json.dumps(order))
            variables = self._variables | {
                "WANDB_DIR": self._folder if self._is_offline else scratch,
                "WANDB_CACHE_DIR": scratch,
                "WANDB_DATA_DIR": scratch,
                "WANDB_ERROR_REPORTING": "false",
            }
            said = _call(folder, variables, TIMEOUT * len(runs))
            try:
                answer = json.loads((folder / "answer.json").read_text())
            except (OSError, ValueError):
                answer = {"error": f"its client died: {said[-300:]}"}
        if "error" not in answer:
            return str(answer["url"]) if answer["url"] else None
        cause = Mask([variables.get("WANDB_API_KEY", "")]).text(answer["error"])[:500]
        remedy = f"Check the API key, that it may write to {self._sink.wandb}, and the server."
        raise SinkError(
            f"Weights & Biases did not take the run: {cause.strip().rstrip('.')}. "
            + ("Check that WANDB_DIR can be written." if self._is_offline else remedy)
        )


def _call(folder: Path, variables: dict[str, str], timeout: int) -> str:
    with (folder / "log").open("w+", errors="replace") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.wandb_client", str(timeout + 10)],
            cwd=folder,
            # Airflow adds folders to the path as it runs, and this package may be in one.
            env=variables | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise SinkError(f"Weights & Biases did not answer within {timeout} s.") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return log.read()


def _run(records: Sequence[Record]) -> dict[str, Any]:
    first = records[0]
    marks = ["emulated"] * first.emulated + ["smoke"] * first.smoke
    config = {name: _agreed([getattr(r, name) for r in records]) for name in _CONFIGURATION}
    for name in ("versions", "params"):
        maps = [getattr(record, name) for record in records]
        keys = sorted({key for each in maps for key in each})
        config[name] = {key: _agreed([each.get(key) for each in maps]) for key in keys}
    config["units"] = {r.metric: r.unit for r in records if r.value is not None}
    summary = _summary(records)
    return {
        "id": digest([first.fleet, first.run, first.target], 20),
        "name": " ".join([*(f"[{mark}]" for mark in marks), first.target, first.run]),
        "group": first.run,
        "tags": ["accelbench", *marks],
        "config": {name: value for name, value in config.items() if value not in (None, {})},
        "summary": summary | {"accelbench_digest": digest(summary)},
    }


def _agreed(values: Sequence[Any]) -> Any:
    """The one value that records have, or a list if they differ."""
    distinct = sorted(set(values) - {None})
    return distinct if len(distinct) > 1 else next(iter(distinct), None)


def _summary(records: Sequence[Record]) -> dict[str, Any]:
    values: dict[str, dict[str, list[float]]] = {}
    failures = {}
    for record in records:
        if record.status in FAILURES or record.matches_eager is False:
            cause = record.error or "its output does not match eager's"
            failures[_benchmark(record)] = f"{_benchmark(record)}: {cause}"[:500]
        elif record.value is not None and record.status == "ok" and not record.disturbed:
            units = values.setdefault(f"{_benchmark(record)}/{record.metric}", {})
            units.setdefault(record.unit, []).append(record.value)
    if len(values) > MAX_METRICS:
        raise SinkError(
            f"{records[0].target} has {len(values):,} metrics, and a run in Weights & Biases gets "
            f"at most {MAX_METRICS:,}. Split the fleet, or send it to BigQuery."
        )
    statuses = Counter(record.status for record in records)
    return {
        **{
            f"{key}[{unit}]" if len(units) > 1 else key: statistics.median(each)
            for key, units in values.items()
            for unit, each in units.items()
        },
        "records": len(records),
        "skipped": statuses["skipped"],
        "disturbed": len({_benchmark(record) for record in records if record.disturbed}),
        "failed": len(failures),
        "failures": list(failures.values())[:MAX_FAILURES],
    }


def _benchmark(record: Record) -> str:
    """Numbers that may not be compared must not share a chart."""
    traits = [
        record.device,
        record.details.get(STAND_IN) and f"as-{record.details[STAND_IN]}",
        record.dtype,
        record.batch_size and f"batch{record.batch_size}",
        record.packed and "packed",
        record.side,
        record.predicted_for and f"predicted-for-{record.predicted_for}",
    ]
    marks = "emulated/" * record.emulated + "smoke/" * record.smoke
    return f"{marks}{full_name(record)}/{'-'.join(str(trait) for trait in traits if trait)}"

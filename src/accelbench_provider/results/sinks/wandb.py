"""Writes one Weights & Biases run for each target, grouped by the accelbench run.

Only the configuration and the summary are written. Both replace what was there, so a repeat adds
nothing. An emulated or smoke run says so in its name, its tags and each metric's name.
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
from accelbench_provider.protocol.records import MISMATCH, STAND_IN, Record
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
# Seconds for each target. The client itself would wait for days.
TIMEOUT = 180

_CONFIGURATION = (
    *("fleet", "run", "target", "emulated", "smoke", "workload", "device", "device_name", "driver"),
    *("image", "dataset_version", "chips_billed", "matmul_precision", "seed"),
)
# The WANDB_ variables to keep. The others would describe some run of the user's own.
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

    def send(self, payload: Payload) -> str | None:
        """Send each target of the batch whole, including the records of earlier batches."""
        targets: dict[str, list[Record]] = {}
        for entry in payload.run.entries:
            targets.setdefault(entry.target, []).append(entry.record)
        changed = {entry.target for entry in payload.entries}
        url = self._upload([_run_fields(targets[name]) for name in targets if name in changed])
        if url and len(targets) > 1:
            return f"{url.rpartition('/runs/')[0]}/groups/{payload.run.id}"
        return url

    def _upload(self, runs: list[dict[str, Any]]) -> str | None:
        """Upload in a subprocess, because the client keeps global state and may never return."""
        entity, _, project = self._sink.wandb.partition("/")
        request = {"entity": entity, "project": project, "offline": self._is_offline, "runs": runs}
        with tempfile.TemporaryDirectory(prefix="accelbench-wandb-") as scratch:
            folder = Path(scratch)
            (folder / "request.json").write_text(json.dumps(request))
            variables = self._variables | {
                "WANDB_DIR": self._folder if self._is_offline else scratch,
                "WANDB_CACHE_DIR": scratch,
                "WANDB_DATA_DIR": scratch,
                "WANDB_ERROR_REPORTING": "false",
            }
            output = _run_client(folder, variables, TIMEOUT * len(runs))
            try:
                response = json.loads((folder / "response.json").read_text())
            except (OSError, ValueError):
                response = {"error": f"its client died: {output[-300:]}"}
        if "error" not in response:
            return str(response["url"]) if response["url"] else None
        cause = Mask([variables.get("WANDB_API_KEY", "")]).text(response["error"])[:500]
        remedy = f"Check the API key, that it may write to {self._sink.wandb}, and the server."
        raise SinkError(
            f"Weights & Biases did not take the run: {cause.strip().rstrip('.')}. "
            + ("Check that WANDB_DIR can be written." if self._is_offline else remedy)
        )


def _run_client(folder: Path, variables: dict[str, str], timeout: int) -> str:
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


def _run_fields(records: Sequence[Record]) -> dict[str, Any]:
    first = records[0]
    marks = first.marks
    config = {name: _one_or_list([getattr(r, name) for r in records]) for name in _CONFIGURATION}
    for name in ("versions", "params"):
        maps = [getattr(record, name) for record in records]
        keys = sorted({key for each in maps for key in each})
        config[name] = {key: _one_or_list([each.get(key) for each in maps]) for key in keys}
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


def _one_or_list(values: Sequence[Any]) -> Any:
    """Return the one value that the records share, or a list if they differ."""
    distinct = sorted(set(values) - {None})
    return distinct if len(distinct) > 1 else next(iter(distinct), None)


def _summary(records: Sequence[Record]) -> dict[str, Any]:
    values: dict[str, dict[str, list[float]]] = {}
    failures = {}
    for record in records:
        if record.has_failed:
            cause = record.error or MISMATCH
            failures[_chart_name(record)] = f"{_chart_name(record)}: {cause}"[:500]
        elif record.value is not None and record.status == "ok" and not record.disturbed:
            units = values.setdefault(f"{_chart_name(record)}/{record.metric}", {})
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
        "disturbed": len({_chart_name(record) for record in records if record.disturbed}),
        "failed": len(failures),
        "failures": list(failures.values())[:MAX_FAILURES],
    }


def _chart_name(record: Record) -> str:
    """Name a benchmark so that numbers that cannot be compared never share a chart."""
    traits = [
        record.device,
        record.details.get(STAND_IN) and f"as-{record.details[STAND_IN]}",
        record.dtype,
        record.batch_size and f"batch{record.batch_size}",
        record.packed and "packed",
        record.side,
        record.predicted_for and f"predicted-for-{record.predicted_for}",
    ]
    marks = "".join(f"{mark}/" for mark in record.marks)
    return f"{marks}{full_name(record)}/{'-'.join(str(trait) for trait in traits if trait)}"

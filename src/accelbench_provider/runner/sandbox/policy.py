"""What the sandbox may read from the store and add to it."""

from __future__ import annotations

import re
import time
from dataclasses import asdict, fields, replace
from typing import Any, get_args

from accelbench_provider.errors import AccelbenchError, FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.comparison import ROLES, PairFinished, pair_path
from accelbench_provider.protocol.layout import RUNS, GroupFiles
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.protocol.plan import DiscoveredModels, Plan
from accelbench_provider.protocol.records import (
    UNTRUSTED,
    Better,
    Outcome,
    Record,
    Status,
    timestamp,
)

MAX_OBJECTS = 1_000_000
MAX_TOTAL_BYTES = 20 * 2**30
MAX_JSON_BYTES = 128 * 2**20
MAX_NAME_BYTES = 1024
MAX_MODELS = 100_000

_BUNDLE = re.compile(r"bundle-[0-9a-f]+\.tar\.gz\.\d+")
_TRY = r"[\w-]+\.r\d{1,6}\.a\d{1,6}\.\w+"
# The names that the sandbox may create in the target's folder, and the type that each must hold.
# The rest is Airflow's or the broker's: a forged ledger could leave a machine running.
_WRITABLE: dict[str, type | None] = {
    rf"outcomes/{_TRY}\.({'|'.join(get_args(Status))})\.json": Outcome,
    rf"begun/{_TRY}\.json": Marker,
    r"contest/heat-\d{4}\.round-\d{4}\.json": Marker,
    r"contest/heat-\d{4}\.ran\.json": PairFinished,
    r"models\.json": DiscoveredModels,
    r"logs/[^/]+\.log": None,
    r"artifacts/.+": None,
}


class PolicyViolation(AccelbenchError):
    """The sandbox asked for something that the runner's own code never does."""

    def __init__(self, what: str) -> None:
        super().__init__(f"the untrusted code was stopped, because it {what}.")


class StorePolicy:
    """Checks calls by their full name in the store, and raises `PolicyViolation` to refuse."""

    def __init__(self, files: GroupFiles, plan: Plan) -> None:
        self._files = files
        self._plan = plan
        self._run = f"{RUNS}/{files.fleet}/{files.run}/"
        self._own = f"{self._run}{files.target}/"
        self._objects = self._bytes = 0

    def check_read(self, name: str) -> None:
        """Allow reading the target's folder, and the run's packed sources and data."""
        if not (name.startswith(self._run) and _BUNDLE.fullmatch(name.removeprefix(self._run))):
            self._path(name, "read")

    def to_store(self, name: str, data: bytes) -> bytes:
        """Check a write, and return the cleaned bytes to store in place of `data`."""
        path = self._path(name, "write")
        kinds = [kind for form, kind in _WRITABLE.items() if re.fullmatch(form, path, re.ASCII)]
        if not kinds or not self._is_due(path):
            raise PolicyViolation(f"tried to write {name!r}")
        if self._objects >= MAX_OBJECTS or self._bytes + len(data) > MAX_TOTAL_BYTES:
            raise PolicyViolation(
                f"wrote over {MAX_TOTAL_BYTES >> 30} GiB or {MAX_OBJECTS:,} files"
            )
        if (kind := kinds[0]) is None:
            return data
        if len(data) > MAX_JSON_BYTES:
            raise PolicyViolation(f"wrote over {MAX_JSON_BYTES >> 20} MiB to {path}")
        try:
            value: Any = codec.decode(kind, data, path)
            _check_storable(asdict(value))
            if isinstance(value, DiscoveredModels):
                self._check_discovered(value)
            return codec.encode(self._outcome(value) if isinstance(value, Outcome) else value)
        except (FormatError, ValueError, RecursionError):
            raise PolicyViolation(f"wrote a malformed {path}") from None

    def count(self, data: bytes) -> None:
        """Count an object that has been stored towards the limits."""
        self._objects += 1
        self._bytes += len(data)

    def _path(self, name: str, verb: str) -> str:
        if not (name.startswith(self._own) and _is_plain(name)):
            raise PolicyViolation(f"tried to {verb} {name[:200]!r}")
        return name.removeprefix(self._own)

    def _is_due(self, path: str) -> bool:
        """Whether a note on a revision pair names one that Airflow posted, and a valid round."""
        if not (found := re.match(r"contest/heat-(\d+)(?:\.round-(\d+))?", path)):
            return True
        comparison = self._plan.contest
        if not comparison or int(found[2] or 0) > comparison.rounds:
            return False
        return self._files.read(pair_path(int(found[1]))) is not None

    def _check_discovered(self, discovered: DiscoveredModels) -> None:
        """Raise `ValueError` for a list of models that would break teardown's reading of it."""
        if self._plan.is_resolved or len(discovered.models) != len(self._plan.workloads):
            raise ValueError
        if sum(map(len, discovered.models)) > MAX_MODELS:
            raise ValueError

    def _outcome(self, outcome: Outcome) -> Outcome:
        if not outcome.records or outcome.workload not in range(len(self._plan.workloads)):
            raise ValueError
        return replace(outcome, records=tuple(map(self._record, outcome.records)))

    def _record(self, record: Record) -> Record:
        """Check a record, and overwrite its origin so that it cannot pass for another run's.

        Its numbers cannot be checked: they are the untrusted code's own claim.
        """
        plan = self._plan
        if record.status not in get_args(Status) or record.better not in (*get_args(Better), None):
            raise ValueError
        # To Python a boolean is a number, and to Parquet it is not.
        numbers = (getattr(record, f.name) for f in fields(Record) if "bool" not in str(f.type))
        if any(isinstance(number, bool) for number in (*numbers, *(record.samples or ()))):
            raise ValueError
        for name, path in record.artifacts.items():
            if not (path.startswith("artifacts/") and _is_plain(path) and _is_plain(name)):
                raise ValueError
        return replace(
            record,
            run=plan.run,
            fleet=plan.fleet,
            target=plan.target,
            time=timestamp(time.time()),
            emulated=plan.emulated,
            smoke=plan.smoke,
            # A record with a side never enters history.
            side=record.side if plan.contest and record.side in ROLES else UNTRUSTED,
        )


def _check_storable(value: object) -> None:
    """Raise `ValueError` for what JSON can hold and a Parquet file cannot."""
    if isinstance(value, dict):
        _check_storable([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            _check_storable(item)
    elif isinstance(value, str):
        value.encode()
    elif isinstance(value, int) and abs(value) > 2**53:
        raise ValueError


def _is_plain(name: str) -> bool:
    """Whether a name is a short, printable, relative path with no `.` or `..` in it."""
    is_short = name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES
    return is_short and not {"", ".", ".."} & set(name.split("/"))

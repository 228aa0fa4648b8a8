"""Names the files of a run in a results location. docs/reference/storage.md has the map."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.comparison import FOLDER as COMPARISON_FOLDER
from accelbench_provider.protocol.comparison import PairProgress, RevisionPair, pair_path
from accelbench_provider.protocol.markers import Heartbeat, MarkerKind
from accelbench_provider.protocol.plan import DiscoveredModels, Experiment, Plan
from accelbench_provider.protocol.records import FAILURES
from accelbench_provider.stores import ObjectInfo, Store, open_store

T = TypeVar("T")

RUNS = "runs"
REPORTS = "reports"
PLAN = "plan.json"
DISCOVERED_MODELS = "models.json"
COMPACTED = "records.parquet"
# The fleet's limits on money and machines, as they were when the target last started.
LIMITS = "limits.json"
# In a run's own folder: `accelbench cancel` has stopped it.
CANCELLED = "cancelled.json"

_AMENDED = "_2"
_OUTCOME = re.compile(r"outcomes/([^./]+)\.r(\d+)\.a(\d+)\.(\w+)\.(\w+)\.json")
_BEGUN = re.compile(r"begun/([^./]+)\.r(\d+)\.a(\d+)\.(\w+)\.json")
_MARKER = re.compile(r"attempts/\d+/markers/w(\d+)\.(\w+)\.(\w+)\.json")


@dataclass(frozen=True)
class OutcomeName:
    """The parts of an outcome's file name, from which a listing alone shows what is left to run.

    `key` identifies the experiment, and `boot` one start of the runner.
    """

    key: str
    round: int
    attempt: int
    boot: str
    status: str

    @property
    def path(self) -> str:
        return f"outcomes/{self.key}.r{self.round}.a{self.attempt}.{self.boot}.{self.status}.json"

    @property
    def begun_path(self) -> str:
        return f"begun/{self.key}.r{self.round}.a{self.attempt}.{self.boot}.json"

    @property
    def log_path(self) -> str:
        return f"logs/{self.key}.a{self.attempt}.{self.boot.removesuffix(_AMENDED)}.log"

    @property
    def amended(self) -> OutcomeName:
        """The name of the outcome's second version, which replaces the first.

        An experiment with artifacts stores its outcome before them, so that it is safe, and again
        afterwards with the list of those that were stored.
        """
        return replace(self, boot=self.boot + _AMENDED)


@dataclass(frozen=True)
class MarkerName:
    worker: int
    boot: str
    kind: str
    path: str


def run_folder(fleet: str, run: str) -> str:
    return f"{RUNS}/{fleet}/{run}"


def read_object(store: Store, name: str, kind: type[T]) -> T:
    """Read a dataclass that a listing has shown. Raises `FormatError` if it is damaged or gone."""
    return codec.decode(kind, store.read(name) or b"", f"{store.url}/{name}")


def attempt_path(number: int, note: str | None = None) -> str:
    """Return the path of an attempt's ledger entry, or of a later note such as `ended`."""
    return f"ledger/attempt-{number:04}{'.' + note if note else ''}.json"


def marker_path(attempt: int, worker: int, boot: str, kind: MarkerKind) -> str:
    return f"attempts/{attempt:04}/markers/w{worker}.{boot}.{kind}.json"


def heartbeats_path(attempt: int, worker: int = 0) -> str:
    return f"attempts/{attempt:04}/heartbeats/w{worker}"


def latest_outcomes(names: Iterable[OutcomeName]) -> dict[str, OutcomeName]:
    """Choose the outcome that counts for each experiment: that of the newest attempt.

    A late write from an abandoned machine therefore changes nothing.
    """
    ordered = sorted(names, key=lambda name: (name.attempt, name.boot))
    return {name.key: name for name in ordered}


def finished_keys(names: Iterable[OutcomeName], round: int) -> set[str]:
    """Return the keys that this round need not run. Only earlier rounds' failures run again."""
    return {
        key
        for key, name in latest_outcomes(names).items()
        if name.status not in FAILURES or name.round >= round
    }


@dataclass(frozen=True)
class GroupFiles:
    """The files of one target in one run, called a group. Paths are relative to its folder."""

    store: Store
    fleet: str
    run: str
    target: str

    @classmethod
    def from_plan_url(cls, url: str, opener: Callable[[str], Store] = open_store) -> GroupFiles:
        root, _, fleet, run, target, _ = url.rsplit("/", 5)
        return cls(opener(root), fleet, run, target)

    def url(self, path: str = "") -> str:
        return f"{self.store.url}/{self._name(path)}"

    def put(self, path: str, value: Any) -> bool:
        """Write a dataclass once. Return False if the path already holds something else."""
        return self.create(path, codec.encode(value))

    def get(self, path: str, kind: type[T]) -> T | None:
        data = self.read(path)
        return None if data is None else codec.decode(kind, data, self.url(path))

    def require(self, path: str, kind: type[T]) -> T:
        value = self.get(path, kind)
        if value is None:
            raise FormatError(f"{self.url(path)} is missing.")
        return value

    def create(self, path: str, data: bytes) -> bool:
        return self.store.create(self._name(path), data)

    def replace(self, path: str, data: bytes) -> None:
        self.store.replace(self._name(path), data)

    def read(self, path: str) -> bytes | None:
        return self.store.read(self._name(path))

    def create_shared(self, name: str, data: bytes) -> bool:
        """Write a file that all the run's targets share."""
        return self.store.create(f"{run_folder(self.fleet, self.run)}/{name}", data)

    def read_shared(self, name: str) -> bytes | None:
        return self.store.read(f"{run_folder(self.fleet, self.run)}/{name}")

    def paths(self, folder: str, after: str = "") -> list[str]:
        names = self.store.names(self._name(folder).rstrip("/"), after and self._name(after))
        start = len(self._name(""))
        return [name[start:] for name in names]

    def folders(self, folder: str) -> list[str]:
        return self.store.folders(self._name(folder))

    def walk(self, folder: str = "") -> list[ObjectInfo]:
        """List the objects at any depth. Their names are full ones, not paths in the group."""
        return self.store.walk(self._name(folder).rstrip("/"))

    def plan(self) -> Plan:
        return self.resolve(self.require(PLAN, Plan))

    def resolve(self, plan: Plan) -> Plan:
        """Fill in the plan with the models that a machine has discovered, if one has."""
        models = None if plan.is_resolved else self.get(DISCOVERED_MODELS, DiscoveredModels)
        return plan.resolved(models) if models else plan

    def revision_pairs(self) -> list[RevisionPair]:
        count = PairProgress.of(self.paths(COMPARISON_FOLDER)).pair
        return [self.require(pair_path(number), RevisionPair) for number in range(1, count + 1)]

    def experiments(self) -> list[Experiment]:
        """List every experiment that may have an outcome here."""
        plan = self.get(PLAN, Plan)
        if plan is None or not (plan := self.resolve(plan)).contest:
            return plan.experiments() if plan else []
        rounds = itertools.product(self.revision_pairs(), range(plan.contest.rounds))
        return [e for sides, round in rounds for pair in plan.pairs(sides, round) for e in pair]

    def outcomes(self) -> list[OutcomeName]:
        """List each time that an experiment ended. An amended outcome hides its first version."""
        found = filter(None, map(_OUTCOME.fullmatch, self.paths("outcomes")))
        names = [OutcomeName(m[1], int(m[2]), int(m[3]), m[4], m[5]) for m in found]
        amended = {name for name in names if name.boot.endswith(_AMENDED)}
        return [name for name in names if not amended or name.amended not in amended]

    def begun(self) -> list[OutcomeName]:
        """List each time that a machine started an experiment, whether or not it ended."""
        found = filter(None, map(_BEGUN.fullmatch, self.paths("begun")))
        return [OutcomeName(m[1], int(m[2]), int(m[3]), m[4], "") for m in found]

    def markers(self, attempt: int) -> list[MarkerName]:
        found = filter(None, map(_MARKER.fullmatch, self.paths(f"attempts/{attempt:04}/markers")))
        return [MarkerName(int(m[1]), m[2], m[3], m[0]) for m in found]

    def heartbeats(self, attempt: int, worker: int = 0, after: str = "") -> dict[str, str]:
        """Return the log text of each heartbeat after the path `after`, by its path."""
        logs = {}
        for path in self.paths(heartbeats_path(attempt, worker), after):
            try:
                logs[path] = self.require(path, Heartbeat).log
            except FormatError as error:
                logs[path] = str(error)
        return logs

    def _name(self, path: str) -> str:
        return f"{run_folder(self.fleet, self.run)}/{self.target}/{path}"


@dataclass(frozen=True)
class ReportFiles:
    """The names of a fleet's reports in the store."""

    store: Store
    fleet: str

    @property
    def folder(self) -> str:
        return f"{REPORTS}/{self.fleet}"

    @property
    def index(self) -> str:
        return f"{self.folder}/index.html"

    @property
    def summary(self) -> str:
        return f"{self.folder}/summary.md"

    def of_run(self, run: str) -> str:
        return f"{self.folder}/runs/{run}.html"

    def runs(self) -> list[str]:
        """List the ids of the runs that have a report, oldest first."""
        names = (name.rpartition("/")[2] for name in self.store.names(f"{self.folder}/runs"))
        return [name.removesuffix(".html") for name in names if name.endswith(".html")]

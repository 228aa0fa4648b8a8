"""A comparison or a bisection: sides that take turns on one machine, a heat at a time.

Airflow posts a heat, the machine marks each round that it finishes, and Airflow decides when there
have been enough. Then it posts the next heat, or the conclusion.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from accelbench_provider.protocol.workspace import Revision

Kind = Literal["comparison", "bisection"]
Between = Literal["commits", "releases", "images", "pythons"]
Role = Literal["base", "contender"]

ROLES: tuple[Role, Role] = ("base", "contender")
FOLDER = "contest"
CONCLUSION = f"{FOLDER}/conclusion.json"
VERDICT_MARKDOWN = "verdict.md"
VERDICT_JSON = "verdict.json"

# In a record's `details`: its heat; the definitions whose changes on its side were set aside.
HEAT = "heat"
SET_ASIDE = "set_aside"

_NAME = re.compile(rf"{FOLDER}/heat-(\d+)(?:\.(ran|decided|round-(\d+)))?\.json")


@dataclass(frozen=True)
class Layer:
    url: str
    digest: str


@dataclass(frozen=True)
class ComparedRevision:
    """A commit, an image or an interpreter."""

    label: str
    # A commit's subject.
    title: str = ""
    commit: str | None = None
    image: str | None = None
    layers: tuple[Layer, ...] = ()
    python: str | None = None


@dataclass(frozen=True)
class PullRequest:
    # As owner/name, if GitHub knows it.
    repository: str
    number: int


@dataclass(frozen=True)
class ComparisonPlan:
    kind: Kind
    between: Between
    # The base first, or the good one.
    sides: tuple[ComparedRevision, ...]
    rounds: int
    threshold: float
    metrics: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    # Paths in the repository. None is those that the workload names.
    definitions: tuple[str, ...] | None = None
    benchmarks: tuple[str, ...] = ()
    pull_request: PullRequest | None = None
    notes: tuple[str, ...] = ()
    # A reference to a secret that is Airflow's, and that a local runner may have inherited.
    github_token: str | None = None


@dataclass(frozen=True)
class PairSide:
    side: int
    revision: Revision | None = None


@dataclass(frozen=True)
class RevisionPair:
    number: int
    base: PairSide
    contender: PairSide
    # The names of its experiments, and of the benchmarks that it is about. Empty is all.
    cases: tuple[str, ...] = ()
    benchmarks: tuple[str, ...] = ()

    @property
    def entrants(self) -> dict[Role, PairSide]:
        return {"base": self.base, "contender": self.contender}


@dataclass(frozen=True)
class PairFinished:
    """The machine will run no more of a heat."""

    is_out_of_time: bool = False


@dataclass(frozen=True)
class Decision:
    """A heat is judged on its first `rounds`, with this share of the error rates."""

    rounds: int
    share: float


@dataclass(frozen=True)
class Conclusion:
    summary: str
    # Short enough to share a comment with other targets'.
    markdown: str
    # Why there is no answer, or only a part of one.
    error: str | None = None
    # Whether a comparison found something slower, changed or broken, or a limit was missed.
    has_failed: bool = False
    # Whether it found no failure, but left too much inconclusive to pass.
    is_undecided: bool = False
    # Whether `error` says that the two sides differ in a way that is not allowed.
    is_refused: bool = False


@dataclass(frozen=True)
class PairProgress:
    """What a listing of `FOLDER` says of the last heat."""

    heat: int
    rounds: int
    has_run: bool
    is_decided: bool
    is_concluded: bool

    @classmethod
    def of(cls, paths: list[str]) -> PairProgress:
        found = list(filter(None, map(_NAME.fullmatch, paths)))
        heat = max((int(match[1]) for match in found), default=0)
        own = [match for match in found if int(match[1]) == heat]
        notes = {match[2] for match in own}
        rounds = max((int(match[3] or 0) for match in own), default=0)
        return cls(heat, rounds, "ran" in notes, "decided" in notes, CONCLUSION in paths)


def pair_path(number: int, note: Literal["ran", "decided"] | None = None) -> str:
    return f"{FOLDER}/heat-{number:04}{'.' + note if note else ''}.json"


def round_path(heat: int, done: int) -> str:
    return f"{FOLDER}/heat-{heat:04}.round-{done:04}.json"

"""The messages of a comparison or a bisection, which measures pairs of revisions on one machine.

Airflow posts a pair. The machine marks each round that it finishes, and Airflow decides when there
have been enough. Airflow then posts the next pair, or the conclusion. In stored names, a comparison
is a `contest` and a pair is a `heat`.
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

# Keys of a record's `details`: its pair's number, and the definition files whose changes on its
# side were ignored.
PAIR_NUMBER = "heat"
SET_ASIDE = "set_aside"

_NAME = re.compile(rf"{FOLDER}/heat-(\d+)(?:\.(ran|decided|round-(\d+)))?\.json")


@dataclass(frozen=True)
class Layer:
    url: str
    digest: str


@dataclass(frozen=True)
class ComparedRevision:
    """One side of a comparison: a commit, an image or an interpreter."""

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
    """What is compared and how it is judged. It is stored in the target's plan."""

    kind: Kind
    between: Between
    # In order, starting with the base or the good revision.
    sides: tuple[ComparedRevision, ...]
    rounds: int
    threshold: float
    metrics: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    # Paths in the repository. None means those that the workload names.
    definitions: tuple[str, ...] | None = None
    benchmarks: tuple[str, ...] = ()
    pull_request: PullRequest | None = None
    notes: tuple[str, ...] = ()
    # A reference to Airflow's token. A local runner may have inherited it, and must hide it.
    github_token: str | None = None


@dataclass(frozen=True)
class PairSide:
    """One side of a pair: its index in `ComparisonPlan.sides`, and its fetched source."""

    side: int
    revision: Revision | None = None


@dataclass(frozen=True)
class RevisionPair:
    """Two sides for the machine to measure against each other. Pairs are numbered from 1."""

    number: int
    base: PairSide
    contender: PairSide
    # The names of its experiments, and of the benchmarks that it judges. Empty means all.
    cases: tuple[str, ...] = ()
    benchmarks: tuple[str, ...] = ()

    @property
    def by_role(self) -> dict[Role, PairSide]:
        return {"base": self.base, "contender": self.contender}


@dataclass(frozen=True)
class PairFinished:
    """The machine's note that it will run no more rounds of a pair."""

    is_out_of_time: bool = False


@dataclass(frozen=True)
class Decision:
    """Says to judge a pair on its first `rounds`, with this `share` of the allowed error rates."""

    rounds: int
    share: float


@dataclass(frozen=True)
class Conclusion:
    """The outcome of the whole comparison. The machine stops once this is stored."""

    summary: str
    # Short enough to share a pull request's comment with other targets.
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
    """The state of the newest pair, as a listing of `FOLDER` shows it. `pair` is its number."""

    pair: int
    rounds: int
    has_run: bool
    is_decided: bool
    is_concluded: bool

    @classmethod
    def of(cls, paths: list[str]) -> PairProgress:
        found = list(filter(None, map(_NAME.fullmatch, paths)))
        newest = max((int(match[1]) for match in found), default=0)
        own = [match for match in found if int(match[1]) == newest]
        notes = {match[2] for match in own}
        rounds = max((int(match[3] or 0) for match in own), default=0)
        return cls(newest, rounds, "ran" in notes, "decided" in notes, CONCLUSION in paths)


def pair_path(number: int, note: Literal["ran", "decided"] | None = None) -> str:
    return f"{FOLDER}/heat-{number:04}{'.' + note if note else ''}.json"


def round_path(pair: int, done: int) -> str:
    return f"{FOLDER}/heat-{pair:04}.round-{done:04}.json"

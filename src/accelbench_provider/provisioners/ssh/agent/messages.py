"""What Airflow and the host say to each other. None of it is a secret."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

# The whole command line, whatever is asked. The request and the agent follow on its input.
BOOTSTRAP = (
    "import json,sys;m=json.loads(sys.stdin.buffer.readline());exec(m['sources']['loader']);load(m)"
)
# Starts the line that holds the answer. A login script may print others.
ANSWER = "accelbench-answer:"

VENV = "venv"

# Bytes for caches and data, when there is nothing to install or pull.
ROOM_TO_RUN = 2 * 10**9


class HostError(Exception):
    """Its text has the cause and the remedy. `cause` is one of the ledger's."""

    def __init__(self, message: str, cause: str = "fatal") -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class HostRequirements:
    """What a run asks of the host."""

    runtime: str
    results: str
    free_disk: int
    scratch: str | None = None
    gpu: str | None = None
    count: int = 0
    locks_clocks: bool = False
    # The names of variables that hold a workload's secrets there.
    secrets: list[str] = field(default_factory=list)

    image: str | None = None
    keep_image: bool = False
    # The least and the greatest that the image's runner may speak.
    protocols: list[int] = field(default_factory=list)
    max_image_age: float | None = None

    python: str = "python3"
    system_packages: bool = False
    # The arguments of each `pip install`, in order: before the results are tried, and after.
    store_packages: list[str] = field(default_factory=list)
    installs: list[list[str]] = field(default_factory=list)


@dataclass(frozen=True)
class LeaseRequest:
    """An attempt's claim on the host. Other installations and releases read it too."""

    name: str
    zone: str
    owner: str
    group: str
    # For whoever queues behind it.
    title: str
    expires: float
    # The host fills these in.
    boot: str = ""
    arrived: float = 0.0
    scratch: str = ""
    runtime: str = ""


@dataclass(frozen=True)
class HostJob:
    ticket: LeaseRequest
    needs: HostRequirements
    plan: str
    attempt: int
    queue_deadline: float
    # When the host ends it, whatever has become of Airflow.
    deadline: float
    hold: float
    # For a virtual environment: the runner's source, by each file's path.
    runner: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> HostJob:
        parts = {
            "ticket": LeaseRequest(**fields["ticket"]),
            "needs": HostRequirements(**fields["needs"]),
        }
        return cls(**{**fields, **parts})

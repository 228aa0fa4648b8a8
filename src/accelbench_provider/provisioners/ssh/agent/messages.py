"""The messages between Airflow and the agent. None of them holds a secret."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

# The same for every request. It reads the agent's source and the request from stdin.
BOOTSTRAP = (
    "import json,sys;m=json.loads(sys.stdin.buffer.readline());exec(m['sources']['loader']);load(m)"
)
# Starts the line that holds the reply. A login script may print other lines.
REPLY_PREFIX = "accelbench-answer:"

VENV = "venv"

# Bytes for caches and data, when there is nothing to install or pull.
DISK_TO_RUN = 2 * 10**9


class HostError(Exception):
    """An error on the host, with its remedy in the message. `cause` is a ledger `Cause`."""

    def __init__(self, message: str, cause: str = "fatal") -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class HostRequirements:
    """What a run needs from the host."""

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
    # The protocol that the image's runner must have.
    protocol: int = 0
    max_image_age: float | None = None

    python: str = "python3"
    system_packages: bool = False
    # `store_packages` are installed first, to test the results location. `installs` then has the
    # arguments of each further `pip install`, in order.
    store_packages: list[str] = field(default_factory=list)
    installs: list[list[str]] = field(default_factory=list)


@dataclass(frozen=True)
class LeaseRequest:
    """An attempt's request for the host. Other installations and releases read these fields too."""

    name: str
    zone: str
    owner: str
    group: str
    # Shown to the runs that queue behind it.
    title: str
    expires: float
    # The host fills these in.
    boot: str = ""
    arrived: float = 0.0
    scratch: str = ""
    runtime: str = ""


@dataclass(frozen=True)
class HostJob:
    """Everything that the supervisor needs to run one attempt."""

    lease_request: LeaseRequest
    requirements: HostRequirements
    plan: str
    attempt: int
    queue_deadline: float
    # When the host ends the attempt, even if Airflow is gone.
    deadline: float
    hold: float
    # For a virtual environment: the runner's source, by each file's path.
    runner: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> HostJob:
        parts = {
            "lease_request": LeaseRequest(**fields["lease_request"]),
            "requirements": HostRequirements(**fields["requirements"]),
        }
        return cls(**{**fields, **parts})

"""What every kind of target does. What to do next is `lifecycle`'s decision, never theirs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.ledger import Cause
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.stores import Store, open_store

if TYPE_CHECKING:
    from accelbench_provider.provisioners.connections import AmazonAccess, Connection
    from accelbench_provider.provisioners.gcp.access import Access
    from accelbench_provider.provisioners.images import FoundImage

# `broken` exists but will never do its work. `unknown` could not be seen this time. `suspending` is
# being taken away by the cloud, which has not yet said why.
Phase = Literal[
    "absent", "queued", "booting", "running", "suspending", "broken", "deleting", "unknown"
]


class ProvisionError(AccelbenchError):
    """A cloud's error, sorted by what the caller should do about it, with its raw text."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class UnexpectedReply(ProvisionError):
    """A reply that could not be understood. The call may have taken effect, and is repeated."""

    def __init__(self, doing: str, error: Exception) -> None:
        said = " ".join(str(error).split())[:500]
        super().__init__(
            "slow_down", f"cannot {doing}: unexpected reply ({type(error).__name__}: {said})"
        )


class PartialListing(ProvisionError):
    """Some of a listing failed. What the rest found costs money all the same."""

    def __init__(
        self, cause: Cause, message: str, found: Sequence[Owned], zones: Sequence[str] = ()
    ) -> None:
        super().__init__(cause, message)
        self.found = list(found)
        # The zones that could not be listed. Empty if that is not known.
        self.zones = tuple(zones)


class Credentials(Protocol):
    """How provisioners, which know nothing of Airflow, come by its connections."""

    def google(self, connection: str | None, impersonation_chain: Sequence[str] | None) -> Access:
        """Raises `SpecError` if there is no such connection."""

    def amazon(self, connection: str | None) -> AmazonAccess:
        """Raises `SpecError` if there is no such connection, or no `aws` extra."""

    def connection(self, connection: str, kind: str) -> Connection:
        """Any other. `kind` is the type that the error for a missing one asks for."""


class StoreKeys(Protocol):
    """The settings that say how the results are reached."""

    @property
    def connection(self) -> str | None: ...

    @property
    def impersonation_chain(self) -> Sequence[str] | None: ...

    @property
    def aws_connection(self) -> str | None: ...


def store_opener(credentials: Credentials, keys: StoreKeys) -> Callable[[str], Store]:
    """Opens any results location. A connection is looked up when its bucket is first used."""
    return lambda location: open_store(
        location,
        lambda: credentials.google(keys.connection, keys.impersonation_chain).storage_client(),
        lambda: credentials.amazon(keys.aws_connection).client("s3"),
    )


@dataclass(frozen=True)
class Scope:
    """Whose machines these are."""

    installation: str
    files: GroupFiles
    credentials: Credentials

    @property
    def owner(self) -> str:
        """The installation, in a form that any cloud takes as a label."""
        return digest(self.installation, 16)

    @property
    def group(self) -> str:
        files = self.files
        return digest([self.installation, files.store.url, files.fleet, files.run, files.target])

    def attempt_name(self, number: int) -> str:
        return f"accelbench-{self.group}-{number}"


@dataclass(frozen=True)
class Placement:
    zone: str
    capacity: str
    workers: int = 1


@dataclass(frozen=True)
class Resource:
    """All that an attempt holds, known by its deterministic name."""

    name: str
    zone: str

    @classmethod
    def of(cls, attempt: Attempt) -> Resource:
        return cls(attempt.name, attempt.zone)


@dataclass(frozen=True)
class Owned:
    resource: Resource
    group: str
    expires: float
    # If the cloud returned no labels, only the group's ledger has the true expiry.
    is_labelled: bool = True


@dataclass(frozen=True)
class Observation:
    phase: Phase
    detail: str = ""
    # Why it is broken, or gone.
    cause: Cause = "lost"
    # False while a release would be refused, or is under way.
    releasable: bool = True
    # For one that is broken: that its machine is there all the same, and billed.
    has_machine: bool = False

    @property
    def is_up(self) -> bool:
        return self.has_machine or self.phase in ("booting", "running")

    @property
    def may_be_up(self) -> bool:
        return self.is_up or self.phase == "unknown"


class Provisioner(Protocol):
    """Each verb returns quickly, may be repeated, and raises only `ProvisionError`."""

    poll_interval: float
    # Names the limit on requests that it shares with other targets, if there is one.
    api: str | None
    is_emulated: bool

    def check(self, plan: Plan) -> Plan:
        """Find what can be found before renting, raising `SpecError`, and pin what could move."""

    def placements(self) -> list[Placement]:
        """Where attempts go, in the order of trying."""

    def start(self, attempt: Attempt) -> None:
        """Ask for the machine, and see to it that the runner starts there."""

    def observe(self, resource: Resource) -> Observation:
        """Look, and change nothing."""

    def release(self, resource: Resource) -> None:
        """Take the next step towards its being gone. That it is gone already is success."""

    def console_url(self, resource: Resource) -> str | None:
        """Where a person can look at it."""

    def how_to_reach(self, resource: Resource) -> str:
        """What a person types to get a shell on it."""

    def owned(self) -> list[Owned]:
        """List what `labels.listed` accepts. May raise `PartialListing`."""


class ImageProvisioner(Provisioner, Protocol):
    """That of an `ImageTarget`."""

    def find_image(self, reference: str) -> FoundImage:
        """Raises `MissingImage` if the registry has none."""

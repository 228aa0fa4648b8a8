"""The lifecycle's calls to a provisioner, with every failure turned into a `ProvisionError`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners.base import (
    Observation,
    Owned,
    Provisioner,
    ProvisionError,
    Resource,
    UnexpectedReply,
)


@contextmanager
def _doing(what: str) -> Iterator[None]:
    """A client can raise anything on a reply that it did not expect. That must end no task."""
    try:
        yield
    except AccelbenchError:
        raise
    except Exception as error:
        raise UnexpectedReply(what, error) from error


def start(provisioner: Provisioner, attempt: Attempt) -> None:
    with _doing(f"create {attempt.name}"):
        provisioner.start(attempt)


def observe(provisioner: Provisioner, resource: Resource) -> Observation:
    """An error gives `unknown`: even a denial says nothing of the machine."""
    try:
        with _doing(f"read {resource.name}"):
            return provisioner.observe(resource)
    except ProvisionError as error:
        return Observation("unknown", str(error))


def release(provisioner: Provisioner, resource: Resource) -> None:
    with _doing(f"delete {resource.name}"):
        provisioner.release(resource)


def owned(provisioner: Provisioner) -> list[Owned]:
    with _doing("list the machines"):
        return provisioner.owned()

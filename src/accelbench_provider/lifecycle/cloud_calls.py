"""Calls a provisioner, and turns any unexpected exception into a `ProvisionError`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners.base import (
    Observation,
    OwnedResource,
    Provisioner,
    ProvisionError,
    Resource,
    UnexpectedReply,
)


@contextmanager
def _wrapping_errors(doing: str) -> Iterator[None]:
    # A client can raise anything on a reply that it did not expect. That must not end a task.
    try:
        yield
    except AccelbenchError:
        raise
    except Exception as error:
        raise UnexpectedReply(doing, error) from error


def start(provisioner: Provisioner, attempt: Attempt) -> None:
    with _wrapping_errors(f"create {attempt.name}"):
        provisioner.start(attempt)


def observe(provisioner: Provisioner, resource: Resource) -> Observation:
    """Observe a resource. Any error gives `unknown`: even a denial says nothing about it."""
    try:
        with _wrapping_errors(f"read {resource.name}"):
            return provisioner.observe(resource)
    except ProvisionError as error:
        return Observation("unknown", str(error))


def release(provisioner: Provisioner, resource: Resource) -> None:
    with _wrapping_errors(f"delete {resource.name}"):
        provisioner.release(resource)


def owned(provisioner: Provisioner) -> list[OwnedResource]:
    with _wrapping_errors("list the machines"):
        return provisioner.owned()

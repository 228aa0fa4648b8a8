"""The registry of the kinds of target. A new cloud adds one entry here (docs/adding-a-target.md).

Parsing, provisioning, `doctor` and the emulator all find a target's code through it. Entries hold
names, so a cloud's libraries are imported only when one of its targets is used.
"""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple


class TargetKind(NamedTuple):
    """Where the parts of one kind of target are. Each part is a name that `load` takes."""

    # The name of its folder in `provisioners/` and in `emulator/`.
    cloud: str
    # Its subclass of `Target`.
    spec: str
    # Its `Provisioner`, which is called with a target and a `Scope`.
    provisioner: str
    # Its `Doctor`. Kinds that name the same one are checked together.
    doctor: str
    # Its `EmulatorBackend`. None if the emulator's core serves it, or if it needs no emulation.
    emulator: str | None = None
    # The extra of accelbench that installs its libraries.
    extra: str | None = None


# By the key that selects the kind in a fleet file. The first key that a target has decides.
TARGET_KINDS = {
    "local": TargetKind(
        cloud="local",
        spec=".spec.targets.local:Local",
        provisioner=".provisioners.local.provisioner:LocalProvisioner",
        doctor=".provisioners.local.doctor:check_targets",
    ),
    "host": TargetKind(
        cloud="ssh",
        spec=".spec.targets.ssh:SshHost",
        provisioner=".provisioners.ssh.provisioner:SshProvisioner",
        doctor=".provisioners.ssh.doctor:check_targets",
        emulator=".emulator.ssh.backend:SshBackend",
        extra="ssh",
    ),
    "ec2": TargetKind(
        cloud="aws",
        spec=".spec.targets.ec2:Ec2",
        provisioner=".provisioners.aws.provisioner:Ec2Provisioner",
        doctor=".provisioners.aws.doctor:check_targets",
        emulator=".emulator.aws.backend:AwsBackend",
        extra="aws",
    ),
    "gpu": TargetKind(
        cloud="gcp",
        spec=".spec.targets.gke:GkePool",
        provisioner=".provisioners.gcp.gke.provisioner:GkeProvisioner",
        doctor=".provisioners.gcp.doctor:check_targets",
    ),
    "tpu": TargetKind(
        cloud="gcp",
        spec=".spec.targets.tpu:TpuVm",
        provisioner=".provisioners.gcp.tpu.provisioner:TpuProvisioner",
        doctor=".provisioners.gcp.doctor:check_targets",
    ),
}


def kind_of(target: object) -> TargetKind:
    """Return the entry for the target's class, or for its nearest registered base class."""
    by_class = {kind.spec.rpartition(":")[2]: kind for kind in TARGET_KINDS.values()}
    for base in type(target).__mro__:
        if base.__name__ in by_class:
            return by_class[base.__name__]
    raise LookupError(f"{type(target).__name__} is not a kind of target. Add it to TARGET_KINDS.")


def load(name: str) -> Any:
    """Import and return `module:attribute`. A leading dot stands for this package."""
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module, __package__), attribute)

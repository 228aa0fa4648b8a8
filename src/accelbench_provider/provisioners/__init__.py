"""One module or package for each kind of target."""

from __future__ import annotations

import importlib

from accelbench_provider.provisioners.base import Provisioner, Scope
from accelbench_provider.spec.targets import GkePool, Local, Target, TpuVm

# Imported when needed: a cloud's clients are slow to load, and may not be installed.
_PROVISIONERS: dict[type[Target], tuple[str, str]] = {
    Local: ("local", "LocalProvisioner"),
    TpuVm: ("google.tpu", "TpuProvisioner"),
    GkePool: ("google.gke", "GkeProvisioner"),
}


def provisioner_for(target: Target, scope: Scope) -> Provisioner:
    module, name = next(found for kind, found in _PROVISIONERS.items() if isinstance(target, kind))
    provisioner: Provisioner = getattr(importlib.import_module(f"{__name__}.{module}"), name)(
        target, scope
    )
    return provisioner

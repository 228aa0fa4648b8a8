"""One module or package for each kind of target."""

from __future__ import annotations

import importlib

from accelbench_provider.provisioners.base import Provisioner, Scope
from accelbench_provider.provisioners.connections import needing_extras
from accelbench_provider.spec.targets import Target

# By the name of the target's class. Imported when needed: a cloud's clients are slow to load, and
# may not be installed.
PROVISIONERS = {
    "Local": ("local.provisioner", "LocalProvisioner"),
    "SshHost": ("ssh.provisioner", "SshProvisioner"),
    "Ec2": ("aws.provisioner", "Ec2Provisioner"),
    "TpuVm": ("gcp.tpu", "TpuProvisioner"),
    "GkePool": ("gcp.gke", "GkeProvisioner"),
}


def provisioner_for(target: Target, scope: Scope) -> Provisioner:
    module, name = PROVISIONERS[target.kind_in(PROVISIONERS)]
    with needing_extras(target.label):
        kind = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    provisioner: Provisioner = kind(target, scope)
    return provisioner

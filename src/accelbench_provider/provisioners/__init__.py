"""Starting, observing and releasing machines, with one folder for each cloud.

Each folder has a `provisioner.py` (gcp has two, in `tpu/` and `gke/`), an `errors.py` that sorts
the cloud's errors by cause, and a `doctor.py`. `target_kinds.py` registers them.
"""

from __future__ import annotations

from accelbench_provider.provisioners.base import Provisioner, Scope
from accelbench_provider.provisioners.extras import requiring_extra
from accelbench_provider.spec.targets import Target
from accelbench_provider.target_kinds import kind_of, load


def provisioner_for(target: Target, scope: Scope) -> Provisioner:
    """Return the target's provisioner. Raises `SpecError` if a library or connection is missing."""
    kind = kind_of(target)
    with requiring_extra(kind.extra, target.label):
        provisioner_class = load(kind.provisioner)
    provisioner: Provisioner = provisioner_class(target, scope)
    return provisioner

"""Names the copies of a target in a mapped task group, whose folders are only numbered.

Tonight's `l4.0` may have been last night's `l4.1`. The name `l4.release=2.9` holds for both.
"""

from __future__ import annotations

import contextlib

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.layout import PLAN, GroupFiles
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.spec.machine_choice import label_of


def is_copy(files: GroupFiles) -> bool:
    """Tell whether a group is a copy. No target's own name has a dot."""
    return "." in files.target


def lasting_name(files: GroupFiles) -> str:
    """Return the name that a group has in every run. A copy with no plan has only its folder's."""
    # A damaged plan is reported when the records are read.
    with contextlib.suppress(FormatError):
        if is_copy(files) and (plan := files.get(PLAN, Plan)):
            return label_of(plan.target)
    return files.target

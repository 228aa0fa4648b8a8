"""`doctor`'s checks for local targets."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import cast

from accelbench_provider.provisioners.base import Scope
from accelbench_provider.provisioners.check_results import CheckFailed, CheckResult, run_check
from accelbench_provider.provisioners.doctor import DoctorContext, check_plan
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.targets import Local

_SEES_A_GPU = "import sys, torch; sys.exit(not torch.cuda.is_available())"


def check_targets(selections: Sequence[Selection], context: DoctorContext) -> Iterator[CheckResult]:
    """Check that each target's interpreter has torch, and that torch sees a GPU if it needs one."""
    for selection in selections:
        yield run_check("torch", selection.target.label, _check_torch, selection, context.scope)


def _check_torch(selection: Selection, scope: Scope) -> str:
    check_plan(selection, scope)
    target = cast(Local, selection.target)
    python = target.python or sys.executable
    if target.device != "cuda":
        return f"{python} has it"
    if subprocess.run([python, "-c", _SEES_A_GPU], capture_output=True, timeout=300).returncode:
        remedy = "Install a CUDA build of torch, and see that nvidia-smi lists the GPU."
        raise CheckFailed(f"the torch of {python} sees no GPU", remedy)
    return f"{python} has it, and it sees a GPU"

"""What will do the measuring: a rented machine's image, or this machine's torch."""

from __future__ import annotations

import subprocess
import sys
from datetime import datetime, timezone

from accelbench_provider.doctor.caller import Caller
from accelbench_provider.doctor.findings import Failed, is_refusal
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import ProvisionError, Scope
from accelbench_provider.provisioners.gcp.images import usable_image
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.targets import Local, Target
from accelbench_provider.spec.targets.google import GoogleTarget

_SEES_A_GPU = "import sys, torch; sys.exit(not torch.cuda.is_available())"


def check_image(caller: Caller, target: GoogleTarget) -> str:
    try:
        image = usable_image(target, caller.access)
    except ProvisionError as error:
        host, *path = str(target.image).split("/")
        if not (is_refusal(error) and host.endswith("-docker.pkg.dev") and len(path) > 2):
            raise
        raise Failed(
            str(error),
            f"gcloud artifacts repositories add-iam-policy-binding {path[1]} --project={path[0]} "
            f"--location={host.removesuffix('-docker.pkg.dev')} --member={caller.member} "
            "--role=roles/artifactregistry.reader",
        ) from None
    return f"{target.image} has the runner" + (
        f", and was built on {image.created:%Y-%m-%d}" if image.created else ""
    )


def check_listing(target: Target, scope: Scope) -> str:
    provisioner_for(target, scope).owned()
    return "teardown and the reaper can see what it holds"


def check_torch(target: Target, selection: Selection, scope: Scope) -> str:
    """Whatever the `plan` task asks of a machine that is not rented from Google Cloud."""
    run = Run(scope.files.fleet, scope.installation, datetime.now(timezone.utc), "")
    provisioner_for(target, scope).check(make_plan(run, selection.workloads, target, False))
    if not isinstance(target, Local):
        return "passes the checks of the plan task"
    python = target.python or sys.executable
    if target.device != "cuda":
        return f"{python} has it"
    if subprocess.run([python, "-c", _SEES_A_GPU], capture_output=True, timeout=300).returncode:
        remedy = "Install a CUDA build of torch, and see that nvidia-smi lists the GPU."
        raise Failed(f"the torch of {python} sees no GPU", remedy)
    return f"{python} has it, and it sees a GPU"

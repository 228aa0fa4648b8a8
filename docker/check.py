"""The build's last step: fail unless the image is what its tag and labels will say."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from accelbench_provider.protocol.plan import is_release
from accelbench_provider.runner.chips import ChipSlot
from accelbench_provider.runner.environment import CACHES, experiment_environment


def python(code: str) -> subprocess.CompletedProcess[str]:
    """Run code as an experiment on the CPU would, since a builder has no accelerator."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, CACHES).mkdir()
        variables = experiment_environment("cpu", True, {}, Path(scratch), 0, ChipSlot())
        command = [sys.executable, "-c", code]
        return subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True)


def problem() -> str | None:
    """Return what is wrong with the image, or None."""
    release, cuda = os.environ["ACCELBENCH_RELEASE"], os.environ.get("ACCELBENCH_CUDA")
    found = python("import torch; print(torch.__version__, torch.version.cuda)")
    if found.returncode:
        return "torch does not import"
    version, built_for = found.stdout.split()[-2:]
    if not is_release(version, release):
        return f"release {release} was asked for, and the image has torch {version}"
    if cuda and cuda != f"cu{built_for.replace('.', '')}":
        return f"{cuda} was asked for, and torch {version} was built for CUDA {built_for}"
    # An index that PyTorch has stopped building for goes on serving its last night.
    night = re.search(r"dev(\d{8})", version)
    if night and night[1] < os.environ.get("ACCELBENCH_OLDEST_NIGHT", ""):
        return f"the newest nightly in the index is {version}, so this build has been dropped"
    for module in (
        "accelbench_provider.runner.__main__",
        *os.environ["ACCELBENCH_IMPORTS"].split(),
    ):
        if python(f"import {module}").returncode:
            return f"{module} does not import beside torch {version}"
    print(f"accelbench: the image has torch {version}.")
    return None


if __name__ == "__main__":
    if cause := problem():
        sys.exit(f"accelbench: {cause}. Check --release, --cuda, --wheel and --index-url.")

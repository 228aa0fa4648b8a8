"""The folders and variables that the sandbox gets. Whatever is not listed here is withheld."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from accelbench_provider.protocol.secret_names import is_secret
from accelbench_provider.runner.sandbox.namespaces import NOBODY

# Not /run, /var, /root or /home, where tokens, logins and daemons' sockets are kept.
_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt", "/sys", "/workspace")
# Variables that find programs and libraries, describe the accelerator, or tune it.
_VARIABLES = re.compile(
    r"PATH|PYTHONPATH|LANG|TZ|CC|CXX|ACCELBENCH_(EMULATED_DEVICE|MODEL_PATH|SYSTEM_ROOT)"
    r"|NO_GCE_CHECK"
    r"|AWS_EC2_METADATA_DISABLED|(CHIPS_PER_)?HOST_BOUNDS|TORCH\w*"
    r"|(LC|LD|CUDA|CUDNN|CUBLAS|NVIDIA|NCCL|TPU|LIBTPU|XLA|PJRT|PYTORCH|TRITON)_\w+"
    r"|(OMP|GOMP|KMP|MKL|DNNL|ONEDNN|OPENBLAS|MALLOC)_\w+"
)


def folders() -> list[str]:
    """List the folders that the sandbox may read, with none inside another."""
    package = Path(__file__).parents[2]
    wanted = {*map(Path, (*_FOLDERS, sys.prefix, sys.base_prefix)), package}
    return sorted(str(path) for path in wanted if path.is_dir() and not wanted & {*path.parents})


def variables(scratch: Path) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if _VARIABLES.fullmatch(name) and not is_secret(name, value)
    }
    return kept | {"HOME": str(scratch / "home"), "USER": "nobody"}


def hand_over(scratch: Path) -> None:
    """Make the sandbox's user the owner of the scratch folder, without following links."""
    (scratch / "home").mkdir(exist_ok=True)
    os.chown(scratch, NOBODY, NOBODY)
    for parent, inner, files in os.walk(scratch):
        for name in (*inner, *files):
            os.chown(Path(parent, name), NOBODY, NOBODY, follow_symlinks=False)

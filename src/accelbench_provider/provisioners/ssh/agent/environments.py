"""Running the runner in a virtual environment that is made for one attempt."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from .folders import LeaseFolder, work_folder
from .messages import VENV, HostError, HostJob, HostRequirements
from .preflight import HostGpu, check_disk_space, scratch_of
from .processes import ATTEMPT_LABEL, Deadline, adopt_orphans, output_of

_INSPECT_SCRIPT = """
import importlib.util, json, sys
has = [name for name in ("ensurepip", "torch") if importlib.util.find_spec(name)]
print(json.dumps([sys.version_info[:2], has]))
"""
_OVERLAY_SCRIPT = """
import pathlib, sys
from accelbench_provider.runner.overlays import create
create(sys.executable, pathlib.Path(sys.argv[1]))
"""
_TEST_RESULTS_SCRIPT = """
import sys
from accelbench_provider.errors import AccelbenchError
from accelbench_provider.stores import open_store
try:
    open_store(sys.argv[1]).check_writable()
except (AccelbenchError, ImportError) as error:
    sys.exit(str(error))
"""
_MASK_SCRIPT = """
import os, pathlib, sys
work, log, *names = sys.argv[1:]
sys.path.insert(0, work)
from accelbench_provider.protocol.masking import Mask
from accelbench_provider.protocol.secret_names import inherited_secrets
mask = Mask([*(os.environ.get(name, "") for name in names), *inherited_secrets(os.environ)])
sys.stdout.buffer.write(mask.text(os.fsdecode(pathlib.Path(log).read_bytes())).encode())
"""


def check(requirements: HostRequirements) -> dict[str, Any]:
    """Check the interpreter and the disk space, and report whether the interpreter has torch."""
    python = os.path.expanduser(requirements.python)
    try:
        version, has = json.loads(output_of([python, "-I", "-c", _INSPECT_SCRIPT]).splitlines()[-1])
    except (OSError, ValueError, IndexError) as error:
        raise HostError(
            f"{python} does not work: {error}. Set `python` to one that does."
        ) from None
    if version < [3, 10]:
        raise HostError(
            f"{python} is Python {version[0]}.{version[1]}. Set `python` to 3.10 or later."
        )
    if not requirements.system_packages and "ensurepip" not in has:
        raise HostError(f"{python} cannot make a virtual environment. Install python3-venv there.")
    check_disk_space(
        scratch_of(requirements),
        requirements.free_disk,
        "Make room there, name another `scratch`, or lower `free_disk`.",
    )
    return {"runtime": VENV, "has_torch": "torch" in has}


def prepare(
    job: HostJob, folder: LeaseFolder, deadline: Deadline, gpus: list[HostGpu]
) -> tuple[list[str], dict[str, str]]:
    """Make the environment, and return the command that starts the runner, with its variables."""
    requirements, work = job.requirements, work_folder(job.lease_request)
    home, base = work / "venv", os.path.expanduser(requirements.python)
    python = str(home / "bin" / "python")
    variables = _variables(work, folder, gpus)
    adopt_orphans()

    def run(command: list[str], failure: str) -> None:
        if deadline.run(command, variables):
            raise deadline.failure(
                failure, output=masked_log(base, work, deadline.log, requirements.secrets)
            )

    def install(arguments: list[str]) -> None:
        pip = [python, "-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check"]
        run(
            [*pip, "--no-input", *arguments],
            f"pip cannot install {' '.join(arguments)}. Check `release`, `packages`, `index_url` "
            "and the host's disk.",
        )

    for name, text in job.runner.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(text, encoding="utf-8")
    venv_failed = f"{base} could not make a virtual environment."
    if requirements.system_packages:
        run([base, "-c", _OVERLAY_SCRIPT, str(home)], venv_failed)
    else:
        run([base, "-I", "-m", "venv", str(home)], venv_failed)
        packages = next(home.glob("lib/python*/site-packages"))
        (packages / "accelbench_provider").symlink_to(work / "accelbench_provider")
    if requirements.store_packages:
        install(requirements.store_packages)
        # Test this before installing torch, which takes minutes.
        run(
            [python, "-c", _TEST_RESULTS_SCRIPT, requirements.results],
            f"its user cannot write to {requirements.results}. Give it credentials that may.",
        )
    for arguments in requirements.installs:
        install(arguments)
    (work / "run").mkdir()
    return [python, "-m", "accelbench_provider.runner", f"--scratch={work / 'run'}"], variables


def masked_log(python: str, work: Path, log: Path, secrets: list[str]) -> str:
    """Return an installer's log with secrets masked, by the runner's own code in `work`.

    The installer saw the login's variables, and may have printed them.
    """
    try:
        return output_of([python, "-I", "-B", "-c", _MASK_SCRIPT, str(work), str(log), *secrets])
    except OSError as error:
        return f"Its output is withheld, since it could not be masked: {error}."


def _variables(work: Path, folder: LeaseFolder, gpus: list[HostGpu]) -> dict[str, str]:
    """Return variables that keep caches and temporary files in `work`, which is removed later."""
    (work / "tmp").mkdir()
    return {
        ATTEMPT_LABEL: str(folder.path),
        "TMPDIR": str(work / "tmp"),
        "XDG_CACHE_HOME": str(work / "cache"),
        "VIRTUAL_ENV": str(work / "venv"),
        "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus),
    }

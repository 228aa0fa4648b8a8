"""The runner in a virtual environment that is made for one attempt."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from .folders import Folder, work_of
from .messages import VENV, HostError, HostJob, HostRequirements
from .preflight import HostGpu, check_disk_space, scratch_of
from .processes import MEMBER, Deadline, adopt_orphans, ask

_SURVEY = """
import importlib.util, json, sys
has = [name for name in ("ensurepip", "torch") if importlib.util.find_spec(name)]
print(json.dumps([sys.version_info[:2], has]))
"""
_OVERLAY = """
import pathlib, sys
from accelbench_provider.runner.overlays import create
create(sys.executable, pathlib.Path(sys.argv[1]))
"""
_TRY_RESULTS = """
import sys
from accelbench_provider.errors import AccelbenchError
from accelbench_provider.stores import open_store
try:
    open_store(sys.argv[1]).check_writable()
except (AccelbenchError, ImportError) as error:
    sys.exit(str(error))
"""
_MASKED = """
import os, pathlib, sys
work, log, *names = sys.argv[1:]
sys.path.insert(0, work)
from accelbench_provider.protocol.masking import Mask
from accelbench_provider.protocol.secret_names import inherited_secrets
mask = Mask([*(os.environ.get(name, "") for name in names), *inherited_secrets(os.environ)])
sys.stdout.buffer.write(mask.text(os.fsdecode(pathlib.Path(log).read_bytes())).encode())
"""


def check(needs: HostRequirements) -> dict[str, Any]:
    python = os.path.expanduser(needs.python)
    try:
        version, has = json.loads(ask([python, "-I", "-c", _SURVEY]).splitlines()[-1])
    except (OSError, ValueError, IndexError) as error:
        raise HostError(
            f"{python} does not work: {error}. Set `python` to one that does."
        ) from None
    if version < [3, 10]:
        raise HostError(
            f"{python} is Python {version[0]}.{version[1]}. Set `python` to 3.10 or later."
        )
    if not needs.system_packages and "ensurepip" not in has:
        raise HostError(f"{python} cannot make a virtual environment. Install python3-venv there.")
    check_disk_space(
        scratch_of(needs),
        needs.free_disk,
        "Make room there, name another `scratch`, or lower `free_disk`.",
    )
    return {"runtime": VENV, "has_torch": "torch" in has}


def prepare(
    job: HostJob, folder: Folder, shift: Deadline, gpus: list[HostGpu]
) -> tuple[list[str], dict[str, str]]:
    """The command that runs the runner, and its variables."""
    needs, work = job.needs, work_of(job.ticket)
    home, base = work / "venv", os.path.expanduser(needs.python)
    python = str(home / "bin" / "python")
    variables = _variables(work, folder, gpus)
    adopt_orphans()

    def run(command: list[str], otherwise: str) -> None:
        if shift.run(command, variables):
            raise shift.failure(otherwise, output=masked_log(base, work, shift.log, needs.secrets))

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
    unmade = f"{base} could not make a virtual environment."
    if needs.system_packages:
        run([base, "-c", _OVERLAY, str(home)], unmade)
    else:
        run([base, "-I", "-m", "venv", str(home)], unmade)
        packages = next(home.glob("lib/python*/site-packages"))
        (packages / "accelbench_provider").symlink_to(work / "accelbench_provider")
    if needs.store_packages:
        install(needs.store_packages)
        # Before torch, which takes minutes.
        run(
            [python, "-c", _TRY_RESULTS, needs.results],
            f"its user cannot write to {needs.results}. Give it credentials that may.",
        )
    for arguments in needs.installs:
        install(arguments)
    (work / "run").mkdir()
    return [python, "-m", "accelbench_provider.runner", f"--scratch={work / 'run'}"], variables


def masked_log(python: str, work: Path, log: Path, secrets: list[str]) -> str:
    """An installer's log, masked by the runner's code in `work`. It saw the login's variables."""
    try:
        return ask([python, "-I", "-B", "-c", _MASKED, str(work), str(log), *secrets])
    except OSError as error:
        return f"Its output is withheld, since it could not be masked: {error}."


def _variables(work: Path, folder: Folder, gpus: list[HostGpu]) -> dict[str, str]:
    """What libraries would keep in /tmp or the user's home goes with the attempt."""
    (work / "tmp").mkdir()
    return {
        MEMBER: str(folder.path),
        "TMPDIR": str(work / "tmp"),
        "XDG_CACHE_HOME": str(work / "cache"),
        "VIRTUAL_ENV": str(work / "venv"),
        "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus),
    }

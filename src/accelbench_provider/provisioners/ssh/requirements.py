"""Working out what a run needs from its host, and the source that is sent there."""

from __future__ import annotations

from pathlib import Path

from accelbench_provider.protocol.plan import PROTOCOL, Plan
from accelbench_provider.provisioners.images import max_age_of
from accelbench_provider.provisioners.ssh.agent.messages import DISK_TO_RUN, HostRequirements
from accelbench_provider.spec.software import LIBRARIES, NIGHTLY_PINS, STORE_CLIENTS, docker_folder
from accelbench_provider.spec.targets.ssh import SshHost
from accelbench_provider.stores import scheme_of

# Bytes for torch with CUDA's libraries, both packed and unpacked.
DISK_TO_INSTALL = 20 * 10**9

_PACKAGE = Path(__file__).parents[2]


def host_requirements(target: SshHost, plan: Plan, results: str) -> HostRequirements:
    client = STORE_CLIENTS.get(scheme_of(results))
    installs = [list(target.packages)] if target.packages else []
    if target.torch:
        nightly = ["--pre"] if target.release == "nightly" else []
        torch = [*nightly, f"--index-url={target.index_url}", *target.torch]
        # torch is named again, so that no library can install another version of it.
        installs = [torch, [*target.torch, *LIBRARIES, *target.packages]]
        if nightly:
            # pip keeps these, unless torch or `packages` needs another. `<=` suits an older Python.
            pins = (docker_folder() / NIGHTLY_PINS).read_text().replace("==", "<=").split()
            installs.insert(0, ["--no-deps", *pins])
    return HostRequirements(
        runtime=target.runtime,
        results=results,
        free_disk=target.free_disk or (DISK_TO_RUN if target.system_packages else DISK_TO_INSTALL),
        scratch=target.scratch,
        gpu=target.gpu,
        count=target.chips_per_host or 0,
        locks_clocks="lock" in plan.tuning,
        secrets=list(target.secret_variables),
        image=target.image,
        keep_image=target.keep_image,
        protocol=PROTOCOL,
        max_image_age=max_age_of(target),
        python=target.python or "python3",
        system_packages=target.system_packages,
        store_packages=[client] if client else [],
        installs=installs,
    )


def as_emulated(target: SshHost) -> SshHost:
    """Adapt a target to the emulator, which lacks the real host's folders and installs nothing."""
    fields: dict[str, object] = {"scratch": None, "free_disk": target.free_disk or 10**8}
    if target.is_venv:
        fields |= dict.fromkeys(("python", "packages", "torch", "index_url", "cuda"))
        fields["system_packages"] = True
    return target.changed(**fields)


def runner_source() -> dict[str, str]:
    """Return the runner's files from this installation, so that both sides share one protocol."""
    files = [_PACKAGE / "__init__.py", _PACKAGE / "errors.py"]
    packages = ("runner", "protocol", "stores", "formats")
    files += [file for part in packages for file in (_PACKAGE / part).rglob("*.py")]
    return {f.relative_to(_PACKAGE.parent).as_posix(): f.read_text(encoding="utf-8") for f in files}

"""Overlays: virtual environments that see an interpreter's packages and install their own apart.

This file is also run as a script, by any interpreter, to list its packages. So it imports nothing
from accelbench.
"""

from __future__ import annotations

import importlib.metadata
import json
import os
import platform
import re
import site
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

TIMEOUT = 300.0

# Python reads .pth files in name order, and a build's own must come before this one.
_PATHS = "zz-accelbench-overlay.pth"
_SCRIPT = """#!{python}
import sys
from importlib.metadata import EntryPoint
sys.exit(EntryPoint("", {target!r}, "").load()())
"""


@dataclass(frozen=True)
class Packages:
    """The packages that an interpreter can import, and its Python version."""

    python: str
    # Each package's version, except for `own`: those that were installed from the checkout.
    versions: dict[str, str]
    own: tuple[str, ...]
    # Those of `versions` that the overlay itself holds.
    added: dict[str, str]
    # Editable packages that the underlying interpreter also has, whose copy may be the one
    # imported.
    shadowed: tuple[str, ...]


def create(python: str, folder: Path) -> str:
    """Create an overlay on `python` in `folder`, and return its interpreter."""
    below = _ask(python)
    _run([python, "-I", "-m", "venv", "--clear", "--without-pip", str(folder)])
    own = folder / "bin" / "python"
    (packages,) = folder.glob("lib/python*/site-packages")
    lines = (f"import site; site.addsitedir({path!r})\n" for path in below["sites"])
    (packages / _PATHS).write_text("".join(lines))
    # Every side is timed by this runner's code, whichever its image holds.
    (packages / "accelbench_provider").symlink_to(Path(__file__).resolve().parents[1])
    # Otherwise `pip` and `torchrun` would start the underlying interpreter, and miss the overlay.
    for name, target in below["scripts"].items():
        script = own.with_name(name)
        if not script.exists():
            script.write_text(_SCRIPT.format(python=own, target=target))
            script.chmod(0o755)
    return str(own)


def survey(python: str, checkout: str | None) -> Packages:
    """List an interpreter's packages, setting apart those installed from `checkout`."""
    answer = _ask(python)
    home = checkout and os.path.realpath(checkout)
    versions, own, added = {}, [], dict[str, str]()
    for name, (version, origin, is_added) in answer["packages"].items():
        if home and Path(os.path.realpath(origin)).is_relative_to(home):
            own.append(name)
        else:
            versions[name] = version
            added |= {name: version} if is_added else {}
    shadowed = tuple(name for name in own if name in answer["shadowed"])
    return Packages(answer["python"], versions, tuple(own), added, shadowed)


def _ask(python: str) -> Any:
    return json.loads(_run([python, "-I", __file__]).splitlines()[-1])


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} does not answer") from None
    if done.returncode:
        raise OSError(f"{command[0]} does not work: {(done.stderr or done.stdout)[-500:].strip()}")
    return done.stdout


def _describe() -> dict[str, Any]:
    packages: dict[str, tuple[str, str, bool]] = {}
    scripts: dict[str, str] = {}
    editable, shadowed = set(), []
    for package in importlib.metadata.distributions():
        name = re.sub(r"[-.]", "_", package.metadata["Name"] or "").lower()
        place = str(package.locate_file(""))
        if name in editable and place.endswith("-packages"):
            shadowed.append(name)
        if name and name not in packages:
            direct = json.loads(package.read_text("direct_url.json") or "{}")
            if direct.get("dir_info", {}).get("editable"):
                editable.add(name)
            url = direct.get("url", "")
            origin = unquote(urlsplit(url).path) if url.startswith("file:") else place
            packages[name] = (package.version, origin, place == sysconfig.get_path("purelib"))
            for entry in package.entry_points.select(group="console_scripts"):
                scripts.setdefault(os.path.basename(entry.name), entry.value)
    known = site.getsitepackages()
    if sys.prefix == sys.base_prefix:
        known.append(site.getusersitepackages())
    sites = [path for path in known if os.path.isdir(path)]
    answer = {"packages": packages, "scripts": scripts, "sites": sites, "shadowed": shadowed}
    return {"python": platform.python_version(), **answer}


if __name__ == "__main__":
    print(json.dumps(_describe()))

"""The build context: the folder that Docker, Podman or Cloud Build builds from."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from accelbench_provider.images.recipe import Recipe
from accelbench_provider.spec.software import docker_folder

_PACKAGE = Path(__file__).parents[1]


@contextmanager
def build_context(recipe: Recipe) -> Iterator[Path]:
    """Yield a temporary folder with the Dockerfile, the user's wheels and this package.

    The image gets the code that is running now, so that both sides share one protocol.
    """
    bytecode = shutil.ignore_patterns("__pycache__")
    with tempfile.TemporaryDirectory(prefix="accelbench-image-") as name:
        folder = Path(name, "context")
        shutil.copytree(docker_folder(), folder, ignore=bytecode)
        # An installation may be read-only, and copytree has copied that.
        folder.chmod(0o755)
        shutil.copytree(_PACKAGE, folder / _PACKAGE.name, ignore=bytecode)
        (folder / "wheels").mkdir()
        # Cloud Build drops empty folders.
        (folder / "wheels" / ".keep").touch()
        for wheel in recipe.wheel_files:
            shutil.copyfile(wheel, folder / "wheels" / wheel.name)
        yield folder

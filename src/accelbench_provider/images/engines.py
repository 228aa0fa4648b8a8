"""Building on this machine, with Docker or Podman."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.images.context import build_context
from accelbench_provider.images.recipe import Recipe
from accelbench_provider.spec.values import format_duration

ENGINES = ("docker", "podman")
# Every TPU VM and GPU node has this platform, whatever this machine has.
PLATFORM = "--platform=linux/amd64"
ANSWER_TIMEOUT = 60


class BuildFailed(AccelbenchError):
    """An image was not built, or not pushed."""


def find_engine(asked: str | None = None) -> str:
    """Return the first engine that works. Docker's client is often installed with no daemon."""
    reasons = []
    for engine in [asked] if asked else ENGINES:
        if reason := _why_unusable(engine):
            reasons.append(reason)
        else:
            return engine
    raise SpecError(f"{', and '.join(reasons)}. Set one up, or use --builder cloud-build.")


def commands(engine: str, recipe: Recipe, push: bool, ca_bundle: Path | None) -> list[list[str]]:
    """Return the commands that build and push an image. They run in the build context."""
    secrets = [f"--secret=id=ca-bundle,src={ca_bundle.absolute()}"] if ca_bundle else []
    build = [engine, "build", PLATFORM, *recipe.flags(), *secrets, "."]
    return [build, *([engine, "push", name] for name in recipe.names if push)]


def build_here(
    engine: str, recipe: Recipe, push: bool, ca_bundle: Path | None, timeout: float
) -> None:
    """Build the image, and push it if asked. Each command gets `timeout` seconds."""
    # Before Docker 23, the builder that knows `RUN --mount` has to be asked for.
    variables = os.environ | {"DOCKER_BUILDKIT": "1"}
    with build_context(recipe) as folder:
        for command in commands(engine, recipe, push, ca_bundle):
            try:
                done = subprocess.run(
                    command, cwd=folder, env=variables, stdout=sys.__stderr__, timeout=timeout
                )
            except subprocess.TimeoutExpired:
                raise BuildFailed(
                    f"{recipe.image}: `{engine} {command[1]}` did not end within "
                    f"{format_duration(timeout)}. Check the network, or raise --timeout."
                ) from None
            if done.returncode:
                login = (
                    f" Log in with `{engine} login` if it was denied." if "push" in command else ""
                )
                raise BuildFailed(
                    f"{recipe.image}: `{engine} {command[1]}` exited with status "
                    f"{done.returncode}. Its reason is above.{login}"
                )


def _why_unusable(engine: str) -> str | None:
    if not shutil.which(engine):
        return f"{engine} is not installed"
    try:
        done = subprocess.run(
            [engine, "version"], capture_output=True, text=True, timeout=ANSWER_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        return f"{engine} does not answer"
    last_line = done.stderr.strip().rpartition("\n")[2]
    return f"{engine} does not work ({last_line})" if done.returncode else None

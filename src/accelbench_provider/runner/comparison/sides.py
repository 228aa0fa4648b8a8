"""Prepares each side of a comparison: its interpreter, checkout, definitions and build."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from accelbench_provider.protocol.comparison import SET_ASIDE, ComparedRevision, PairSide
from accelbench_provider.protocol.workspace import Revision
from accelbench_provider.runner import overlays
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.comparison import definitions, images
from accelbench_provider.runner.workspace import (
    SETUP_ERRORS,
    NotReady,
    PreparedWorkspace,
    WorkspaceSetup,
    failure_of,
)


class ComparisonSetup(WorkspaceSetup):
    """Prepares a workspace for each side, so that neither sees what the other installs.

    `setup` fills an overlay on the interpreter, and each side's `build` another on top of that.
    """

    def __init__(self, channel: Channel, scratch: Path) -> None:
        super().__init__(channel, scratch)
        assert channel.plan.contest
        self._comparison = channel.plan.contest
        self._workload = channel.plan.workloads[0]
        self._workspace = self._workload.workspace
        self._folder = scratch / "sides"
        self._revisions: dict[int, Revision | None] = {0: self._workspace.revision}
        self._ready: dict[int, PreparedWorkspace] = {}
        self._start: PreparedWorkspace | None = None
        # The workspace after `setup`, if the sides are commits and so share it.
        self._shared: PreparedWorkspace | None = None
        self._is_setup_in_checkout = False

    def enter(self, sides: Sequence[PairSide]) -> None:
        """Prepare these sides. Deletes the images of other sides, since a disk holds only a few."""
        for number in self._ready.keys() - {side.side for side in sides}:
            if self._comparison.sides[number].layers:
                shutil.rmtree(self._folder / str(number), ignore_errors=True)
                del self._ready[number]
        for side in sides:
            self._revisions[side.side] = side.revision
            self.workspace(0, side.side)

    def prepare(self) -> None:
        """Do nothing: each side is prepared when `workspace` first asks for it."""

    def prepare_for_sandbox(self) -> None:
        """Stage the data. If the base is trusted, also run its `setup`, which needs a network."""
        sandbox = self._channel.plan.sandbox
        assert sandbox
        with self._timed(0):
            try:
                start = self._staged()
                if not start.failure and self._comparison.sides[0].commit not in sandbox.commits:
                    self._shared = self._set_up(start, 0, self._folder / "0")
            except SETUP_ERRORS as error:
                self._start = PreparedWorkspace(Path.cwd(), failure=failure_of(error))

    def workspace(self, workload: int, revision: int = 0) -> PreparedWorkspace:
        if revision not in self._ready:
            side = self._comparison.sides[revision]
            with self._timed(0):
                try:
                    self._ready[revision] = self._make(revision, side)
                except SETUP_ERRORS as error:
                    failed = PreparedWorkspace(Path.cwd(), revision=side.commit, image=side.image)
                    self._ready[revision] = replace(failed, failure=failure_of(error))
        return self._ready[revision]

    def _make(self, number: int, side: ComparedRevision) -> PreparedWorkspace:
        start, folder = self._staged(), self._folder / str(number)
        if start.failure:
            return start
        if self._comparison.between == "commits":
            self._shared = self._shared or self._set_up(start, 0, self._folder / "0")
            prepared = self._shared
            if number:
                prepared = self._with_base_definitions(self._checked_out(prepared, number, folder))
            if number and self._is_setup_in_checkout:
                # `setup` wrote into the base's checkout, perhaps from the base's code. Run it again
                # here.
                prepared = replace(
                    prepared, python=overlays.create(prepared.python, folder / "set-up")
                )
                self._run("setup", self._workspace.setup, self._workload, prepared, folder)
        else:
            python = self._interpreter(side, folder / "image")
            prepared = self._set_up(replace(start, python=python, image=side.image), number, folder)
        python = overlays.create(prepared.python, folder / "built")
        prepared = replace(prepared, python=python, installed=set())
        self._run("build", self._workspace.build, self._workload, prepared, folder)
        packages = overlays.survey(python, prepared.folders.get("source"))
        for name in packages.shadowed:
            error = f"the machine has its own {name}, which can hide an editable one. Leave out -e"
            raise NotReady("failed", error, "build")
        return replace(prepared, packages=packages)

    def _staged(self) -> PreparedWorkspace:
        """Return the workspace that all sides start from, with only the secrets and the data."""
        if self._start is None:
            # After a reboot, what the last runner left may be half done.
            shutil.rmtree(self._folder, ignore_errors=True)
            (start,) = self._open_secrets()
            data = self._folder / "data"
            self._start = start if start.failure else self._stage(self._workspace, start, data)
        return self._start

    def _interpreter(self, side: ComparedRevision, root: Path) -> str:
        """Return a side's Python, unpacking its image into `root` if that is necessary."""
        plan = self._channel.plan
        if side.python:
            return side.python
        # The emulator's images hold nothing.
        if side.image == plan.image or (plan.emulated and not side.layers):
            return sys.executable
        self._channel.log(f"Fetching {side.image}")
        return images.unpack(side.layers, root, self._check_time)

    def _set_up(self, start: PreparedWorkspace, number: int, folder: Path) -> PreparedWorkspace:
        prepared = self._checked_out(start, number, folder)
        prepared = replace(prepared, python=overlays.create(prepared.python, folder / "set-up"))
        before = _listing(folder / "source")
        self._run("setup", self._workspace.setup, self._workload, prepared, folder)
        if self._comparison.between == "commits" and self._workspace.setup:
            self._is_setup_in_checkout = _listing(folder / "source") != before
            for name in overlays.survey(prepared.python, prepared.folders["source"]).own:
                error = f"setup installs {name} from the base's checkout, so both sides would "
                raise NotReady("failed", f"{error}measure it. Move that line to `build`", "setup")
        return prepared

    def _checked_out(
        self, prepared: PreparedWorkspace, number: int, folder: Path
    ) -> PreparedWorkspace:
        revision = self._revisions[number]
        shutil.rmtree(folder / "source", ignore_errors=True)
        return self._check_out(
            replace(self._workspace, revision=revision), prepared, folder / "source"
        )

    def _with_base_definitions(self, prepared: PreparedWorkspace) -> PreparedWorkspace:
        base_copy, revision = self._folder / "definitions", self._workspace.revision
        assert revision
        if not base_copy.exists():
            self._unpack(revision.bundle, base_copy)
        paths = self._comparison.definitions
        if paths is None:
            paths = definitions.definition_paths(self._workload, base_copy)
        changed = definitions.copy_from_base(paths, base_copy, Path(prepared.folders["source"]))
        # The detail is empty if no definition differed, and absent if none was copied.
        return replace(prepared, details={SET_ASIDE: "\n".join(changed)} if paths else {})


def _listing(folder: Path) -> dict[Path, int]:
    """Return each file's modification time, to tell whether `setup` changed the checkout."""
    files = (path for path in folder.rglob("*") if not {".git", "__pycache__"} & {*path.parts})
    return {path: path.lstat().st_mtime_ns for path in files if not path.is_dir()}

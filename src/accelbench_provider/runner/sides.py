"""Making each side of a contest ready: its interpreter, checkout, definitions and build."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from accelbench_provider.protocol.comparison import SET_ASIDE, ComparedRevision, PairSide
from accelbench_provider.protocol.workspace import Revision
from accelbench_provider.runner import definitions, images, overlays
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.workspace import (
    FAULTS,
    NotReady,
    PreparedWorkspace,
    WorkspaceSetup,
    trial_of,
)


class Sides(WorkspaceSetup):
    """Nothing is installed where another side would see it. `setup` fills an overlay on the
    interpreter, and each side's `build` another on top of that."""

    def __init__(self, channel: Channel, scratch: Path) -> None:
        super().__init__(channel, scratch)
        assert channel.plan.contest
        self._contest = channel.plan.contest
        self._workload = channel.plan.workloads[0]
        self._workspace = self._workload.workspace
        self._folder = scratch / "sides"
        self._revisions: dict[int, Revision | None] = {0: self._workspace.revision}
        self._ready: dict[int, PreparedWorkspace] = {}
        self._start: PreparedWorkspace | None = None
        # What `setup` made, where the sides share it.
        self._shared: PreparedWorkspace | None = None
        self._is_setup_in_checkout = False

    def enter(self, entrants: Sequence[PairSide]) -> None:
        """Make these ready. Other sides' images go, since a disk holds few."""
        for side in self._ready.keys() - {entrant.side for entrant in entrants}:
            if self._contest.sides[side].layers:
                shutil.rmtree(self._folder / str(side), ignore_errors=True)
                del self._ready[side]
        for entrant in entrants:
            self._revisions[entrant.side] = entrant.revision
            self.site(0, entrant.side)

    def prepare(self) -> None:
        """Each side is made ready when it is first asked for."""

    def prepare_for_sandbox(self) -> None:
        """Stage the data. If the base is trusted, also run its `setup`, which needs a network."""
        sandbox = self._channel.plan.sandbox
        assert sandbox
        with self._timed(0):
            try:
                start = self._staged()
                if not start.failure and self._contest.sides[0].commit not in sandbox.commits:
                    self._shared = self._set_up(start, 0, self._folder / "0")
            except FAULTS as error:
                self._start = PreparedWorkspace(Path.cwd(), failure=trial_of(error))

    def site(self, workload: int, revision: int = 0) -> PreparedWorkspace:
        if revision not in self._ready:
            side = self._contest.sides[revision]
            with self._timed(0):
                try:
                    self._ready[revision] = self._make(revision, side)
                except FAULTS as error:
                    failed = PreparedWorkspace(Path.cwd(), revision=side.commit, image=side.image)
                    self._ready[revision] = replace(failed, failure=trial_of(error))
        return self._ready[revision]

    def _make(self, number: int, side: ComparedRevision) -> PreparedWorkspace:
        start, folder = self._staged(), self._folder / str(number)
        if start.failure:
            return start
        if self._contest.between == "commits":
            self._shared = self._shared or self._set_up(start, 0, self._folder / "0")
            site = self._shared
            if number:
                site = self._with_base_definitions(self._checked_out(site, number, folder))
            if number and self._is_setup_in_checkout:
                # What it made there may have come from the base's code, so it cannot be copied.
                site = replace(site, python=overlays.create(site.python, folder / "set-up"))
                self._run("setup", self._workspace.setup, self._workload, site, folder)
        else:
            python = self._interpreter(side, folder / "image")
            site = self._set_up(replace(start, python=python, image=side.image), number, folder)
        python = overlays.create(site.python, folder / "built")
        site = replace(site, python=python, installed=set())
        self._run("build", self._workspace.build, self._workload, site, folder)
        packages = overlays.survey(python, site.folders.get("source"))
        for name in packages.shadowed:
            error = f"the machine has its own {name}, which can hide an editable one. Leave out -e"
            raise NotReady("failed", error, "build")
        return replace(site, packages=packages)

    def _staged(self) -> PreparedWorkspace:
        if self._start is None:
            # After a reboot, what the last runner left may be half done.
            shutil.rmtree(self._folder, ignore_errors=True)
            (start,) = self._open_secrets()
            data = self._folder / "data"
            self._start = start if start.failure else self._stage(self._workspace, start, data)
        return self._start

    def _interpreter(self, side: ComparedRevision, root: Path) -> str:
        plan = self._channel.plan
        if side.python:
            return side.python
        # The emulator's images hold nothing.
        if side.image == plan.image or (plan.emulated and not side.layers):
            return sys.executable
        self._channel.log(f"Fetching {side.image}")
        return images.unpack(side.layers, root, self._check_time)

    def _set_up(self, start: PreparedWorkspace, number: int, folder: Path) -> PreparedWorkspace:
        site = self._checked_out(start, number, folder)
        site = replace(site, python=overlays.create(site.python, folder / "set-up"))
        before = _listing(folder / "source")
        self._run("setup", self._workspace.setup, self._workload, site, folder)
        if self._contest.between == "commits" and self._workspace.setup:
            self._is_setup_in_checkout = _listing(folder / "source") != before
            for name in overlays.survey(site.python, site.folders["source"]).own:
                error = f"setup installs {name} from the base's checkout, so both sides would "
                raise NotReady("failed", f"{error}measure it. Move that line to `build`", "setup")
        return site

    def _checked_out(self, site: PreparedWorkspace, number: int, folder: Path) -> PreparedWorkspace:
        revision = self._revisions[number]
        shutil.rmtree(folder / "source", ignore_errors=True)
        return self._check_out(replace(self._workspace, revision=revision), site, folder / "source")

    def _with_base_definitions(self, site: PreparedWorkspace) -> PreparedWorkspace:
        pristine, revision = self._folder / "definitions", self._workspace.revision
        assert revision
        if not pristine.exists():
            self._unpack(revision.bundle, pristine)
        paths = self._contest.definitions
        if paths is None:
            paths = definitions.named_by(self._workload, pristine)
        changed = definitions.impose(paths, pristine, Path(site.folders["source"]))
        # Empty where definitions were pinned and are the same, and absent where none were.
        return replace(site, details={SET_ASIDE: "\n".join(changed)} if paths else {})


def _listing(folder: Path) -> dict[Path, int]:
    files = (path for path in folder.rglob("*") if not {".git", "__pycache__"} & {*path.parts})
    return {path: path.lstat().st_mtime_ns for path in files if not path.is_dir()}

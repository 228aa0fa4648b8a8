"""Rules for the experiments that are known not to work, and are recorded as skipped."""

from __future__ import annotations

import re
from dataclasses import dataclass

from accelbench_provider.protocol.names import matches


@dataclass(frozen=True)
class SkipRule:
    """Each tuple holds names or globs, and an empty one matches anything."""

    reason: str
    models: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    # A regular expression. With one, the experiment runs, and is skipped only if it fails with a
    # matching `status: error`. Without one it is not started.
    if_error: str | None = None

    def covers(self, model: str, mode: str, backend: str, device: str, failure: str | None) -> bool:
        """Whether the rule applies. `failure` is None for an experiment that has not run yet."""
        pairs = (
            (self.models, model),
            (self.modes, mode),
            (self.backends, backend),
            (self.devices, device),
        )
        if not all(not globs or any(matches(g, name) for g in globs) for globs, name in pairs):
            return False
        if self.if_error is None:
            return failure is None
        return failure is not None and re.search(self.if_error, failure) is not None

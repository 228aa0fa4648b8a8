"""A tree of processes that can be ended as one, and the environment that it starts with."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_INIT = Path(__file__).with_name("init.py")
_INHERITED = ("PATH", "HOME", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH", "ACCELBENCH_MODEL_PATH")
_NO_METADATA_PROBES = {
    "NO_GCE_CHECK": "true",
    "TPU_SKIP_MDS_QUERY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def clean_environment() -> dict[str, str]:
    """Return the variables that find programs and libraries, and no credentials or proxies."""
    return _NO_METADATA_PROBES | {
        key: value
        for key, value in os.environ.items()
        if key in _INHERITED or key.startswith(("OPENBLAS_", "ACCELBENCH_TEST_"))
    }


class ProcessTree:
    """A command and all its descendants, run under `init.py` in the given `mode`."""

    def __init__(
        self,
        mode: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        folder: Path,
        log: Path,
    ) -> None:
        with log.open("ab") as output:
            self._init = subprocess.Popen(
                # -E: the command's PYTHON* variables are not meant for init.py.
                [sys.executable, "-E", str(_INIT), mode, *command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=environment,
                # Ctrl-C is for the emulator, which then ends its trees in order.
                start_new_session=True,
            )

    def terminate(self) -> None:
        self._send(b"T")

    def kill(self) -> None:
        """Kill every process, and return when all are gone."""
        self._send(b"K")
        self.wait()

    def wait(self) -> int:
        code = self._init.wait()
        if self._init.stdin:
            self._init.stdin.close()
        return code if code >= 0 else 128 - code

    def _send(self, byte: bytes) -> None:
        # init.py may have ended, and its pipe been closed, at any moment before.
        with suppress(OSError, ValueError):
            if self._init.stdin:
                self._init.stdin.write(byte)

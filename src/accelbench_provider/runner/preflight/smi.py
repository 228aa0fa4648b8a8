"""Runs `nvidia-smi` and parses its answers."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Mapping, Sequence

from accelbench_provider.errors import AccelbenchError

TIMEOUT = 60.0

Row = dict[str, str | None]


class SmiError(AccelbenchError):
    """`nvidia-smi` is missing, hung, or refused."""


def smi(variables: Mapping[str, str], *arguments: str) -> str:
    command = " ".join(["nvidia-smi", *arguments])
    try:
        process = subprocess.Popen(
            ["nvidia-smi", *arguments],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        raise SmiError(f"nvidia-smi cannot be run: {error.strerror}.") from None
    try:
        output = process.communicate(timeout=TIMEOUT)[0].strip()
    except subprocess.TimeoutExpired:
        process.kill()
        # An `nvidia-smi` that is stuck in the driver cannot be killed, so limit the wait.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
        raise SmiError(f"{command} did not answer within {TIMEOUT:.0f} s.") from None
    if process.returncode:
        answer = " ".join(output.split())[:500].removesuffix(".")
        raise SmiError(f"{command} exited with status {process.returncode}: {answer}.")
    return output


def query(variables: Mapping[str, str], kind: str, fields: Sequence[str]) -> list[Row]:
    """Run `--query-KIND`. A cell such as `[N/A]` is None. Only the last field may hold a comma."""
    text = smi(variables, f"--query-{kind}={','.join(fields)}", "--format=csv,noheader,nounits")
    rows = (map(str.strip, line.split(",", len(fields) - 1)) for line in text.splitlines())
    cells = ([None if c.startswith(("[", "N/A")) else c for c in row] for row in rows)
    return [dict(zip(fields, row, strict=True)) for row in cells if len(row) == len(fields)]


def visible_gpus(variables: Mapping[str, str], *fields: str) -> list[Row]:
    """Query the GPUs that CUDA_VISIBLE_DEVICES allows, which `nvidia-smi` itself ignores.

    A field that this driver lacks is None. It would otherwise fail the whole query.
    """
    try:
        found = query(variables, "gpu", ("index", "uuid", *fields))
    except SmiError as error:
        wanted = [field for field in fields if f'"{field}"' not in str(error)]
        if len(wanted) == len(fields):
            raise
        return [dict.fromkeys(fields) | gpu for gpu in visible_gpus(variables, *wanted)]
    allowed = [word.strip() for word in variables.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    uuids = tuple(word for word in allowed if word.startswith("GPU-"))
    # A MIG instance's name does not say which GPU holds it, and then all of them count.
    chosen = [gpu for gpu in found if gpu["index"] in allowed or str(gpu["uuid"]).startswith(uuids)]
    if not found:
        raise SmiError("nvidia-smi lists no GPU.")
    return chosen or found

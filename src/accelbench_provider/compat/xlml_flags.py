"""Translates `model_name` and `extraFlags` into the keys of a TorchBench workload.

ml-auto-solutions ignores `extraFlags`. Here it holds options of pytorch/xla's
`experiment_runner.py`, and any flag that is not listed below is refused.

- `--filter`, `-k`: narrows `model_name`. It is a search in any letter case, with `^`, `$`, `.`,
  `.*` and `|`. `all` keeps everything.
- `--exclude`, `-x`: leaves models out, by the same kind of search.
- `--test`: sets `modes`.
- `--xla`, `--dynamo`: narrow the backends. A value that selects none is refused, and so is XLA on
  a GPU after release 2.7.
- `--batch-size`, `--repeat`, `--subprocess-timeout`: set `batch_size`, `steps` and
  `experiment_timeout`, the last in seconds.
- `--xla-flags`: sets `XLA_FLAGS`. Several become the variants `xla-flags-1`, `xla-flags-2`, ...
- `--filter-by-single-graph`: sets `fullgraph` for `torch.compile`.
- `--accelerator`, `--suite-name`: must agree with the call.
- `--disable-tf32`: sets `matmul_precision` to `highest`, in place of `high`.
- `--print-subprocess`, `--progress-bar`, `--verify`: ask for what every run does.
"""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.options import Backend, Device
from accelbench_provider.spec import catalog, names
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.values import words

Flags = dict[str, list[str]]

_SHORT = {"-k": "--filter", "-x": "--exclude"}
_NUMBERS = {
    "--batch-size": "batch_size",
    "--repeat": "steps",
    "--subprocess-timeout": "experiment_timeout",
}
_WITH_VALUE = (
    "--filter",
    "--exclude",
    "--test",
    "--xla",
    "--dynamo",
    "--xla-flags",
    "--accelerator",
    "--suite-name",
    *_NUMBERS,
)
# These ask for what every run does.
_ALWAYS_ON = ("--print-subprocess", "--progress-bar", "--verify")
_SWITCHES = ("--filter-by-single-graph", "--disable-tf32", *_ALWAYS_ON)

_BACKENDS: dict[Backend, dict[str, str]] = {
    "eager": {"--xla": "None", "--dynamo": "None"},
    "inductor": {"--xla": "None", "--dynamo": "inductor"},
    "xla": {"--xla": "PJRT", "--dynamo": "None"},
    "openxla": {"--xla": "PJRT", "--dynamo": "openxla"},
}


def parse_flags(text: str) -> Flags:
    """Return each flag's values. A flag may be repeated, as in pytorch/xla's runner."""
    if not isinstance(text, str):
        raise SpecError(f"give one piece of text, not {quoted(text)}. Join a list with spaces.")
    try:
        rest = shlex.split(text)
    except ValueError as error:
        raise SpecError(f"{quoted(text)} cannot be split: {str(error).lower()}.") from None
    flags: Flags = defaultdict(list)
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        flag = _SHORT.get(flag, flag)
        if flag not in (*_WITH_VALUE, *_SWITCHES):
            raise SpecError(
                f"{flag} has no counterpart in accelbench. Remove it. The flags that take effect "
                f"are {', '.join(sorted([*_WITH_VALUE, *_SWITCHES]))}."
            )
        if flag in _WITH_VALUE and not equals and rest and not rest[0].startswith("-"):
            value = rest.pop(0)
        if (flag in _WITH_VALUE) != bool(value):
            raise SpecError(f"{flag} takes no value." if value else f"write {flag}=VALUE.")
        flags[flag].append(value)
    return dict(flags)


def workload_keys(flags: Flags, model_name: str, device: Device) -> dict[str, Any]:
    """Return the TorchBench workload's keys for parsed flags and a `model_name`."""
    for flag, only in (("--accelerator", device), ("--suite-name", "torchbench")):
        if other := [value for value in flags.get(flag, ()) if value != only]:
            raise SpecError(f"{flag}={other[0]} contradicts this call, which is for {only}.")
    keys: dict[str, Any] = {
        "models": _models(model_name, _globs(flags, "--filter")),
        "exclude": _globs(flags, "--exclude"),
        "backends": _backends(flags, device),
        "modes": [names.choose(v, ("eval", "train"), "--test") for v in flags.get("--test", ())]
        or None,
        "matmul_precision": "highest" if "--disable-tf32" in flags else "high",
    }
    for flag, key in _NUMBERS.items():
        for value in flags.get(flag, ()):
            if not re.fullmatch(r"[1-9]\d{0,8}", value):
                raise SpecError(f"{flag} takes a whole number above 0, not {quoted(value)}.")
            keys[key] = f"{value}s" if key == "experiment_timeout" else int(value)
    if "--filter-by-single-graph" in flags:
        keys["compile_options"] = {"fullgraph": True}
    settings = [{"XLA_FLAGS": value} for value in flags.get("--xla-flags", ())]
    if len(settings) == 1:
        keys["env"] = settings[0]
    elif settings:
        keys["variants"] = {f"xla-flags-{n}": {"env": env} for n, env in enumerate(settings, 1)}
    return keys


def _models(model_name: str, filters: list[str]) -> list[str]:
    """Return the models that `model_name` chooses and that `--filter` keeps."""
    named = words(model_name) or ["all"]
    if not filters or "all" in filters:
        return named
    if "all" in map(str.lower, named):
        return filters
    chosen = names.select(named, catalog.torchbench_models(), "TorchBench model in model_name")
    if kept := [name for name in chosen if any(names.matches(glob, name) for glob in filters)]:
        return kept
    raise SpecError(f"--filter leaves none of model_name's {model_name}. Make them agree.")


def _globs(flags: Flags, flag: str) -> list[str]:
    """Convert a flag's regular expressions to globs, and refuse any that no glob can express."""
    globs = []
    for expression in flags.get(flag, ()):
        for choice in expression.split("|"):
            found = re.fullmatch(r"(\^?)((?:[\w-]|\.\*?)+)(\$?)", choice)
            if not found:
                raise SpecError(
                    f"{flag}={expression} is more than a glob can say. Use only names, "
                    "and ^, $, ., .* and |."
                )
            body = found[2].replace(".*", "*").replace(".", "?")
            glob = f"{'' if found[1] else '*'}{body}{'' if found[3] else '*'}"
            globs.append("all" if choice.lower() == "all" else glob)
    return globs


def _backends(flags: Flags, device: Device) -> list[Backend]:
    """Return the backends that run on the device, narrowed by `--xla` and `--dynamo`."""
    asked = {flag: flags[flag] for flag in ("--xla", "--dynamo") if flag in flags}
    chosen = [
        backend
        for backend, options in _BACKENDS.items()
        if (device != "tpu" or options["--xla"] == "PJRT")
        and all(options[flag] in values for flag, values in asked.items())
    ]
    for flag, values in asked.items():
        for value in values:
            if not any(_BACKENDS[backend][flag] == value for backend in chosen):
                raise SpecError(
                    f"{flag}={value} selects no backend on {device}. --xla=PJRT goes with "
                    "--dynamo=None or openxla, and on a GPU --xla=None with None or inductor."
                )
    return chosen

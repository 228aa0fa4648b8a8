"""Docker's command line, as far as the stand-in takes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


class DockerError(Exception):
    """What docker prints before it exits with `code`."""

    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


# A name that ends in = takes a value.
_FLAGS = {
    "login": ("--username=", "--password-stdin"),
    "pull": ("--quiet",),
    "rm": ("--force",),
    "stop": ("--time=",),
    "run": (
        *("--rm", "--init", "--privileged"),
        *("--name=", "--network=", "--shm-size=", "--ulimit=", "--env=", "--gpus="),
    ),
}
_ALIASES = {
    "-u": "--username",
    "-q": "--quiet",
    "-f": "--force",
    "-t": "--time",
    "--timeout": "--time",
    "-e": "--env",
    "--net": "--network",
}


@dataclass(frozen=True)
class Command:
    verb: str
    flags: dict[str, list[str]]
    operands: list[str]

    def value(self, flag: str, default: str = "") -> str:
        return self.flags.get(flag, [default])[-1]


def parse(arguments: Sequence[str]) -> Command:
    verb, *rest = arguments or [""]
    if verb not in _FLAGS:
        raise DockerError(f"docker: '{verb}' is not a command of the emulator's docker.")
    command = Command(verb, {}, [])
    while rest:
        word = rest.pop(0)
        # All that follows the image belongs to the container.
        if not word.startswith("-") or (verb == "run" and command.operands):
            command.operands.append(word)
            continue
        given, equals, value = word.partition("=")
        flag = _ALIASES.get(given, given)
        if f"{flag}=" in _FLAGS[verb]:
            if not equals and not rest:
                raise DockerError(f"flag needs an argument: {given}", 125)
            command.flags.setdefault(flag, []).append(value if equals else rest.pop(0))
        elif flag in _FLAGS[verb] and not equals:
            command.flags[flag] = ["true"]
        else:
            raise DockerError(f"unknown flag: {word}\nSee 'docker {verb} --help'.", 125)
    if not command.operands:
        raise DockerError(f'"docker {verb}" requires at least 1 argument.')
    return command

"""Parses the part of Docker's command line that the fake daemon supports."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

# The flags of each subcommand except `run`, whose flags depend on the machine. A flag that ends in
# `=` takes a value.
_FLAGS = {
    "image": (),
    "info": ("--format=",),
    "login": ("--username=", "--password-stdin"),
    "ps": ("--all", "--quiet", "--filter="),
    "pull": ("--quiet",),
    "rm": ("--force", "--volumes"),
    "rmi": (),
    "stop": ("--time=",),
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
_VALID_VALUES = {
    "--env": r"(?s)[^=]+(=.*)?",
    "--shm-size": r"(?i)\d+(\.\d+)? ?[kmgtp]?i?b?",
    "--time": r"\d+",
    "--ulimit": r"[a-z]+=-?\d+(:-?\d+)?",
}


class DockerError(Exception):
    """What `docker` prints before it exits with `code`."""

    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


def daemon_error(message: str, code: int = 1) -> DockerError:
    return DockerError(f"Error response from daemon: {message}", code)


@dataclass(frozen=True)
class DockerCommand:
    verb: str
    flags: dict[str, list[str]]
    operands: list[str]
    client_environment: Mapping[str, str]
    stdin: str

    def values(self, flag: str) -> list[str]:
        return self.flags.get(flag, [])

    def value(self, flag: str, default: str = "") -> str:
        return self.flags.get(flag, [default])[-1]

    def container_environment(self) -> dict[str, str]:
        """Return the variables of `--env`. A bare name takes the client's value, if it has one."""
        return {
            key: value if equals else self.client_environment[key]
            for key, equals, value in (each.partition("=") for each in self.values("--env"))
            if equals or key in self.client_environment
        }


def parse(
    run_flags: Collection[str], arguments: Sequence[str], environment: Mapping[str, str], stdin: str
) -> DockerCommand:
    """Parse a client's command line. Raises `DockerError` for an unknown verb or a bad flag."""
    verb, *rest = arguments or [""]
    known = run_flags if verb == "run" else _FLAGS.get(verb)
    if known is None:
        raise DockerError(f"docker: '{verb}' is not a command of the emulator's docker.")
    command = DockerCommand(verb, {}, [], environment, stdin)
    while rest:
        word = rest.pop(0)
        # All that follows the image belongs to the container.
        if not word.startswith("-") or (verb == "run" and command.operands):
            command.operands.append(word)
            continue
        given, equals, value = word.partition("=")
        flag = _ALIASES.get(given, given)
        if f"{flag}=" in known:
            if not equals and not rest:
                raise DockerError(f"flag needs an argument: {given}", 125)
            value = value if equals else rest.pop(0)
            if flag in _VALID_VALUES and not re.fullmatch(_VALID_VALUES[flag], value):
                raise DockerError(f'invalid argument "{value}" for "{flag}" flag', 125)
            command.flags.setdefault(flag, []).append(value)
        elif flag in known and not equals:
            command.flags[flag] = ["true"]
        else:
            raise DockerError(f"unknown flag: {word}\nSee 'docker {verb} --help'.", 125)
    if verb == "run" and not command.operands:
        raise DockerError('"docker run" requires at least 1 argument.')
    return command

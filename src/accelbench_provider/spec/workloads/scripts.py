"""Finds the arguments of a command that are run as code, also behind wrappers such as `env`."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class _Syntax:
    """How a program's options are written. Names are regular expressions."""

    program: str
    # Options whose value is code: their letters, and their long names.
    code_letters: str
    code_names: str = ""
    # Other options that take a value.
    value_letters: str = ""
    value_names: str = ""
    # Whether options may still follow an operand, as they do a user's name or a lock file.
    permutes: bool = False


_SHELL = re.compile(r"(ba|da|z|k|mk|pdk|a|c|tc|ya|rba|po|hu)?sh(-static)?")
_PYTHON = r"(python|pypy|graalpy)[\d.]*[tdmw]?"
_SYNTAXES = (
    _Syntax(_PYTHON, "c", "", "WX", "check-hash-based-pycs"),
    _Syntax("ipython", "c", "c", "", "profile|ext"),
    _Syntax("perl", "eEMm", "", "I"),
    _Syntax("j?ruby", "e", "", "IrCE"),
    _Syntax("node|nodejs|bun|tsx", "ep", "eval|print", "rC", "require|import|loader|input-type"),
    _Syntax("php", "rBRE", "run", "dcz"),
    _Syntax("lua|luajit", "e", "", "l"),
    _Syntax("R|Rscript", "e"),
    _Syntax("julia", "eE", "eval|print", "tpLJC", "threads|procs|load|sysimage"),
    _Syntax("fish", "cC", "command|init-command"),
    _Syntax("su|runuser|script|flock", "c", "(session-)?command", permutes=True),
    _Syntax("npx", "c", "call", "p", "package"),
    _Syntax("nix-shell", "", "run|command", permutes=True),
    _Syntax("sbatch", "", "wrap", permutes=True),
    _Syntax("gcloud", "", "command", permutes=True),
)
# Programs that take any argument for code, or join them all into a line for a shell.
_ALL_CODE = re.compile(r"ssh|watch|parallel|hyperfine|sg|tmux|pdsh|pwsh|powershell|gdb|deno")
# Programs whose first operand is code, unless `-f` names a file that holds it.
_FIRST_IS_CODE = re.compile(r"[gmn]?awk|g?sed")
# Programs that start the one that their arguments name.
_WRAPPERS = re.compile(
    r"taskset|env|nice|ionice|chrt|timeout|time|numactl|sudo|doas|nohup|setsid|stdbuf|xargs|flock"
    r"|unshare|nsenter|chroot|prlimit|setpriv|setarch|runuser|busybox|sshpass|strace|ltrace|perf"
    r"|nsys|ncu|mpirun|mpiexec|srun|uv|poetry|pixi|conda|mamba|micromamba|docker|podman|xvfb-run"
)


def code_arguments(command: Sequence[str], is_program: bool = True) -> dict[int, str]:
    """Map the index of each argument that is run as code to the program that runs it.

    An interpreter is looked for at every position, so no wrapper's own options need be known.
    `is_program` says whether the first word is known to be a program.
    """
    origins, words = _with_split_strings(command)
    # `env -S` expands variables in its string, and makes any number of arguments of it.
    found = {origin: "env -S" for origin in origins if origins.count(origin) > 1}
    # Names like `watch` are also common words, so they count only where a program can stand.
    may_be_program = is_program
    for index, word in enumerate(words):
        program = re.sub(r"(?<=[a-z])-?\d[\d.]*$", "", os.path.basename(word))
        rest = words[index + 1 :]
        offsets = [*_interpreter_code(program, rest)]
        if may_be_program:
            offsets += _tool_code(program, rest)
            # A wrapper's own options and operands may be paths too.
            is_operand = index and re.fullmatch(r"-.*|(.*/)?(flock|chroot)", words[index - 1])
            is_users = word.startswith("./") and not is_operand
            is_last = is_users or re.fullmatch(rf"{_PYTHON}|.*\.(py|sh)", program)
            may_be_program = not is_last and bool(index or _WRAPPERS.fullmatch(program))
        found |= {origins[index + 1 + offset]: program for offset in offsets}
    return found


def split(line: str) -> list[str]:
    """Split a line as a shell would, or at its spaces if its quotes do not pair up."""
    with contextlib.suppress(ValueError):
        return shlex.split(line)
    return line.split()


def _with_split_strings(command: Sequence[str]) -> tuple[list[int], list[str]]:
    """Put the words of each `env -S` string after it, each with the index of its argument."""
    origins, words = list(range(len(command))), list(command)
    index, is_in_env = 0, False
    while index < len(words):
        word = words[index]
        option = re.fullmatch(r"(?s)(?:-[iv0]*S|--s[a-z-]*=?)(.*)", word) if is_in_env else None
        if option and (option[1] or index + 1 < len(words)):
            index += 0 if option[1] else 1
            inner = split(option[1] or words[index]) or [""]
            words[index : index + 1] = ["--", *inner]
            origins[index : index + 1] = [origins[index]] * (1 + len(inner))
        elif is_in_env and re.fullmatch(r"-[iv0]*[uCa]|--unset|--chdir|--argv0", word):
            index += 1
        else:
            is_in_env = os.path.basename(word) == "env" or (is_in_env and word.startswith("-"))
        index += 1
    return origins, words


def _interpreter_code(program: str, arguments: Sequence[str]) -> Iterator[int]:
    """Yield the indexes of the arguments that a shell or an interpreter runs as code."""
    if _SHELL.fullmatch(program):
        yield from _shell_code(arguments)
    for syntax in _SYNTAXES:
        if re.fullmatch(syntax.program, program):
            yield from _option_code(syntax, arguments)


def _shell_code(arguments: Sequence[str]) -> Iterator[int]:
    """Yield the indexes of a shell's script. `-c` takes no value, but makes an operand code."""
    has_script, values = False, 0
    for index, word in enumerate(arguments):
        if has_script:
            yield index
        if values:
            values -= 1
        elif word.startswith("--"):
            values = int(word in ("--rcfile", "--init-file", "--emulate"))
        elif re.fullmatch(r"[-+][A-Za-z]*", word):
            has_script |= "c" in word
            values = word.lower().count("o")
        else:
            return


def _option_code(syntax: _Syntax, arguments: Sequence[str]) -> Iterator[int]:
    """Yield the indexes of the options that take code, and of their values."""
    is_python = syntax.program == _PYTHON
    index = 0
    while index < len(arguments):
        word = arguments[index]
        is_code, takes_next = False, False
        if word.startswith("--"):
            name, has_value, _ = word[2:].partition("=")
            is_code = bool(name and re.fullmatch(syntax.code_names, name))
            is_valued = is_code or bool(name and re.fullmatch(syntax.value_names, name))
            takes_next = is_valued and not has_value
        elif word.startswith("-"):
            letters = syntax.code_letters + syntax.value_letters + ("m" if is_python else "")
            first = next((n for n, letter in enumerate(word) if letter in letters), None)
            if first is not None and is_python and word[first] == "m":
                yield from (index + n for n in _module_code(word[first + 1 :], arguments[index:]))
                return
            if first is not None:
                is_code = word[first] in syntax.code_letters
                # `node -pe CODE` has two such letters.
                takes_next = not word[first + 1 :].strip(syntax.code_letters if is_code else "")
        elif not syntax.permutes:
            return
        if is_code:
            yield from range(index, min(index + 1 + takes_next, len(arguments)))
            if is_python:
                return
        index += 1 + takes_next


def _module_code(attached: str, arguments: Sequence[str]) -> Iterator[int]:
    """Yield the indexes of code after Python's `-m`, which is the first of `arguments`.

    `attached` is the module's name if it is written without a space, as in `-mtimeit`.
    """
    start = 1 if attached else 2
    module = attached or "".join(arguments[1:2])
    if module in ("timeit", "pyperf"):
        yield from range(start, len(arguments))
    elif module in ("pdb", "IPython"):
        syntax = _Syntax(module, "c", "command|c")
        yield from (start + offset for offset in _option_code(syntax, arguments[start:]))


def _tool_code(program: str, arguments: Sequence[str]) -> Iterator[int]:
    """Yield the indexes of the arguments that a tool such as ssh or awk runs as code."""
    if _ALL_CODE.fullmatch(program) or (program == "sudo" and _starts_a_shell(arguments)):
        yield from range(len(arguments))
    elif _FIRST_IS_CODE.fullmatch(program):
        is_awk, is_given, previous = program.endswith("awk"), False, ""
        for index, word in enumerate(arguments):
            if re.match(r"-[A-Za-z]*e$|--expression|--source", previous) and "=" not in previous:
                yield index
            elif re.match(r"-[A-Za-z]*e|--expression|--source", word):
                is_given = True
                yield index
            elif re.match(r"-[A-Za-z]*f|--file", word):
                is_given = True
            elif not (is_given or word.startswith("-") or (is_awk and previous in ("-v", "-F"))):
                is_given = True
                yield index
            previous = word


def _starts_a_shell(arguments: Sequence[str]) -> bool:
    """Whether sudo has `-s` or `-i`, with which it hands its command to a shell."""
    is_value = False
    for word in arguments:
        if not is_value and re.fullmatch(r"-[ABbEHknPS]*[si][A-Za-z]*|--shell|--login", word):
            return True
        if not (is_value or word.startswith("-") or "=" in word):
            return False
        is_value = not is_value and bool(
            re.fullmatch(r"-[ABbEHknPS]*[CDghpRrTtUu]|--(user|group|chdir|host|prompt)", word)
        )
    return False

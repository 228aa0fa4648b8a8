"""Finds the gcloud commands that users are told to run."""

import ast
import itertools
import re
import shlex

from tests.support.needs import ROOT

# At the start of a line, after a colon or in backticks.
_COMMAND = re.compile(r"(?:^ *|: |`)gcloud ([a-z](?:\\\n|[^`\n])+?)(?= && |, |`|$)", re.M)


def commands_in(text):
    return [shlex.split(found.replace("\\\n", " ")) for found in _COMMAND.findall(text)]


def in_source(source):
    """Those in a module's strings, but for `how_to_reach`, which a test can simply call."""
    tree = ast.parse(source)
    assigned = {
        node.targets[0].id: node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    }
    texts = (text for node in _strings(tree) for text in _texts(node, assigned))
    return [command for text in texts for command in commands_in(text)]


def in_repository():
    def read(*patterns):
        files = (file for pattern in patterns for file in sorted(ROOT.glob(pattern)))
        return [text for file in files if "gcloud " in (text := file.read_text())]

    pages = read("*.md", "docs/**/*.md", "deploy/github/*.yml")
    messages = re.findall(r'(fail "[^"]*)"', (ROOT / "deploy/setup.sh").read_text())
    return [
        *(command for source in read("src/**/*.py") for command in in_source(source)),
        *(command for text in pages + messages for command in commands_in(text)),
    ]


def _strings(node):
    if isinstance(node, (ast.JoinedStr, ast.Constant)):
        yield node
    elif getattr(node, "name", None) != "how_to_reach":
        for child in ast.iter_child_nodes(node):
            yield from _strings(child)


def _texts(node, assigned):
    """Each text that an expression can give. A part that is known only at run time is made up."""
    match node:
        case ast.Constant(value=str(text)):
            return [text]
        case ast.JoinedStr(values=parts):
            choices = (_texts(part, assigned) for part in parts)
            return ["".join(choice) for choice in itertools.product(*choices)]
        case ast.FormattedValue(value=value):
            return _texts(value, assigned)
        case ast.IfExp(body=first, orelse=second):
            return _texts(first, assigned) + _texts(second, assigned)
        case ast.Name(id=name) if name in assigned:
            return _texts(assigned[name], {k: v for k, v in assigned.items() if k != name})
    return ["user:someone@example.test" if ast.unparse(node).endswith("member") else "some-value"]

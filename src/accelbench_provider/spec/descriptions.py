"""Reads the descriptions of fields from the docstrings below them.

This parses source files, so it is for the schema and the reference, and never for parsing a DAG.
"""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import textwrap

from accelbench_provider.spec.base import Spec


@functools.cache
def attribute_docstrings(cls: type) -> dict[str, str]:
    """Return the docstring of each attribute that the class itself annotates, or else ''."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for statement, following in itertools.pairwise([*definition.body, None]):
        if isinstance(statement, ast.AnnAssign):
            value = following.value if isinstance(following, ast.Expr) else None
            text = str(value.value) if isinstance(value, ast.Constant) else ""
            found[ast.unparse(statement.target)] = inspect.cleandoc(text).strip()
    return found


def declaring_class(spec: type[Spec], key: str) -> type:
    """Return the nearest class among the spec and its bases that declares the field."""
    return next(base for base in spec.__mro__ if key in inspect.get_annotations(base))


def description_of(spec: type[Spec], key: str) -> str:
    """Return a field's description as Markdown: its `description`, and then its docstring."""
    docstring = attribute_docstrings(declaring_class(spec, key))[key]
    return "\n\n".join(filter(None, [spec.model_fields[key].description, docstring]))

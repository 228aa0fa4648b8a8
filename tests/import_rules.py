"""Two kinds of contract for import-linter, which `make lint` runs. pyproject.toml has the rules.

Both count the imports inside functions and under `TYPE_CHECKING`.
"""

import graphlib
import sys

from importlinter import Contract, ContractCheck, fields, output


def _is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


class _ListsProblems(Contract):
    def check(self, graph, verbose):
        (root,) = self.session_options["root_packages"]
        own = sorted(module for module in graph.modules if _is_within(module, root))
        imports = {module: graph.find_modules_directly_imported_by(module) for module in own}
        problems = list(self.problems(root, imports))
        return ContractCheck(kept=not problems, metadata={"problems": problems})

    def render_broken_contract(self, check):
        for problem in check.metadata["problems"]:
            output.print_error(problem)


class AllowList(_ListsProblems):
    """Each line of `allowed` is `package: library library`. The longest matching package counts.

    A module may import its line's libraries and the standard library. One with no line may import
    only the standard library.
    """

    allowed = fields.ListField(subfield=fields.StringField())

    def problems(self, root, imports):
        lines = (line.partition(":") for line in self.allowed)
        allowed = {f"{root}.{package}": set(libraries.split()) for package, _, libraries in lines}
        for module, imported in imports.items():
            package = max((p for p in allowed if _is_within(module, p)), key=len, default=None)
            libraries = {name for name in imported if not _is_within(name, root)}
            for library in sorted(
                libraries - sys.stdlib_module_names - allowed.get(package, set())
            ):
                yield f"{module} imports {library}, which is not on its allow-list."


class NoCycles(_ListsProblems):
    """No module imports itself through others."""

    def problems(self, root, imports):
        # The root only names the public API, and imports each name when it is first used.
        try:
            graphlib.TopologicalSorter(imports | {root: ()}).prepare()
        except graphlib.CycleError as error:
            yield "Import cycle: " + " -> ".join(reversed(error.args[1]))

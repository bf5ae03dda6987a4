"""The mutants that cosmic-ray's operators make of the reference, and how one is put in its place."""

import ast
import importlib
import importlib.machinery
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code

import shardcheck.reference
from shardcheck.layouts import fragments
from shardcheck.statements import fused, step_views

REFERENCE = Path(shardcheck.reference.__file__).parent
# It validates the reference's records.
FRAGMENTS = "layouts/fragments.py"
# The planner compiles its steps with them, and the oracle does not.
STEPS = {"statements/fused.py": fused, "statements/step_views.py": step_views}
ELSEWHERE = {FRAGMENTS: fragments, **STEPS}
FILES = {path.relative_to(REFERENCE).as_posix(): path for path in sorted(REFERENCE.rglob("*.py"))}
FILES |= {name: Path(module.__file__) for name, module in ELSEWHERE.items()}
AREAS = ("resharding", "transforms", "adapters", "tokens", "models")


def area_of(name):
    folder = "transforms" if name in STEPS else name.partition("/")[0]
    return folder if folder in AREAS else "resharding"


@dataclass
class Mutant:
    name: str
    source: str
    operator: object
    occurrence: int
    line: int

    @cached_property
    def code(self):
        return mutate_code(self.source, self.operator, self.occurrence)

    def change(self):
        """Its line, before and after."""
        old, new = (code.splitlines()[self.line - 1].strip() for code in (self.source, self.code))
        return old, new

    def statement(self):
        """The lines of its statement, or None if that runs on import."""
        nodes = ast.walk(ast.parse(self.source))
        around = [n for n in nodes if isinstance(n, ast.stmt) and n.lineno <= self.line <= n.end_lineno]
        if not any(isinstance(node, ast.FunctionDef) for node in around[:-1]):
            return None
        return range(around[-1].lineno, around[-1].end_lineno + 1)


def mutants_of(name):
    source = FILES[name].read_text()
    nodes, annotations = list(ast_nodes(get_ast(source))), list(_annotations(source))
    for kind in map(plugins.get_operator, sorted(plugins.operator_names())):
        if not kind.arguments():
            operator = kind()
            starts = (start for node in nodes for start, _ in operator.mutation_positions(node))
            for occurrence, start in enumerate(starts):
                if not any(first <= start < last for first, last in annotations):
                    yield Mutant(name, source, operator, occurrence, start[0])


def _annotations(source):
    """Where each begins and ends. One with a msgspec constraint is a check, and is mutated."""
    for node in ast.walk(ast.parse(source)):
        found = getattr(node, "annotation", None) or getattr(node, "returns", None)
        if found and "Meta(" not in ast.unparse(found):
            yield (found.lineno, found.col_offset), (found.end_lineno, found.end_col_offset)


def reference_with(name, code):
    """The reference, imported anew with this code for one file. It spoils the process for any other."""

    class Loader(importlib.machinery.SourceFileLoader):
        def get_code(self, _):
            return compile(code, self.path, "exec")

    class Finder:
        @staticmethod
        def find_spec(module, path, target=None):
            spec = importlib.machinery.PathFinder.find_spec(module, path)
            if spec and spec.origin == str(FILES[name]):
                spec.loader = Loader(module, spec.origin)
                return spec
            return None

    reloaded = ("shardcheck.reference", "shardcheck.impls.reference")
    if name == FRAGMENTS:
        reloaded += (fragments.__name__, "shardcheck.layouts.records")
    if name in STEPS:
        reloaded += tuple(module.__name__ for module in STEPS.values())
    for module in [module for module in sys.modules if module.startswith(reloaded)]:
        del sys.modules[module]
    del shardcheck.reference
    sys.meta_path.insert(0, Finder)
    importlib.import_module(module_of(name))
    return importlib.import_module("shardcheck.impls.reference").Reference()


def module_of(name):
    dotted = name.removesuffix(".py").replace("/", ".")
    package = "shardcheck" if name in ELSEWHERE else "shardcheck.reference"
    return f"{package}.{dotted}".removesuffix(".__init__")

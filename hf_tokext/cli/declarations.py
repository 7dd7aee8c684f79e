"""Reads a function's parameters and their descriptions from its source.

Importing the function would take a second, or several with torch, and `--help` must work without the extras.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..options import SHARED, Description, own_descriptions

_STUB = Path(__file__).parents[1] / "__init__.pyi"


@dataclass(frozen=True)
class Parameter:
    name: str
    description: Description
    #: The types in the parameter's annotation, as source text. Unions, aliases and `Sequence` items are
    #: expanded.
    types: frozenset[str]
    #: The values of the `Literal` in its annotation.
    choices: tuple[str, ...]
    keyword_only: bool
    required: bool
    default: Any

    def takes(self, kind: str) -> bool:
        """Says whether the annotation includes the type `kind`, such as "int" or "Sequence"."""
        return any(member.partition("[")[0] == kind for member in self.types)


def command_groups() -> dict[str, list[str]]:
    """Returns the functions under each "Commands:" heading of __init__.pyi."""
    sections = re.findall(r"^# Commands: (.+)\n((?:.+\n)+)", _STUB.read_text("utf-8"), re.MULTILINE)
    return {title: re.findall(r" as (\w+)", imports) for title, imports in sections}


def summary(name: str) -> str:
    """Returns the docstring of a public function up to its `Args:`."""
    return _docstring(_definition(name, _STUB)[0]).partition("\n\nArgs:")[0]


def parameters(name: str, module: Path = _STUB) -> Iterator[Parameter]:
    """Yields the described parameters of a function or class that `module` defines or imports."""
    node, module = _definition(name, module)
    described = own_descriptions(_docstring(node))
    if isinstance(node, ast.ClassDef):
        [node] = [each for each in node.body if getattr(each, "name", "") == "__init__"]
    signature = node.args
    defaults = [None] * (len(signature.args) - len(signature.defaults)) + signature.defaults
    for argument, default in zip(
        signature.args + signature.kwonlyargs, defaults + signature.kw_defaults, strict=True
    ):
        if argument.arg in ("self", "run", "progress"):
            continue
        members = list(_expanded(argument.annotation, module))
        literals = [member.slice for member in members if ast.unparse(member).startswith("Literal[")]
        yield Parameter(
            argument.arg,
            _description(argument.arg, described),
            types=frozenset(map(ast.unparse, members)),
            choices=tuple(choice for literal in literals for choice in ast.literal_eval(literal)),
            keyword_only=argument in signature.kwonlyargs,
            required=default is None,
            default=default and ast.literal_eval(next(_expanded(default, module))),
        )


def _description(name: str, described: dict[str, Description]) -> Description:
    text, metavar = described.get(name) or SHARED[name]
    if other := re.fullmatch(r"As for `(\w+)`\.", text):
        text, other_metavar = _description(
            name, own_descriptions(_docstring(_definition(other[1], _STUB)[0]))
        )
        metavar = metavar or other_metavar
    return Description(text, metavar or (SHARED[name].metavar if name in SHARED else ""))


def _docstring(node: Any) -> str:
    return ast.get_docstring(node) or ""


def _expanded(node: Any, module: Path) -> Iterator[Any]:
    """Yields the types in an annotation, and replaces each alias or constant by what was assigned to it."""
    if isinstance(node, ast.BinOp):
        yield from _expanded(node.left, module)
        yield from _expanded(node.right, module)
        return
    if ast.unparse(node).startswith("Sequence["):
        yield from _expanded(node.slice, module)
    definition, home = _definition(node.id, module) if isinstance(node, ast.Name) else (None, module)
    yield from _expanded(definition.value, home) if isinstance(definition, ast.Assign) else [node]


def _definition(name: str, module: Path) -> tuple[Any, Path]:
    """Returns the statement that defines a name, and its file. A name from outside the package gives None."""
    for node in _statements(module):
        if isinstance(node, ast.ImportFrom) and node.level:
            for alias in node.names:
                if name == (alias.asname or alias.name):
                    path = module.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                    file = path.with_suffix(".py")
                    return _definition(alias.name, file if file.exists() else path / "__init__.py")
        elif name == (
            ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else getattr(node, "name", "")
        ):
            return node, module
    return None, module


@cache
def _statements(module: Path) -> list[ast.stmt]:
    return ast.parse(module.read_bytes()).body

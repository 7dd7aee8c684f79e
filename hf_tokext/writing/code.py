"""Joins the modules of runtime/ into the one Python file that a folder with our code holds."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from .. import runtime
from ..runtime.tokenizer.saving import ENTRY, WORD_ENTRY

_RUNTIME = Path(runtime.__file__).parent


def code_files(engine: str) -> dict[str, bytes]:
    """Returns our code for a kind of model: the modules of `runtime/`, joined into one Python file."""
    name = f"{WORD_ENTRY if engine == 'words' else ENTRY}.py"
    return {name: _joined(name).encode()}


@cache
def _joined(name: str) -> str:
    """Returns the module `name` and the runtime modules that it imports, as the source of one file.

    Its docstring comes first, then all imports of other packages, then each module after its dependencies.
    """
    plain: set[str] = set()
    named: dict[str, set[str]] = {}
    sections = []
    for path, source, tree in _modules(_RUNTIME / name, set()):
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in imports:
            if isinstance(node, ast.Import):
                plain.add(ast.unparse(node))
            elif not node.level:
                named.setdefault(str(node.module), set()).update(map(ast.unparse, node.names))
        docstring, last = ast.get_docstring(tree) or "", [tree.body[0], *imports][-1]
        body = "\n".join(source.split("\n")[last.end_lineno :]).strip()
        title = [f"---- {path.stem} ".ljust(100, "-"), *(docstring.split("\n") if path.name != name else ())]
        sections.append("\n".join(f"# {line}".rstrip() for line in title) + f"\n\n{body}")
    future, *rest = (f"from {module} import {', '.join(sorted(named[module]))}" for module in sorted(named))
    head = "\n".join([f'"""{docstring}\n"""\n', future + "\n", *sorted(plain), *rest])
    return "\n\n\n".join([head, *sections]) + "\n"


def _modules(path: Path, seen: set[Path]) -> Iterator[tuple[Path, str, ast.Module]]:
    seen.add(path)
    source = path.read_text("utf-8")
    tree = ast.parse(source)
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.level:
            imported = path.parents[node.level - 1].joinpath(*str(node.module).split(".")).with_suffix(".py")
            if imported not in seen:
                yield from _modules(imported, seen)
    yield path, source, tree

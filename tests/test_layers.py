"""Imports go one way: each package uses only those before it, and there is no circle of imports."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import hf_tokext

ROOT = Path(hf_tokext.__file__).parent
LAYERS = """
    errors options text summaries arguments progress charts runtime vocabulary alignment files downloads
    corpus formats checkpoints reading writing editing inspecting segmentation learning training extending
    pruning growing chats collators encoding evaluation tuning routing resizing comparing distilling
    adapting exporting hub cluster cli
""".split()  # noqa: SIM905


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


#: The package's own __init__ loads the public names on first use, and others take only its version.
MODULES = {module_name(path): path for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py"}


def imports(path):
    """The modules of ours that a file imports anywhere, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            assert "hf_tokext" not in ast.unparse(node), f"{path}: use a relative import"
        elif isinstance(node, ast.ImportFrom):
            parent = [*path.parents[node.level - 1].relative_to(ROOT).parts, *filter(None, [node.module])]
            for alias in node.names:
                whole = ".".join([*parent, alias.name])
                if whole != "__version__":
                    yield whole if whole in MODULES else ".".join(parent)


GRAPH = {name: set(imports(path)) for name, path in MODULES.items()}


def test_each_package_imports_only_from_those_before_it():
    def layer(module):
        return LAYERS.index(module.partition(".")[0])

    assert not [(name, used) for name in GRAPH for used in GRAPH[name] if layer(used) > layer(name)]


def test_encode_and_prune_do_not_use_extend():
    used = {used for name in GRAPH if name.startswith(("encoding", "pruning")) for used in GRAPH[name]}
    assert used and not any(name.startswith("extending") for name in used)


def test_there_is_no_circle_of_imports():
    assert {*TopologicalSorter(GRAPH).static_order()} == MODULES.keys()


def test_the_runtime_imports_nothing_else_of_ours():
    used = {used for name in GRAPH if name.startswith("runtime") for used in GRAPH[name]}
    assert used and all(name.startswith("runtime") for name in used)

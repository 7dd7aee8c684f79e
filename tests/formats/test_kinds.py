"""Code asks a model what it needs to know, and seldom tests which kind it is."""

import ast
import json
import shutil
from pathlib import Path

import pytest

import hf_tokext
from hf_tokext.formats.readers import KINDS
from hf_tokext.vocabulary import Model

MOST_SWITCHES = 20
CLASSES = {kind.__name__ for kind in KINDS}
ENGINES = {kind.engine for kind in KINDS}


def is_kind(node):
    return (isinstance(node, ast.Name) and node.id in CLASSES) or getattr(node, "value", None) in ENGINES


def is_switch(node):
    """A test of a model's class, a comparison of its engine's name, or a table of either."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("isinstance", "issubclass"):
        return any(map(is_kind, ast.walk(node.args[1])))
    if isinstance(node, ast.Compare):
        sides = [node.left, *node.comparators]
        names = [ast.unparse(side) for side in sides]
        if any(name.endswith(("model.engine", "settings.engine", "['engine']")) for name in names):
            return True
        literal = any(is_kind(part) for side in sides for part in getattr(side, "elts", [side]))
        return literal and any("engine" in name or name.startswith("type(") for name in names)
    if isinstance(node, ast.Match):
        return any(is_kind(part) for case in node.cases for part in ast.walk(case.pattern))
    return isinstance(node, ast.Dict) and sum(map(is_kind, node.keys)) > 1


@pytest.mark.parametrize(
    "code",
    [
        "isinstance(model, RanksModel | WordModel)",
        "settings.engine != 'tokenizers'",
        "engine in ('words', 'tiktoken')",
        "type(model) is PipelineModel",
        "{'words': 1, 'tiktoken': 2}",
    ],
)
def test_a_switch_is_recognised(code):
    assert sum(map(is_switch, ast.walk(ast.parse(code)))) == 1


def test_few_places_switch_on_the_kind_of_model():
    root = Path(hf_tokext.__file__).parent
    switches = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path in root.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if is_switch(node)
    ]
    assert len(switches) <= MOST_SWITCHES, " ".join(switches)


def test_every_kind_is_listed_and_an_incomplete_one_cannot_be_made():
    assert {kind for kind in Model.__subclasses__() if kind.__module__.startswith("hf_tokext")} == set(KINDS)
    with pytest.raises(TypeError, match="serialise"):
        type("Incomplete", (Model,), {})()


def test_a_folder_of_an_unknown_kind_is_refused(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "folder")
    (folder / "tokenizer_config.json").write_text(json.dumps({"glm": {"engine": "tekken"}}))
    with pytest.raises(hf_tokext.TokextError, match="no model of the kind 'tekken'"):
        hf_tokext.vocab(folder)

import ast
import inspect
from pathlib import Path

import pytest

import hf_tokext
from hf_tokext.cli import commands

FILES = sorted(Path(commands.__file__).parent.glob("[a-z]*.py"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_no_flag_is_dropped(file):
    """`forward` passes flags on by name, so a flag that the library does not know must be used here."""
    [command] = [node for node in ast.parse(file.read_bytes()).body if getattr(node, "name", "") == file.stem]
    used = {node.id for line in command.body for node in ast.walk(line) if isinstance(node, ast.Name)}
    if "forward" in used:
        used.update(inspect.signature(getattr(hf_tokext, file.stem)).parameters)
    assert {each.arg for each in command.args.args + command.args.kwonlyargs} <= used

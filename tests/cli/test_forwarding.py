import ast
import inspect

import pytest

import hf_tokext
from hf_tokext.cli import GROUPS

COMMANDS = {command.__name__: command for commands in GROUPS.values() for command in commands}


@pytest.mark.parametrize("name", COMMANDS)
def test_no_flag_is_dropped(name):
    """`run` passes flags on by name, so a flag that the library does not know must be used here."""
    module = ast.parse(inspect.getsource(inspect.getmodule(COMMANDS[name])))
    [command] = [node for node in module.body if getattr(node, "name", "") == name]
    used = {node.id for line in command.body for node in ast.walk(line) if isinstance(node, ast.Name)}
    if "run" in used:
        used.update(inspect.signature(getattr(hf_tokext, name)).parameters)
        used.update([f"no_{each}" for each in used])
    assert {each.arg for each in command.args.args + command.args.kwonlyargs} <= used

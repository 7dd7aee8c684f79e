"""Every type that a public function or class hands out can be imported from hf_tokext."""

import ast
import subprocess
import sys
from pathlib import Path

import hf_tokext
from tests.release import surface


def test_every_result_type_is_exported(monkeypatch):
    reached, members = set(), surface._Walk.members

    def record(walk, path, kind, above):
        reached.add(kind)
        members(walk, path, kind, above)

    monkeypatch.setattr(surface._Walk, "members", record)
    surface.python_api()
    exported = {getattr(module, name) for module in (hf_tokext, hf_tokext.cluster) for name in module.__all__}
    assert hf_tokext.Comparison in reached
    assert reached - exported == set()


def test_importing_the_package_imports_none_of_its_modules():
    code = "import sys, hf_tokext; print([name for name in sys.modules if name.startswith('hf_tokext.')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_type_checkers_see_the_same_names():
    stub = ast.parse(Path(hf_tokext.__file__).with_suffix(".pyi").read_text("utf-8"))
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    assert {alias.asname: node.module for node in imports for alias in node.names} == hf_tokext._MODULES

import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

# Before transformers is imported, which copies each loaded folder's code to this cache.
os.environ["HF_MODULES_CACHE"] = _MODULES = tempfile.mkdtemp(prefix="hf-modules-")

SHARED = Path(__file__).parents[2] / "shared"


def pytest_unconfigure():
    shutil.rmtree(_MODULES, ignore_errors=True)


def missing(reason):
    """A developer's machine may lack something. CI may not, or it would pass by skipping."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        missing("needs the real vocabularies and corpora in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny(name) is a small source checkpoint. It is shared, so copy it before changing it."""
    from tests.support.tiny import build

    return cache(lambda name: build(name, tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def converted(tiny, tmp_path_factory):
    """converted(name, auto_class=None) is tiny(name) as a written folder, shared likewise."""
    from hf_tokext import convert

    def write(name, auto_class=None):
        return convert(tiny(name), tmp_path_factory.mktemp("converted"), auto_class=auto_class).path

    return cache(write)


@pytest.fixture(scope="session")
def real(shared, tmp_path_factory):
    """real(name) is shared/vocab/<name> as a written folder."""
    from hf_tokext import convert

    return cache(lambda name: convert(shared / "vocab" / name, tmp_path_factory.mktemp("real")).path)


class Run(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    from hf_tokext.cli import main

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["hf-tokext", *map(str, args)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code or 0
        # As the interpreter does with the argument of sys.exit.
        return Run(code, out, err) if isinstance(code, int) else Run(1, out, f"{err}{code}\n")

    return run


@pytest.fixture(scope="session")
def on_stack(tmp_path_factory):
    """on_stack(stack, jobs) runs tests/support/stack_worker.py on another version of transformers."""
    from tests.support import stacks

    if not all(stacks.python(stack).exists() for stack in stacks.STACKS):
        missing("needs the other versions of transformers: run scripts/test.sh")
    return lambda stack, jobs: stacks.run(stack, jobs, tmp_path_factory.mktemp("stack"))


@pytest.fixture(scope="session")
def ids_everywhere(on_stack):
    """result[stack][folder's place][text's place] is the ids from AutoTokenizer, with nothing added."""
    from tests.support.stacks import STACKS

    def run(folders, texts):
        jobs = [{"folder": folder, "texts": texts} for folder in folders]
        return {stack: [result["ids"] for result in on_stack(stack, jobs)] for stack in STACKS}

    return run

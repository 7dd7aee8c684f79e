import os
from pathlib import Path

import pytest

from tests.conftest import missing
from tests.support.stacks import HOME


@pytest.fixture(scope="session")
def llama_cpp():
    """The folder that scripts/install_llama_cpp.sh fills."""
    home = Path(os.environ.get("HF_TOKEXT_LLAMA_CPP", HOME / "llama-cpp"))
    if not (home / "versions").exists():
        missing("needs llama.cpp: run scripts/install_llama_cpp.sh")
    return home


@pytest.fixture
def on_path(llama_cpp, monkeypatch):
    monkeypatch.setenv("PATH", f"{llama_cpp / 'bin'}{os.pathsep}{os.environ['PATH']}")
    # llama-simple has no flag for this, and its threads spin while they wait for a busy core.
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "out.gguf"

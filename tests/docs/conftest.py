import shutil
from functools import cache
from pathlib import Path

import pytest

from tests.docs.stand_ins import STAND_INS
from tests.loopback_hub import loopback_hub


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """stand_in(name) is the path of a stand-in, built once. It is shared, so copy it before changing it."""

    @cache
    def build(builder):
        path = tmp_path_factory.mktemp("stand-in") / "built"
        builder(path, get)
        return path

    def get(name):
        return build(STAND_INS[name])

    return get


@pytest.fixture
def provide(stand_in, tmp_path, monkeypatch):
    """Work in an empty folder, against a local Hub. provide(names) copies in the missing stand-ins."""

    def copy(names):
        for path in map(Path, names):
            if path.as_posix() in STAND_INS and not path.exists():
                source = stand_in(path.as_posix())
                path.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if source.is_dir() else shutil.copy)(source, path)

    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with loopback_hub(tmp_path):
        yield copy

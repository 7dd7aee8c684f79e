import shutil
from functools import cache

import pytest

from tests.release.examples import unpack


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    return cache(lambda release: unpack(release, tmp_path_factory.mktemp("release")))


@pytest.fixture
def take(release, unpacked, tmp_path, monkeypatch):
    """take(*names) copies examples of the release, and its corpora, into the current folder."""
    monkeypatch.chdir(tmp_path)
    root = unpacked(release)

    def copy(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (shutil.copytree if (root / name).is_dir() else shutil.copy)(root / name, tmp_path / name)

    copy(*(path.name for path in root.glob("*.jsonl")), "labelled.txt")
    return copy

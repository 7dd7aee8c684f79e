import pytest

from hf_tokext.corpus import blocks
from hf_tokext.encoding import shards
from tests.encoding.support import documents, write_jsonl


@pytest.fixture
def small_shards(monkeypatch):
    """A few hundred documents then make many blocks and shards."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(shards, "MIN_SHARD_BYTES", 3000)


@pytest.fixture(scope="session")
def texts():
    return documents(0, 400)


@pytest.fixture
def corpus(texts, tmp_path, small_shards):
    return write_jsonl(tmp_path / "corpus.jsonl", texts)

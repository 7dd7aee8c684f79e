import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_tokext import Corpus, TokextError
from tests.loopback_hub import loopback_hub

CARD = b"""---
configs:
- config_name: zh
  data_files:
  - {split: train, path: zh/train.jsonl.gz}
  - {split: test, path: zh/test.jsonl.gz}
- config_name: en
  data_files:
  - {split: train, path: en/train.jsonl.gz}
---
"""


def shard(*texts):
    return gzip.compress("".join(json.dumps({"text": text}) + "\n" for text in texts).encode())


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with loopback_hub(tmp_path) as hub:
        files = {"zh/train.jsonl.gz": shard("你好", "", "世界\n"), "zh/test.jsonl.gz": shard("再见")}
        hub.add("datasets/me/wiki", {"README.md": CARD, "en/train.jsonl.gz": shard("hello"), **files})
        yield hub


def test_a_config_and_a_split_are_streamed(hub):
    corpus = Corpus("me/wiki:zh", "me/wiki:zh:test", "me/wiki:en")
    assert list(corpus) == ["你好", "世界\n", "再见", "hello"]
    first = corpus.summary()["sources"][0]
    assert first == {
        "source": "me/wiki:zh",
        "documents": 2,
        "bytes": 13,
        "skipped": {"blank": 1},
        "columns": ["text"],
    }


def test_later_shards_are_not_fetched_before_they_are_needed(hub):
    files = {}
    for index in range(3):
        pq.write_table(pa.table({"body": [f"{index} {row}" for row in range(300)]}), data := io.BytesIO())
        files[f"data/train-0000{index}-of-00003.parquet"] = data.getvalue()
    hub.add("datasets/me/big", files)
    assert list(Corpus("me/big", max_documents=2)) == ["0 0", "0 1"]
    assert hub.count("GET", "train-00000") and not hub.count("GET", "train-00002")
    assert len(list(Corpus("me/big"))) == 900


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("me/nothing", "no such file or folder, and no such dataset"),
        ("o/aggregated", "no such dataset"),
        ("gated/gated", "no such dataset"),
        ("me/wiki", r"'zh', 'en'.*Write me/wiki:CONFIG"),
        ("me/wiki:fr", r"'zh', 'en'.*Write me/wiki:CONFIG"),
        ("me/wiki:zh:dev", "no split dev.*train, test"),
    ],
)
def test_a_wrong_name_says_what_there_is(hub, name, message):
    with pytest.raises(TokextError, match=message):
        list(Corpus(name))


def test_a_damaged_shard_is_an_error(hub):
    hub.add("datasets/me/cut", {"train.jsonl.gz": shard(*map(str, range(999)))[:-30]})
    with pytest.raises(TokextError, match="me/cut: cannot be read"):
        list(Corpus("me/cut"))


@pytest.mark.parametrize(("status", "message"), [(403, "gated"), (503, r"unavailable \(503\)")])
def test_a_refusal_gets_its_own_sentence(hub, monkeypatch, status, message):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hub.fail("*", "me/wiki", status)
    with pytest.raises(TokextError, match=message):
        list(Corpus("me/wiki:zh"))


def test_a_gated_dataset_is_not_called_missing(hub):
    hub.repos["datasets/me/wiki"].gated = True
    with pytest.raises(TokextError, match="this dataset is gated"):
        list(Corpus("me/wiki:zh"))


def test_a_refused_connection(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hub.stop()
    with pytest.raises(TokextError, match="cannot connect to http://127"):
        list(Corpus("me/wiki:zh"))


def test_local_paths_and_slips_in_them_never_reach_the_hub(hub, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.jsonl").write_text('{"text": "a"}')
    assert list(Corpus("data/a.jsonl", "data")) == ["a", "a"]
    for slip in ("data/b.txt", "dtaa/a.jsonl", "dtaa/a.txt.gz", "dtaa"):
        with pytest.raises(TokextError, match="no such file or folder"):
            Corpus(slip)
    assert hub.log == []

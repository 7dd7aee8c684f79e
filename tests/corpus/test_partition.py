"""Blocks are read through Arrow, and must hold what the ordinary reader gives."""

import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_tokext import Corpus, TokextError
from hf_tokext.corpus import blocks
from hf_tokext.corpus.partition import Division

LETTERS = ["你", "好", "a", "u", " ", "\\", '"', "😊", "\u2028", "\ufeff", "\x1c", "\x85", "\t"]
ODD_RECORDS = ["", " ", "{}", '{"text": null}', '{"text": 3}', '{"text": " "}', '"bare"', ' {"text": "x"}']
BROKEN_RECORDS = ['{"text": "cut', '{"text": "\\ud800"}', '{"text": "a"}{"text": "b"}', "\udcff"]


def outcome(corpus, read):
    try:
        return list(read(corpus)), corpus.summary()
    except TokextError as error:
        return str(error)


def random_file(rng, folder):
    texts = ["a" + "".join(rng.choices(LETTERS, k=rng.randint(0, 40))) for _ in range(40)]
    name = rng.choice(["a.jsonl", "a.jsonl", "a.json", "a.jsonl.gz", "a.txt", "a.txt.gz", "a.parquet"])
    if name == "a.parquet":
        pq.write_table(pa.table({"text": [*texts, None, " "]}), folder / name, row_group_size=7)
        return folder / name
    lines = texts
    if "json" in name:
        lines = [json.dumps({"id": 1, "text": text}, ensure_ascii=rng.random() < 0.5) for text in texts]
    for line in rng.sample(ODD_RECORDS, 3) + rng.sample(BROKEN_RECORDS, rng.randint(0, 1)):
        lines.insert(rng.randint(2, len(lines)), line)
    ending = rng.choice(["\n", "\n", "\r\n", "\r"])
    text = rng.choice(["", "\ufeff"]) + ending.join(lines) + rng.choice(["", ending])
    data = text.encode(errors="surrogateescape")
    (folder / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    return folder / name


@pytest.mark.parametrize("seed", range(150))
def test_documents_counts_and_errors_are_the_readers(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", rng.choice([30, 300, 3000]))
    path, skip_bad = random_file(rng, tmp_path), rng.random() < 0.5
    expected = outcome(Corpus(path, skip_bad=skip_bad), iter)
    assert outcome(Corpus(path, skip_bad=skip_bad), lambda corpus: Division(corpus).texts()) == expected

    shares = [Division(Corpus(path, path, skip_bad=True), task=task, tasks=5) for task in range(5)]
    assert [text for share in shares for text in share.texts()] == list(Corpus(path, path, skip_bad=True))

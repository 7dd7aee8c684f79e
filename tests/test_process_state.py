"""The library changes nothing that the rest of the process can see."""

import os
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from hf_tokext import ArrayEncoder, show
from hf_tokext.encoding.pool import lean_memory
from hf_tokext.runtime.tokenizer import engines


@pytest.mark.parametrize("name", ["llama", "byte-bpe", "glm-4-9b-chat"])
def test_encoders_in_threads_leave_the_environment_alone(tiny, monkeypatch, name):
    texts = ["hello world 你好 " * 50] * 60
    expected = [show(tiny(name), texts[0])[0].ids] * len(texts)
    writes = []
    monkeypatch.setattr(os, "putenv", lambda *entry: writes.append(entry))
    monkeypatch.setattr(engines, "usable_threads", lambda: 4)
    monkeypatch.setattr(engines, "ThreadPoolExecutor", None)

    def encode(engine):
        return ArrayEncoder(tiny(name), special_tokens=False, engine=engine)(texts).to_pylist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(encode, [None, "exact"])) == [expected] * 2
    assert writes == []


def test_overlapping_runs_restore_the_memory_pool():
    before, runs = pa.default_memory_pool().backend_name, [lean_memory(), lean_memory()]
    for run in runs:
        run.__enter__()
    for run in runs:
        run.__exit__(None, None, None)
    assert pa.default_memory_pool().backend_name == before

"""A folder is checked before it exists, and a failure leaves the old state."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from hf_tokext import GLMTokenizer, TokextError, check, convert
from tests.support.folders import lose_merges_on_writing


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "wanted", "chosen"),
    [
        ("llama", None, "fast"),
        ("llama", "exact", "exact"),
        ("byte-bpe", None, "stock"),
        ("byte-bpe", "exact", "fast"),
        ("chatglm-6b", None, "exact"),
        ("chatglm2-6b", None, "fast"),
        ("glm-4-9b-chat", None, "exact"),
        ("glm-4-9b-chat", "fast", "fast"),
    ],
)
def test_the_class_that_autotokenizer_gets(tiny, tmp_path, name, wanted, chosen):
    assert convert(tiny(name), tmp_path / "a" / "b", auto_class=wanted).auto_class == chosen
    tok = AutoTokenizer.from_pretrained(tmp_path / "a" / "b", trust_remote_code=chosen != "stock")
    assert (tok.is_fast, "GLM" in type(tok).__name__) == (chosen != "exact", chosen != "stock")
    assert tok.decode(tok.encode(" a 龘 , b"), skip_special_tokens=True).strip() == "a 龘 , b"


def test_replacing_needs_overwrite_and_leaves_nothing_stale(tiny, converted, tmp_path):
    target = shutil.copytree(converted("chatglm3-6b"), tmp_path / "out")
    with pytest.raises(TokextError, match="`overwrite=True`"):
        convert(tiny("llama"), target)
    convert(tiny("llama"), target, overwrite=True)
    assert snapshot(target) == snapshot(converted("llama")) and os.listdir(tmp_path) == ["out"]


@pytest.fixture
def checkpoint(tiny, tmp_path):
    folder = shutil.copytree(tiny("chatglm-6b-early"), tmp_path / "checkpoint")
    for name in ("model.safetensors", "modeling_chatglm.py", "tokenization_chatglm.py"):
        (folder / name).write_text("# theirs")
    (folder / "special_tokens_map.json").write_text(json.dumps({"pad_token": "</s>"}))
    return folder


def test_repair_in_place_touches_only_the_tokenizer(checkpoint):
    before, ids = snapshot(checkpoint), GLMTokenizer.from_pretrained(checkpoint).encode("a\n")
    convert(checkpoint, checkpoint, overwrite=True)
    changed = {path.name for path, data in before.items() if snapshot(checkpoint).get(path) != data}
    assert changed == {"tokenizer_config.json", "special_tokens_map.json"}
    tok = AutoTokenizer.from_pretrained(checkpoint, trust_remote_code=True)
    assert (tok.encode("a\n"), tok.pad_token) == (ids, "</s>") and check(checkpoint).ok


@pytest.mark.parametrize("renames", [1, 3, 6])
def test_a_rerun_finishes_an_interrupted_repair(checkpoint, tmp_path, monkeypatch, renames):
    whole = shutil.copytree(checkpoint, tmp_path / "whole")
    convert(whole, whole, overwrite=True)
    allowed, replace = iter(range(renames)), Path.replace

    def until_killed(path, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", until_killed)
        convert(checkpoint, checkpoint, overwrite=True)
    convert(checkpoint, checkpoint, overwrite=True)
    assert snapshot(checkpoint) == snapshot(whole)


def test_a_kill_between_the_renames_of_a_swap_is_undone(tiny, converted, tmp_path):
    shutil.copytree(converted("chatglm3-6b"), tmp_path / ".hf-tokext-old-out")
    with pytest.raises(TokextError, match="`overwrite=True`"):
        convert(tiny("llama"), tmp_path / "out")
    assert snapshot(tmp_path / "out") == snapshot(converted("chatglm3-6b"))


def test_a_folder_that_fails_its_check_is_not_written(tiny, converted, tmp_path, monkeypatch):
    target = shutil.copytree(converted("chatglm3-6b"), tmp_path / "out")
    before = snapshot(tmp_path)
    lose_merges_on_writing(monkeypatch)
    with pytest.raises(TokextError, match="failed its check"):
        convert(tiny("llama"), target, overwrite=True)
    assert snapshot(tmp_path) == before


def test_targets_that_cannot_be_written(tiny, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("mine")
    for target in (tmp_path / "file", tmp_path / "file" / "out"):
        with pytest.raises(TokextError, match="file is a file"):
            convert(tiny("llama"), target, overwrite=True)

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TokextError, match="No space left"):
        convert(tiny("llama"), tmp_path / "new" / "out")
    assert os.listdir(tmp_path) == ["file"]

"""Hub ids beside local folders, and a Hub that is down while its cache is partly filled."""

import shutil
import sys
import time
from contextlib import suppress

import huggingface_hub
import pytest

from hf_tokext import Corpus, TokextError, adapt, convert, show
from hf_tokext.runtime.tokenizer.saving import OVERRULING_FILES
from tests.adapting.checkpoints import llama
from tests.loopback_hub import loopback_hub

REPO = "Qwen/m"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    (tmp_path / "Qwen").mkdir()
    with loopback_hub(tmp_path) as hub:
        yield hub


def forget_listings(tmp_path):
    """As a cache is that an older client filled."""
    for folder in list(tmp_path.glob("hf-home/hub/*/trees")):
        shutil.rmtree(folder)
    getattr(sys.modules.get("huggingface_hub._tree_cache"), "_IN_MEMORY_TREE_CACHE", {}).clear()


def note_absent_files():
    """As transformers does when it looks for them."""
    held = huggingface_hub.list_repo_files(REPO)
    for name in {"config.json", "tokenizer.json", *OVERRULING_FILES} - {*held}:
        with suppress(huggingface_hub.errors.EntryNotFoundError):
            huggingface_hub.hf_hub_download(REPO, name)


def test_a_folder_with_the_owners_name_hides_no_tokenizer(hub, converted):
    hub.add(REPO, contents(converted("llama")))
    assert show(REPO, "hello") == show(converted("llama"), "hello")
    with pytest.raises(TokextError, match="no such file or folder, and the Hub has no such repository"):
        show("Qwen/slip", "hello")
    shutil.copytree(converted("byte-bpe"), REPO)
    assert show(REPO, "hello") == show(converted("byte-bpe"), "hello")


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("lost", ["tokenizer_config.json", "tokenizer.model", "chat_template.jinja"])
def test_a_partial_cache_is_an_error_when_the_hub_is_down(hub, tiny, tmp_path, lost, listed):
    hub.add(REPO, contents(tiny("llama")) | {"chat_template.jinja": b"{{ messages }}"})
    huggingface_hub.snapshot_download(REPO, ignore_patterns=lost)
    if not listed:
        note_absent_files()
        forget_listings(tmp_path)
    hub.fail("*", "/", 503)
    with pytest.raises(TokextError, match=rf"cache.*{'' if listed else lost}.*unavailable \(503\)"):
        convert(REPO, "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("filled_by", ["us", "us on an older client", "transformers"])
def test_a_whole_cache_serves_when_the_hub_is_down(hub, tiny, tmp_path, monkeypatch, filled_by):
    hub.add(REPO, contents(tiny("llama")))
    if filled_by == "transformers":
        from transformers import AutoTokenizer

        AutoTokenizer.from_pretrained(REPO)
        forget_listings(tmp_path)
    elif filled_by == "us":
        show(REPO, "hello")
    else:
        download = huggingface_hub.snapshot_download
        monkeypatch.setattr(
            huggingface_hub,
            "snapshot_download",
            lambda *names, **options: (download(*names, **options), forget_listings(tmp_path))[0],
        )
        show(REPO, "hello")
    hub.fail("*", "/", 503)
    assert show(REPO, "hello", special_tokens=True) == show(tiny("llama"), "hello", special_tokens=True)


def test_a_folder_with_the_owners_name_hides_no_dataset(hub):
    hub.add(f"datasets/{REPO}", {"train.jsonl": b'{"text": "hello"}'})
    assert list(Corpus(REPO)) == ["hello"]


@pytest.mark.parametrize("lost", [None, "generation_config.json", "model.safetensors"])
def test_adapt_needs_a_whole_cache_when_the_hub_is_down(hub, converted, tmp_path, lost):
    tokenizer = converted("llama")
    hub.add(REPO, contents(llama(tmp_path / "model", tokenizer)))
    adapt(REPO, tokenizer, "online")
    if lost:
        note_absent_files()
        next(tmp_path.glob(f"hf-home/hub/*/snapshots/*/{lost}")).unlink()
        forget_listings(tmp_path)
    hub.fail("*", "/", 503)
    if lost:
        with pytest.raises(TokextError, match=rf"cache may lack {lost}.*unavailable \(503\)"):
            adapt(REPO, tokenizer, "offline")
    else:
        adapt(REPO, tokenizer, "offline")
        assert contents(tmp_path / "offline") == contents(tmp_path / "online")


@pytest.mark.parametrize("partly_cached", [False, True])
def test_a_mirror_that_lists_only_branches_serves_a_whole_model(hub, converted, tmp_path, partly_cached):
    tokenizer = converted("llama")
    model = llama(tmp_path / "model", tokenizer)
    commit = hub.add(REPO, contents(model)).sha("main")
    if partly_cached:
        huggingface_hub.hf_hub_download(REPO, "config.json")
    hub.fail("GET", f"/tree/{commit}", 404)
    hub.fail("GET", f"/revision/{commit}", 404)
    assert show(REPO, "hello", special_tokens=True) == show(model, "hello", special_tokens=True)
    adapt(REPO, tokenizer, "mirrored")
    adapt(model, tokenizer, "local")
    mirrored, local = (contents(tmp_path / name) for name in ("mirrored", "local"))
    assert mirrored.keys() == local.keys() and mirrored["model.safetensors"] == local["model.safetensors"]

"""Hub ids beside local folders, and a Hub that is down while its cache is partly filled."""

import shutil
import time

import huggingface_hub
import pytest

from hf_tokext import TokextError, convert, show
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
        forget_listings(tmp_path)
    hub.fail("*", "/", 503)
    with pytest.raises(TokextError, match=r"cache.*unavailable \(503\)"):
        convert(REPO, "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("filled_by", ["us", "us on an older client", "transformers"])
def test_a_whole_cache_serves_when_the_hub_is_down(hub, tiny, tmp_path, monkeypatch, filled_by):
    hub.add(REPO, contents(tiny("llama")))
    if filled_by == "transformers":
        from transformers import AutoTokenizer

        AutoTokenizer.from_pretrained(REPO)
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

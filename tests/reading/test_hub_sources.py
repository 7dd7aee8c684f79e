import pytest

from hf_tokext import TokextError, convert
from tests.loopback_hub import loopback_hub


def test_only_the_tokenizers_files_are_fetched(tiny, converted, tmp_path):
    files = {path.name: path.read_bytes() for path in tiny("chatglm3-6b").iterdir()}
    others = {"model.safetensors": b"weights", "tokenization_chatglm.py": b"raise SystemExit"}
    with loopback_hub(tmp_path) as hub:
        hub.add("me/model", files | others)
        folder = convert("me/model", tmp_path / "out").path
        assert hub.count("GET", "tokenizer_config.json")
        assert not [line for line in hub.log for name in others if name in line]
        with pytest.raises(TokextError, match="no such repository"):
            convert("me/missing", tmp_path / "other")
    for name in ("tokenizer.model", "tokenizer.json", "tokenizer_config.json"):
        assert (folder / name).read_bytes() == (converted("chatglm3-6b") / name).read_bytes()

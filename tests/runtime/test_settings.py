"""The settings that sources other than GLM need."""

import json
import shutil

import pytest

from hf_tokext import ArrayEncoder, GLMTokenizer
from hf_tokext.runtime.tokenizer.engines import NUL_PIECE
from hf_tokext.runtime.tokenizer.settings import ClassSettings
from hf_tokext.runtime.tokenizer.sp_tokenizer import model_proto_class


def test_only_a_folder_that_uses_a_new_setting_has_the_new_format():
    assert ClassSettings().stored()["format"] == 1 and "nfc" not in ClassSettings().stored()
    stored = ClassSettings(nfc=True).stored()
    assert stored["format"] == 2 and ClassSettings.read(stored).nfc


@pytest.fixture
def like_qwen(converted, tmp_path):
    folder = shutil.copytree(converted("glm-4-9b-chat"), tmp_path / "folder")
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    config["glm"].update(format=2, nfc=True, members={"eod_id": "<|endoftext|>"})
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return GLMTokenizer.from_pretrained(folder)


def test_nfc_comes_before_tiktoken(like_qwen):
    assert like_qwen.decode(like_qwen.encode("e\u0301"), skip_special_tokens=True) == "\u00e9"
    rows = ArrayEncoder(like_qwen.name_or_path, special_tokens=True)(["e\u0301"])
    assert rows.to_pylist() == [like_qwen.encode("\u00e9")]


def test_the_members_that_qwen_s_chat_code_uses(like_qwen):
    tok, text = like_qwen, "<|endoftext|><|user|>"
    assert tok.eod_id == tok.eos_token_id and not hasattr(tok, "im_end_id")
    assert tok.encode(text, allowed_special=set()) == tok.encode(text, split_special_tokens=True)
    ids = tok.encode(text, allowed_special={"<|user|>"})
    assert tok.eod_id not in ids and ids[-1] == tok.get_command("<|user|>")


def test_a_nul_piece_keeps_its_id(converted, tmp_path):
    folder = shutil.copytree(converted("llama", "exact"), tmp_path / "folder")
    proto = model_proto_class().FromString((folder / "tokenizer.model").read_bytes())
    proto.pieces.add(piece=NUL_PIECE, score=-1000)
    (folder / "tokenizer.model").write_bytes(proto.SerializeToString())
    tok, nul = GLMTokenizer.from_pretrained(folder), len(proto.pieces) - 1
    text = f"a\0b {NUL_PIECE}"
    for ids in tok([text] * 2000)["input_ids"][0], tok.encode(text):
        assert ids.count(nul) == 1 and tok.decode(ids, skip_special_tokens=True) == text
    assert tok.get_vocab()["\0"] == tok.convert_tokens_to_ids("\0") == nul

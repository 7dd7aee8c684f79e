"""Recognising sources, and refusing bad ones with one line."""

import json
import shutil

import pytest

from hf_tokext import GLMTokenizer, TokextError, convert
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.vocabulary import Piece
from tests.support.folders import write_folder
from tests.support.tiny import GLM_FAMILIES


@pytest.fixture
def copy(tiny, tmp_path):
    def make(name, **config):
        folder = shutil.copytree(tiny(name), tmp_path / "source")
        path = folder / "tokenizer_config.json"
        path.write_text(json.dumps({**json.loads(path.read_text()), **config}))
        return folder

    return make


@pytest.mark.parametrize("name", [*GLM_FAMILIES, "llama", "byte-bpe"])
@pytest.mark.parametrize("auto_class", [None, "exact", "fast"])
def test_a_written_folder_reads_back_and_converts_to_the_same_bytes(
    tiny, converted, name, auto_class, tmp_path
):
    source, folder = read_vocabulary(tiny(name)), converted(name, auto_class)
    again = read_vocabulary(folder)
    assert source.conventions.family == again.conventions.family == (name if name in GLM_FAMILIES else None)
    assert (again.entries, again.added) == (source.entries, source.added)
    convert(folder, tmp_path, auto_class=auto_class)
    for path in folder.iterdir():
        assert (tmp_path / path.name).read_bytes() == path.read_bytes(), path.name
        assert str(tiny(name).parent).encode() not in path.read_bytes()


@pytest.mark.parametrize("name", ["chatglm2-6b", "glm-4-9b-chat", "byte-bpe"])
def test_pieces_appended_after_control_tokens_move_no_id(tiny, name, tmp_path):
    base = read_vocabulary(tiny(name))
    write_folder(base.with_pieces([Piece("zq", -9999.0)], [("z", "q")]), tmp_path, command="extend")
    grown = read_vocabulary(tmp_path)
    assert grown.ids == {**base.ids, "zq": len(base)} and grown.added == base.added


def test_bare_model_files(shared):
    vocab = shared / "vocab"
    for name in ("chatglm-6b", "chatglm-6b-early"):
        assert read_vocabulary(vocab / name / "ice_text.model").conventions.family == name
    four = read_vocabulary(vocab / "glm-4-9b-chat" / "tokenizer.model")
    assert four.ids["<|user|>"] == 151336 and "chat_template" not in four.conventions.config
    ambiguous = vocab / "chatglm2-6b" / "tokenizer.model"
    with pytest.raises(TokextError, match='`family="chatglm2-6b"` or `family="chatglm3-6b"`'):
        read_vocabulary(ambiguous)
    assert len(read_vocabulary(ambiguous, family="ChatGLM3-6B")) == 64798
    assert len(read_vocabulary(ambiguous, family="sentencepiece")) == 64789
    with pytest.raises(TokextError, match="32,000 pieces, where chatglm2-6b has 64,789"):
        read_vocabulary(vocab / "llama2", family="chatglm2-6b")


def test_a_fine_tuned_checkpoint_keeps_its_changes_and_its_code_is_not_run(copy):
    size = len(read_vocabulary(folder := copy("chatglm3-6b")))
    tokens = {str(size - 6): {"content": "sop"}, str(size): {"content": "<tool>", "special": True}}
    config = {"tokenizer_class": "ChatGLMTokenizer", "added_tokens_decoder": tokens, "pad_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(
        json.dumps(config, indent=1), encoding="utf-8-sig", newline="\r\n"
    )
    (folder / "chat_template.jinja").write_text("[gMASK]sop{{ messages[0].content }}")
    (folder / "tokenization_chatglm.py").write_text("raise SystemExit('<|user|>')")
    tok = GLMTokenizer.from_pretrained(folder, trust_remote_code=True)
    assert (tok.pad_token_id, tok.encode("<tool>")[-1]) == (2, size)
    assert tok.apply_chat_template([{"role": "user", "content": "a"}], return_dict=False) == tok.encode("a")


DAMAGE = {
    "empty": (lambda data: b"", "is empty"),
    "pointer": (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "cut": (lambda data: data[: len(data) // 3], "again"),
    "page": (lambda data: b"<!DOCTYPE html><title>404</title>", "again"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("llama", "tokenizer.model"),
        ("llama", "tokenizer_config.json"),
        ("glm-4-9b-chat", "tokenizer.model"),
        ("byte-bpe", "tokenizer.json"),
    ],
)
def test_damaged_files(copy, cli, tmp_path, name, file, damage):
    change, cure = DAMAGE[damage]
    path = copy(name) / file
    path.write_bytes(change(path.read_bytes()))
    run = cli("convert", path.parent, "-o", tmp_path / "out")
    assert run.code == 1 and file in run.err and cure in run.err and run.err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_a_model_cut_at_any_place_is_refused(copy):
    path = copy("llama") / "tokenizer.model"
    data = path.read_bytes()
    for length in [*range(1, 200), *range(len(data) - 300, len(data))]:
        path.write_bytes(data[:length])
        with pytest.raises(TokextError, match="cut short"):
            read_vocabulary(path)


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("llama", {"eos_token": "<end>"}, "'<end>', which the vocabulary lacks"),
        ("llama", {"added_tokens_decoder": {"5": {"content": "<x>"}}}, "'<x>' at id 5, which is"),
        ("llama", {"added_tokens_decoder": {"9000": {"content": "<x>"}}}, "'<x>' at id 9000, but"),
        ("llama", {"added_tokens_decoder": ["<x>"]}, "wrong form"),
        ("llama", {"padding_side": "up"}, "'left' or 'right'"),
        ("llama", {"tokenizer_class": "ChatGLM4Tokenizer"}, "the model file is not"),
        ("llama", {"glm": {"format": 4}}, "Upgrade hf-tokext"),
        ("chatglm-6b-early", {"num_image_tokens": 0}, "has 0 image tokens"),
        ("chatglm2-6b", {"name_or_path": "mine"}, '`family="chatglm2-6b"` or `family="chatglm3-6b"`'),
    ],
)
def test_configs_that_contradict_the_model(copy, name, config, message):
    with pytest.raises(TokextError, match=message):
        read_vocabulary(copy(name, **config))


def test_wrong_paths_and_families(tiny, tmp_path):
    for source, family, message in [
        (tmp_path / "nothing", None, "no such file"),
        (tmp_path, None, "holds no tokenizer.model"),
        (tiny("llama"), "gpt", "Choose from chatglm-6b, "),
        (tiny("llama"), "glm-4-9b-chat", "cannot be of the family"),
    ]:
        with pytest.raises(TokextError, match=message):
            read_vocabulary(source, family=family)

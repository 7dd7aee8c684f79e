import json
import random

import pytest
import sentencepiece
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

from hf_tokext import TokextError, check
from hf_tokext.editing.edit import edit
from tests.support.tiny import GLM_FAMILIES, TEXT

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]
CHATML = {"special_tokens": ["<|im_start|>", "<|im_end|>"], "chat_template": "chatml"}


def load(folder):
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=True)


def edited(source, tmp_path, **options):
    return load(edit(source, tmp_path / "out", **options).folder.path)


def plain(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def settings(folder):
    return json.loads((folder / "hf_tokext.json").read_bytes())["settings"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    pieces = ["[PAD]", "[unused0]", "[UNK]", "[CLS]", "[SEP]", "a", "b", "##b"]
    backend = Tokenizer(models.WordPiece({text: i for i, text in enumerate(pieces)}, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", 4), ("[CLS]", 3))
    backend.add_special_tokens(["[PAD]", "[UNK]", "[CLS]", "[SEP]"])
    backend.save(str(path := tmp_path_factory.mktemp("bert") / "tokenizer.json"))
    return path.parent


@pytest.mark.parametrize("name", ["llama", "byte-bpe", *GLM_FAMILIES])
def test_new_tokens_are_whole_and_no_old_id_moves(name, tiny, converted, tmp_path):
    old = load(converted(name))
    new = edited(tiny(name), tmp_path, special_tokens=["pad=<|pad|>"], tokens=["<think>"])
    assert new.get_vocab() == old.get_vocab() | {"<|pad|>": len(old), "<think>": len(old) + 1}
    assert new(TEXT)["input_ids"] == old(TEXT)["input_ids"]
    assert new.pad_token_id in new(["a", "a b c d"], padding=True)["input_ids"][0]
    chance = random.Random(0)
    for _ in range(20):
        text = "".join(chance.choices(["<think>", "the", " old", "你好", "."], k=5)).strip()
        ids = plain(new, text + "<|pad|>")
        assert ids.count(len(old) + 1) == text.count("<think>") and ids[-1] == len(old)
        assert new.decode(ids, skip_special_tokens=True) == text


def test_every_version_gives_the_new_ids(tiny, tmp_path, ids_everywhere):
    options = {"special_tokens": ["pad=<|pad|>"], "tokens": ["<think>"]}
    results = [edit(tiny(name), tmp_path / name, **options) for name in ("llama", "byte-bpe")]
    found = ids_everywhere([result.folder.path for result in results], ["a<think>b<|pad|>"])
    assert found["t433"] == found["t457"] == found["t5"]
    for result, (ids,) in zip(results, found["t5"], strict=True):
        assert {*result.added.values()} < {*ids}


def test_a_marker_gets_no_stray_space_where_the_normalizer_adds_one(converted, tmp_path):
    new = edited(converted("llama") / "tokenizer.json", tmp_path, tokens=["<think>"])
    for text in ("the<think>old", "<think>the", "the <think> old"):
        assert len(new) - 1 in plain(new, text) and new.decode(plain(new, text)) == text


def test_an_existing_token_takes_a_role_and_keeps_its_id(converted, tmp_path):
    result = edit(converted("llama"), tmp_path, special_tokens=["pad=<unk>"])
    assert not result.added and load(tmp_path).pad_token_id == 0


def test_a_renamed_token_keeps_its_id_and_its_place_around_a_text(converted, tmp_path):
    old = load(converted("llama"))
    new = edited(converted("llama"), tmp_path, rename={"<s>": "<|go|>", "<unk>": "<|what|>"})
    assert (new.bos_token, new.unk_token, len(new)) == ("<|go|>", "<|what|>", len(old))
    assert new("a", "b")["input_ids"] == old("a", "b")["input_ids"] and 1 not in plain(new, "<s>")
    engine = sentencepiece.SentencePieceProcessor(str(tmp_path / "out/tokenizer.model"))
    assert (engine.bos_id(), engine.id_to_piece(1)) == (1, "<|go|>")


def test_bert_renames_a_spare_piece_and_its_layout_follows_the_roles(bert, tmp_path):
    names = {"[unused0]": "<Entity>", "[CLS]": "<cls>", "[UNK]": "<?>"}
    new = edited(bert, tmp_path, rename=names, tokens=["<Entity>"], special_tokens=["sep=<end>"])
    assert new.encode("a<Entity>z", "b") == [3, 5, 1, 2, 8, 6, 8]
    assert "<Entity>" in new.decode([3, 1], skip_special_tokens=True)


@pytest.mark.parametrize("name", ["chatglm3-6b", "glm-4-9b-chat"])
def test_a_template_that_builds_its_markers_follows_a_rename(name, converted, tmp_path):
    old = load(converted(name))
    new = edited(converted(name), tmp_path, rename={"<|user|>": "<|human|>"})
    assert "<|human|>" in new.apply_chat_template(CHAT, tokenize=False)
    assert new.apply_chat_template(CHAT) == old.apply_chat_template(CHAT)
    assert new.get_command("<|user|>") == old.get_command("<|user|>")
    assert check(tmp_path / "out").ok


def test_a_template_that_cannot_follow_is_refused(tiny, tmp_path):
    (tmp_path / "t.jinja").write_text("{% for m in messages %}{{ m.content ~ '<' ~ '/s>' }}{% endfor %}")
    edit(tiny("llama"), tmp_path / "a", chat_template=tmp_path / "t.jinja")
    with pytest.raises(TokextError, match="cannot follow"):
        edit(tmp_path / "a", tmp_path / "b", rename={"</s>": "<|end|>"})
    with pytest.raises(TokextError, match="as code"):
        edit(tmp_path / "a", tmp_path / "b", rename={"</s>": "<'~messages~'>"})


def test_the_token_that_ends_an_answer_becomes_eos_unless_one_is_named(tiny, tmp_path):
    new = edited(tiny("byte-bpe"), tmp_path, **CHATML)
    assert new.eos_token == "<|im_end|>"
    text = new.apply_chat_template(CHAT, tokenize=False)
    assert text == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nYes<|im_end|>\n"
    kept = edit(tmp_path / "out", tmp_path / "b", special_tokens=["eos=<|endoftext|>"], chat_template="qwen")
    assert load(kept.folder.path).eos_token == "<|endoftext|>"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% for m in messages %}", "does not render"),
        ("{{ messages[0].content + 1 }}", "does not render"),
        ("Some notes.", "leaves out the content"),
        ("{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}", "--special-token '<|user|>'"),
        (
            "{{ messages }}{{ messages | join(attribute='content') }}{{ '<|tool|>' if tools }}",
            "not one token",
        ),
    ],
)
def test_a_faulty_template_is_refused(template, message, tiny, tmp_path):
    (tmp_path / "t.jinja").write_text(template)
    with pytest.raises(TokextError) as error:
        edit(tiny("byte-bpe"), tmp_path / "out", chat_template=tmp_path / "t.jinja")
    assert message in error.value.message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("llama", {}, "nothing to edit"),
        ("llama", {"special_tokens": ["padding=<p>"]}, "no such role"),
        ("llama", {"special_tokens": ["pad=<a>", "pad=<b>"]}, "that role too"),
        ("llama", {"special_tokens": ["pad="]}, "1 to 100"),
        ("llama", {"special_tokens": ["unk=<new>"]}, "Use `rename`"),
        ("llama", {"special_tokens": ["pad=he"]}, "ordinary text"),
        ("llama", {"special_tokens": ["<0x41>"]}, "ordinary text"),
        ("llama", {"special_tokens": ["<a>"], "tokens": ["<a>"]}, "both"),
        ("llama", {"tokens": ["</s>"]}, "has a role"),
        ("llama", {"tokens": ["a b"]}, "holds a space"),
        ("llama", {"rename": {"<none>": "<a>"}}, "there is no token"),
        ("llama", {"rename": {"<s>": "</s>"}}, "has that name"),
        ("llama", {"rename": {"he": "<a>"}}, "ordinary text"),
        ("llama", {"chat_template": "nothing"}, "Choose from .*chatml"),
        ("byte-bpe", {"tokens": ["<café>"]}, "garble"),
        ("chatglm-6b", {"rename": {"<n>": "<line>"}}, "ordinary text"),
        ("chatglm3-6b", {"rename": {"[gMASK]": "<g>"}}, "needs that name"),
    ],
)
def test_a_change_that_would_break_the_tokenizer_is_refused(name, options, message, tiny, tmp_path):
    with pytest.raises(TokextError, match=message):
        edit(tiny(name), tmp_path / "out", **options)


def test_a_token_file_is_read_as_a_spreadsheet_saves_it(tiny, tmp_path):
    text = '\ufeffToken\tDescription\r\n<|a|>\t"a ""dog"", barking"\r\n\t\r\n<|b|>\t\r\n<c>\t猫\r\n'
    (tmp_path / "t.tsv").write_bytes(text.encode())
    new = edited(tiny("byte-bpe"), tmp_path, token_file=tmp_path / "t.tsv", tokens=["<c>"])
    assert new.decode(range(len(new) - 3, len(new)), skip_special_tokens=True) == "<c>"
    assert settings(tmp_path / "out")["descriptions"] == {"<|a|>": 'a "dog", barking', "<c>": "猫"}


@pytest.mark.parametrize("line", ["<|a|>,dog", "<|a|> a dog", "控制符", "32000\t<|a|>", '["<|a|>","<|b|>"]'])
def test_a_line_that_is_no_token_is_named(line, tiny, tmp_path):
    (tmp_path / "t.tsv").write_text(f"<|ok|>\n{line}\n", "utf-8")
    with pytest.raises(TokextError) as error:
        edit(tiny("byte-bpe"), tmp_path / "out", token_file=tmp_path / "t.tsv")
    assert "t.tsv, line 2" in error.value.message


def test_a_second_edit_keeps_the_first_ones_descriptions_and_renames(tiny, tmp_path):
    (tmp_path / "t.tsv").write_text("<|a|>\tdog\n")
    edit(tiny("llama"), tmp_path / "a", token_file=tmp_path / "t.tsv", rename={"<s>": "<1>", "</s>": "<e>"})
    edit(tmp_path / "a", tmp_path / "b", rename={"<1>": "<2>", "<|a|>": "<|dog|>"})
    assert settings(tmp_path / "b")["renamed"] == {"<2>": "<s>", "<e>": "</s>", "<|dog|>": "<|a|>"}
    assert settings(tmp_path / "b")["descriptions"] == {"<|dog|>": "dog"}


def test_the_command_makes_a_marker_of_a_reserved_token(cli, converted, tmp_path):
    flags = ["--rename", "<|begin_of_video|>", "<think>", "--token", "<think>", "--special-token", "pad=<p>"]
    run = cli("edit", converted("glm-4-9b-chat"), "-o", tmp_path, *flags)
    assert run.code == 0 and "Added 1 token: <p>" in run.out and "The pad_token is <p>." in run.out
    index = load(converted("glm-4-9b-chat")).convert_tokens_to_ids("<|begin_of_video|>")
    assert load(tmp_path).decode([index], skip_special_tokens=True) == "<think>"

"""Each way to name a source, and that its folder behaves as it did."""

import json
import shutil
from base64 import b64encode

import pytest
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

from hf_tokext import TokextError, check, convert, export, extend, show, vocab
from hf_tokext.vocabulary import to_bytes
from tests.loopback_hub import loopback_hub
from tests.support.tiny import TEXT, byte_bpe, llama_model

SAMPLE = "good morning 早上好, 12345  People"


def configured(folder, **config):
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps({**(json.loads(path.read_text()) if path.exists() else {}), **config}))
    return folder


@pytest.fixture
def copy(tiny, tmp_path):
    return lambda name, **config: configured(shutil.copytree(tiny(name), tmp_path / "source"), **config)


def untrusted(folder, **options):
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, **options)


def test_legacy_false_puts_no_space_after_a_control_token(copy, tmp_path):
    folder = convert(copy("llama", legacy=False), tmp_path / "out").path
    extended = extend(folder, ["龘龘龘龘 龘龘"] * 20, tmp_path / "more", add=1)
    for path in (folder, tmp_path / "more"):
        for trust in (False, True):
            tok = AutoTokenizer.from_pretrained(path, trust_remote_code=trust)
            assert tok.tokenize("<s>a") == ["<s>", "a"] and tok.tokenize("a")[0].startswith("▁")
    assert extended and check(folder).ok


def test_add_prefix_space_false_is_obeyed(copy, tmp_path):
    assert untrusted(convert(copy("llama", add_prefix_space=False), tmp_path / "out").path).tokenize("a") == [
        "a"
    ]


def test_user_defined_symbols_need_no_trust_and_keep_their_ids_on_4_33(copy, ids_everywhere, tmp_path):
    source = copy("llama")
    (source / "tokenizer.model").write_bytes(llama_model(user_defined_symbols=["<doc>"]))
    folder, texts = convert(source, tmp_path / "out"), ["a<doc>b", SAMPLE]
    expected = [result.ids for result in show(source, texts)]
    assert not folder.needs_trust
    assert untrusted(folder.path)(texts, add_special_tokens=False)["input_ids"] == expected
    assert all(ids == [expected] for ids in ids_everywhere([folder.path], texts).values())


def test_a_class_with_load_options_is_kept(tiny, converted):
    for options in ({}, {"add_prefix_space": True}):
        source, ours = (untrusted(folder, **options) for folder in (tiny("byte-bpe"), converted("byte-bpe")))
        assert ours.encode("the model") == source.encode("the model")
    assert ours.encode("the model") != untrusted(converted("byte-bpe")).encode("the model")


def test_keys_are_carried_over_or_named(copy, tmp_path):
    keys = {
        "processor_class": "LlavaProcessor",
        "image_token": "<unk>",
        "mine": 3,
        "name_or_path": "/home/me",
    }
    folder = convert(copy("llama", sp_model_kwargs={"alpha": 0.1}, **keys), tmp_path / "out")
    config = json.loads((folder.path / "tokenizer_config.json").read_bytes())
    assert keys.keys() - config.keys() == {"name_or_path"} and "sp_model_kwargs" in " ".join(folder.notes)
    assert untrusted(folder.path).image_token == "<unk>"


def test_a_model_type_that_overrules_the_class_is_found_and_cured(tiny, tmp_path):
    folder = convert(tiny("llama") / "tokenizer.model", tmp_path / "model").path
    (folder / "config.json").write_text(json.dumps({"model_type": "qwen2"}))
    expected = show(folder, SAMPLE)[0].ids
    assert untrusted(folder).encode(SAMPLE, add_special_tokens=False) != expected and not check(folder).ok
    assert not convert(folder, folder, overwrite=True).needs_trust and check(folder).ok
    for trust in (False, True):
        tok = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)
        assert tok.encode(SAMPLE, add_special_tokens=False) == expected


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "Qwen2Tokenizer"])
def test_vocab_json_with_merges(name, tmp_path):
    (source := tmp_path / "source").mkdir()
    byte_bpe(["<|endoftext|>"]).model.save(str(source))
    expected = untrusted(configured(source, tokenizer_class=name))([*TEXT, SAMPLE])["input_ids"]
    merges = source / "merges.txt"
    merges.write_text(merges.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert untrusted(convert(source, tmp_path / "out").path)([*TEXT, SAMPLE])["input_ids"] == expected


@pytest.mark.parametrize("lower", [True, False])
def test_berts_vocab_txt(lower, tmp_path):
    (source := tmp_path / "source").mkdir()
    pieces = "[PAD] [UNK] [CLS] [SEP] [MASK] good morn ##ing 早 上 , people People"
    (source / "vocab.txt").write_text("\n".join(pieces.split()) + "\n")
    expected = untrusted(configured(source, tokenizer_class="BertTokenizer", do_lower_case=lower))(
        SAMPLE, "good"
    )
    assert untrusted(convert(source, tmp_path / "out").path)(SAMPLE, "good") == expected


def test_a_loaded_tokenizer(tiny, converted, tmp_path):
    tok = untrusted(converted("llama"))
    tok.add_special_tokens({"pad_token": "<pad>"})
    assert untrusted(convert(tok, tmp_path / "out").path).encode("a<pad>b") == tok.encode("a<pad>b")
    bare = Tokenizer.from_file(str(tiny("byte-bpe") / "tokenizer.json"))
    assert show(bare, SAMPLE)[0].ids == bare.encode(SAMPLE).ids


def test_an_error_names_a_loaded_tokenizer_by_its_class(tmp_path):
    words = Tokenizer(models.BPE({"a": 0, "b</w>": 1}, [], end_of_word_suffix="</w>"))
    with pytest.raises(TokextError, match=r"^the loaded Tokenizer: "):
        export(words, tmp_path / "out.gguf")


def test_a_hub_subfolder_at_a_revision(tiny, tmp_path):
    def files(name):
        return {f"a/b/{path.name}": path.read_bytes() for path in tiny(name).iterdir()}

    with loopback_hub(tmp_path) as hub:
        hub.add("me/model", files("llama")).commit("v2", files("byte-bpe"))
        assert vocab("me/model@v2/a/b") == vocab(tiny("byte-bpe"))
        with pytest.raises(TokextError, match=r"Pass me/model/a/b\.$"):
            vocab("me/model")
        assert vocab("me/model/a/b") == vocab(tiny("llama"))
        with pytest.raises(TokextError, match="no revision v3"):
            vocab("me/model@v3/a/b")


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.gguf", b"GGUF\3\0", "a GGUF file"),
        ("config.json", b'{"a": 1}', "a JSON file"),
        ("a.md", b"# A", "a text"),
    ],
)
def test_another_format_is_called_that(name, content, kind, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TokextError, match=f"{kind}.*We read tokenizer.json") as error:
        vocab(tmp_path / name)
    assert "again" not in str(error.value)


def test_unknown_ranks_get_no_family_and_the_advice_works(tmp_path):
    tokenizer = byte_bpe()
    lines = (b"%s %d\n" % (b64encode(to_bytes(text)), rank) for text, rank in tokenizer.get_vocab().items())
    (tmp_path / "tokenizer.model").write_bytes(b"".join(lines))
    with pytest.raises(TokextError, match=r"tokenizer\.json") as error:
        vocab(tmp_path)
    assert '`family="FILE.json"`' in str(error.value)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert show(tmp_path, SAMPLE)[0].ids == tokenizer.encode(SAMPLE).ids

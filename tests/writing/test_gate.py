"""A folder behaves as its source does, and the writer refuses one that would not."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

from hf_tokext import TokextError, check, convert, extend, show
from hf_tokext.writing import gate, records, staging
from tests.adapting.checkpoints import edit_json
from tests.support.tiny import byte_bpe

OPTIONS = [{}, {"add_eos_token": True}, {"add_bos_token": False}, {"add_prefix_space": False}]


def load(folder, **options):
    return AutoTokenizer.from_pretrained(folder, **{"trust_remote_code": False, **options})


def batch(folder, **options):
    return load(folder, pad_token="<unk>", **options)(["a", "a b c"], padding=True)


def byte_level(folder, special_tokens, **config):
    folder.mkdir()
    byte_bpe(special_tokens).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def test_llama_pads_on_the_left_and_obeys_its_load_options(tiny, converted, on_stack, tmp_path):
    extend(tiny("llama"), ["龘靐齉爩"] * 20, tmp_path, add=3, evidence=False)
    folders = [tiny("llama"), converted("llama"), tmp_path]
    expected = [batch(folders[0], **options) for options in OPTIONS]
    for folder in folders[1:]:
        assert [batch(folder, trust_remote_code=True, **options) for options in OPTIONS] == expected
        assert [batch(folder, **options) for options in OPTIONS[:2]] == expected[:2]
    assert expected[0]["attention_mask"][0][0] == 0
    bos, *_, eos = expected[1]["input_ids"][1]
    assert (bos, eos) == (1, 2)
    jobs = [{"folder": folder, "texts": ["a"], "options": each} for folder in folders for each in OPTIONS]
    framed = [tuple(result["framed"]) for result in on_stack("t457", jobs)]
    assert framed == framed[:4] * 3 and len(set(framed)) == 4


def test_beside_a_model_type_that_takes_the_generic_class_the_trained_ids_stay(tiny, tmp_path):
    source = shutil.copytree(tiny("llama"), tmp_path / "source")
    convert(source, tmp_path / "fast", auto_class="fast")
    shutil.copy(tmp_path / "fast/tokenizer.json", source)
    (source / "config.json").write_text(json.dumps({"model_type": "mistral"}))
    folder = convert(source, tmp_path / "out").path
    assert load(folder).encode(" a") == load(source).encode(" a") and load(folder).padding_side == "left"


def test_a_class_that_transformers_5_would_misbuild_is_left_with_its_settings(on_stack, tmp_path):
    config = {"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": True, "unk_token": None}
    source = byte_level(tmp_path / "source", ["<s>", "</s>", "<|unlisted|>"], **config)
    folder = convert(source, tmp_path / "out")
    assert not folder.needs_trust and not folder.notes
    tok = load(folder.path)
    assert (tok.padding_side, tok.encode("a")[0], sorted(tok.all_special_ids)) == ("left", 0, [0, 1])
    jobs = [
        {"folder": each, "texts": ["a"], "options": {"add_eos_token": True}} for each in (source, folder.path)
    ]
    expected, ours = (result["framed"] for result in on_stack("t457", jobs))
    assert ours == expected and ours[-1] == 1
    assert convert(folder.path, tmp_path / "again").auto_class == folder.auto_class


@pytest.mark.parametrize("name", ["CohereTokenizer", "PreTrainedTokenizerFast"])
def test_control_tokens_that_the_source_does_not_list_stay_unlisted(name, tmp_path):
    tokens = [
        "<UNK>",
        "<BOS_TOKEN>",
        "<|END_OF_TURN_TOKEN|>",
        "<PAD>",
        "<CLS>",
        "<SEP>",
        "<MASK_TOKEN>",
        "<|x|>",
    ]
    source = byte_level(tmp_path / "source", tokens, tokenizer_class=name, eos_token=tokens[2])
    ours = load(convert(source, tmp_path / "out").path)
    assert (
        sorted(ours.all_special_ids) == sorted(load(source).all_special_ids) and 7 not in ours.all_special_ids
    )


@pytest.mark.parametrize(
    ("keys", "aspect"),
    [
        ({"padding_side": "left"}, "padding_side"),
        ({"truncation_side": "left"}, "truncation_side"),
        ({"model_input_names": ["input_ids"]}, "model_input_names"),
        ({"chat_template": "x"}, "chat_template"),
        ({"pad_token": "<|endoftext|>"}, "pad_token"),
        ({"additional_special_tokens": ["a"]}, "the ids of"),
        ({"add_prefix_space": True}, "the ids of"),
    ],
)
def test_a_difference_that_was_not_asked_for_stops_the_write(tiny, tmp_path, monkeypatch, keys, aspect):
    files = staging.folder_files

    def with_keys(vocabulary, plan):
        made = files(vocabulary, plan)
        config = {**json.loads(made["tokenizer_config.json"]), "tokenizer_class": "GPT2Tokenizer", **keys}
        return {**made, "tokenizer_config.json": json.dumps(config).encode()}

    monkeypatch.setattr(staging, "folder_files", with_keys)
    # Wrong ids are caught by the comparison with the model file, before that with the source.
    lead = (
        "model file differ in .* such as" if aspect == "the ids of" else "would not behave as its source in"
    )
    with pytest.raises(TokextError, match=f"{lead} {aspect}"):
        convert(tiny("byte-bpe"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_load_option_that_would_change_stops_the_write(tmp_path, monkeypatch):
    tokens = ["<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|zh|>", "<|translate|>", "<|transcribe|>"]
    source = byte_level(
        tmp_path / "source", [*tokens, "<|notimestamps|>"], tokenizer_class="WhisperTokenizer"
    )
    assert convert(source, tmp_path / "plain").auto_class == "stock"
    monkeypatch.setattr(
        gate,
        "load_class",
        lambda folder, name, **options: load(folder, **options if folder == source else {}),
    )
    with pytest.raises(TokextError, match="in loading with language, task"):
        convert(source, tmp_path / "out")


def test_a_bare_vocab_txt_is_lowercased_unless_it_is_clearly_cased(tmp_path):
    file, pieces = tmp_path / "vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "gmp", "Beijing"]
    file.write_text("\n".join([*pieces, *map(str, range(100))]))
    assert show(file, "GMP")[0].pieces == ["gmp"]
    file.write_text("\n".join(pieces))
    with pytest.raises(TokextError, match='"do_lower_case": false'):
        show(file, "Beijing")
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    folder = convert(tmp_path, tmp_path / "out").path
    assert load(folder).tokenize("Beijing") == ["Beijing"] and check(folder).ok


def test_a_class_in_python_is_refused_with_advice_that_works(tiny, tmp_path):
    shutil.copy(tiny("llama") / "tokenizer.model", tmp_path / "source.spm")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "MarianTokenizer"}')
    with pytest.raises(TokextError, match="MarianTokenizer works only in Python") as error:
        convert(tmp_path, tmp_path / "out")
    assert convert(str(error.value).rpartition(" pass ")[2], tmp_path / "out").size == 560


def test_a_difference_late_in_a_long_value_is_shown():
    text = str(records.Difference("chat_template", "x" * 500 + "old", "x" * 500 + "new"))
    assert "xnew', not …" in text and text.endswith("xold'")


def test_a_source_that_transformers_cannot_load_is_compared_by_its_files(tmp_path, monkeypatch):
    source = byte_level(tmp_path / "source", ["<p>"], tokenizer_class="GPT2Tokenizer", padding_side="left")
    assert not convert(source, tmp_path / "loaded").notes
    monkeypatch.setattr(gate, "_load_source", lambda *arguments, **options: None)
    assert "checked only against the source's files" in str(convert(source, tmp_path / "out"))
    files = staging.folder_files

    def padding_right(vocabulary, plan):
        made = files(vocabulary, plan)
        return {**made, "tokenizer_config.json": made["tokenizer_config.json"].replace(b"left", b"right")}

    monkeypatch.setattr(staging, "folder_files", padding_right)
    with pytest.raises(TokextError, match="would not behave as its source in padding_side"):
        convert(source, tmp_path / "wrong")


def test_the_summary_says_that_a_glm_sources_code_was_not_run(tiny, tmp_path):
    source = shutil.copytree(tiny("chatglm3-6b"), tmp_path / "source")
    code = {"AutoTokenizer": ["tokenization_chatglm.ChatGLMTokenizer", None]}
    edit_json(source / "tokenizer_config.json", auto_map=code)
    assert "own code was not run" in str(convert(source, tmp_path / "first"))
    assert not convert(tmp_path / "first", tmp_path / "second").notes

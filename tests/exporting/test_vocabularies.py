"""The vocabulary alone: llama-tokenize gives the ids of AutoTokenizer, or the export is refused."""

import json
import random
import re
import shutil
import unicodedata

import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

import hf_tokext
from hf_tokext import TokextError, export
from hf_tokext.formats import llama_cpp as table
from tests.exporting.support import edit_json, llama_ids, metadata
from tests.support.tiny import TEXT, byte_bpe, llama_model, sentencepiece_model

NEW_TEXT = [f"量子纠缠与星际航行{'，深海探测' * (n % 3)}，第{n}号基因编辑。" for n in range(60)]
WORDS = [*" ".join(TEXT[:8]).split(), "हिन्दी", "ภาษาไทย", "I'LL", "12345", "😊", " ", "  ", "\n", "\t", "!?"]


def random_texts(count, words=WORDS):
    choose = random.Random(0)
    return ["".join(choose.choices([*words, *" " * 40], k=choose.randint(1, 30))) for _ in range(count)]


def assert_same_ids(folder, file, texts, form=str):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    rows = tokenizer(texts, add_special_tokens=False)["input_ids"]
    found = llama_ids(file, form("".join(text + tokenizer.eos_token for text in texts)), "--no-bos")
    assert found == [index for row in rows for index in (*row, tokenizer.eos_token_id)]


def saved(tokenizer, folder):
    tokenizer.add_special_tokens(["</s>"])
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def split_by(patterns, **options):
    """A byte-level BPE whose pieces cross every boundary, so that a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE(**options))
    as_bytes = tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(random_texts(600), trainer)
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
    return tokenizer


@pytest.mark.parametrize("name", ["llama", "byte-bpe", "chatglm2-6b", "chatglm3-6b", "glm-4-9b-chat"])
@pytest.mark.parametrize("change", ["convert", "extend", "prune"])
def test_each_kind_after_each_change(name, change, tiny, on_path, tmp_path, file):
    arguments = {
        "convert": {},
        "extend": {"corpus": NEW_TEXT, "add": 20, "evidence": False},
        "prune": {"corpus": TEXT, "remove": 9},
    }
    folder = getattr(hf_tokext, change)(tiny(name), output=tmp_path / "folder", **arguments[change])
    folder = getattr(folder, "folder", folder).path
    assert export(folder, file).compared_texts > 40
    assert_same_ids(folder, file, [*NEW_TEXT[:3], *random_texts(100)])


@pytest.mark.parametrize("algorithm", ["bpe", "byte-bpe"])
@pytest.mark.parametrize("split_digits", [False, True])
def test_a_trained_tokenizer(algorithm, split_digits, on_path, tmp_path, file):
    options = {"algorithm": algorithm, "split_digits": split_digits, "words": ["星际航行"]}
    hf_tokext.train([*TEXT, *NEW_TEXT], tmp_path / "folder", vocab_size=520, evidence=False, **options)
    export(tmp_path / "folder", file)
    assert_same_ids(tmp_path / "folder", file, [*NEW_TEXT[:3], *random_texts(100)])


@pytest.mark.parametrize("row", table.pre_tokenizers().values(), ids=lambda row: row.name)
def test_each_name_in_the_table_splits_as_its_pattern(row, llama_cpp, on_path, tmp_path, file, monkeypatch):
    folder = saved(split_by(row.splits, ignore_merges=row.ignore_merges), tmp_path / "folder")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        result = export(folder, file)
    assert result.pre_tokenizer == row.name
    assert any(row.name in note for note in result.notes) == bool(row.caution or row.name == "deepseek-v3")
    words = [word for word in WORDS if word.isascii() or not row.caution]
    assert_same_ids(folder, file, random_texts(300, words))


@pytest.mark.parametrize("name", ["chatglm3-6b", "glm-4-9b-chat"])
def test_real_vocabularies(name, shared, on_path, file):
    corpus = hf_tokext.Corpus(*sorted(shared.glob("corpus/*/test.jsonl")), max_documents=1)
    result = export(shared / "vocab" / name, file, corpus=corpus)
    assert result.compared_tokens > 20_000
    recorded = json.loads((shared / "expected" / f"{name}.json").read_bytes())["texts"]
    # The original tokenizers differ from ours on purpose where a text spells a control token.
    plain = [each for each in recorded if not re.search(r"[<\[]|sop|eop", each["text"])]
    mask, *found = llama_ids(file, "[MASK]" + "".join(each["text"] + "[MASK]" for each in plain))
    assert len(plain) > 10 and found == [index for each in plain for index in (*each["ids"], mask)]


def test_sentencepiece_bpe_from_tokenizer_json_alone(converted, on_path, tmp_path, file):
    folder = hf_tokext.convert(converted("llama") / "tokenizer.model", tmp_path / "folder").path
    (folder / "tokenizer.model").unlink()
    assert export(folder, file).algorithm == "llama"
    assert_same_ids(folder, file, random_texts(100))


def test_unigram_with_its_normaliser(on_path, tmp_path, file):
    (tmp_path / "a.model").write_bytes(sentencepiece_model(vocab_size=260))
    folder = hf_tokext.convert(tmp_path / "a.model", tmp_path / "folder").path
    assert export(folder, file).algorithm == "t5"
    assert_same_ids(folder, file, ["ＡＢ  ﬁ ", *TEXT[:8]])


def wordpiece(folder, lowercase):
    from tokenizers.processors import BertProcessing

    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    controls = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    trainer = trainers.WordPieceTrainer(vocab_size=300, special_tokens=controls, show_progress=False)
    tokenizer.train_from_iterator(TEXT, trainer)
    tokenizer.post_processor = BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer, saved(tokenizer, folder)


def test_wordpiece_where_llama_cpp_gives_its_ids(on_path, tmp_path, file):
    with pytest.raises(TokextError, match=r"other ids.*lowercase all text"):
        export(wordpiece(tmp_path / "cased", False)[1], file)
    tokenizer, folder = wordpiece(tmp_path / "uncased", True)
    export(folder, file)
    assert llama_ids(file, " ".join(TEXT[:8])) == tokenizer.encode(" ".join(TEXT[:8])).ids


def test_a_wrong_name_writes_nothing(tiny, on_path, tmp_path, file, monkeypatch):
    rows = dict(table.pre_tokenizers())
    monkeypatch.setattr(
        table, "pre_tokenizers", lambda: rows | {"gpt-2": rows["gpt-2"]._replace(name="qwen2")}
    )
    with pytest.raises(TokextError, match="other ids than the folder, so nothing was written"):
        export(saved(split_by(rows["gpt-2"].splits), tmp_path / "folder"), file)
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_a_difference_in_the_corpus_alone_writes_nothing(on_path, tmp_path, file):
    (tmp_path / "a.model").write_bytes(llama_model(user_defined_symbols=["<tool>"]))
    result = export(tmp_path / "a.model", file)
    assert "'<tool>'" in result.notes[0]
    before = file.read_bytes()
    with pytest.raises(TokextError, match="'<tool>'"):
        export(tmp_path / "a.model", file, corpus=[*TEXT, "call<tool>now"], overwrite=True)
    assert file.read_bytes() == before


def test_nfc_is_left_to_the_caller_and_said_so(on_path, tmp_path, file):
    tokenizer = byte_bpe()
    tokenizer.normalizer = normalizers.NFC()
    folder, texts = saved(tokenizer, tmp_path / "folder"), ["cafe\u0301", "plain"]
    assert "in 1 of its documents" in export(folder, file, corpus=texts).notes[0]
    assert_same_ids(folder, file, texts, lambda text: unicodedata.normalize("NFC", text))


def test_a_vocabulary_with_no_control_token_is_compared_too(on_path, tmp_path, file):
    byte_bpe().save(str(tmp_path / "tokenizer.json"))
    assert export(tmp_path / "tokenizer.json", file, corpus=TEXT).compared_tokens > 1000


def test_without_llama_cpp_it_says_so(tiny, cli, file, monkeypatch):
    monkeypatch.setenv("PATH", "")
    run = cli("export", tiny("llama"), "-o", file)
    assert run.code == 0 and "was not compared" in run.out and "no weights" in run.out


def test_special_ids_and_templates(tiny, tmp_path, file):
    folder = shutil.copytree(tiny("llama"), tmp_path / "folder")
    templates = [{"name": "default", "template": "A"}, {"name": "tool use", "template": "B"}]
    edit_json(folder / "tokenizer_config.json", chat_template=templates)
    export(folder, file)
    found = metadata(file)
    assert [found[f"{role}_token_id"] for role in ("unknown", "bos", "eos")] == [0, 1, 2]
    assert (found["add_bos_token"], found["add_eos_token"]) == (True, False)
    assert (found["tokenizer.chat_template"], found["tokenizer.chat_template.tool_use"]) == ("A", "B")


@pytest.mark.parametrize("family", ["chatglm3-6b", "glm-4-9b-chat"])
def test_a_glm_chat_has_the_same_ids_and_stops(family, converted, on_path, file):
    from transformers import AutoTokenizer

    assert "[gMASK]<sop>TEXT" in export(converted(family), file).notes[0]
    tokenizer, found = (
        AutoTokenizer.from_pretrained(converted(family), trust_remote_code=True),
        metadata(file),
    )
    chat = {"conversation": [{"role": "user", "content": "你好 there"}], "add_generation_prompt": True}
    prompt = tokenizer.apply_chat_template(
        **chat, tokenize=False, chat_template=found["tokenizer.chat_template"]
    )
    assert llama_ids(file, prompt) == tokenizer.apply_chat_template(**chat, return_dict=True)["input_ids"]
    assert [found["tokens"][found[f"{role}_token_id"]] for role in ("eot", "eom")] == [
        "<|user|>",
        "<|observation|>",
    ]


def lowercasing(folder):
    tokenizer = byte_bpe()
    tokenizer.normalizer = normalizers.Lowercase()
    return saved(tokenizer, folder)


def with_unmerged_word(folder):
    tokenizer = split_by(table.pre_tokenizers()["qwen2"].splits, ignore_merges=True)
    document = json.loads(tokenizer.to_str())
    document["model"]["vocab"]["zzzqq"] = len(document["model"]["vocab"])
    return saved(Tokenizer.from_str(json.dumps(document)), folder)


def model_file(**options):
    def build(path):
        path.with_suffix(".model").write_bytes(llama_model(**options))
        return path.with_suffix(".model")

    return build


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda folder: saved(split_by([r"\w+"]), folder), "has none for this one.*--boundaries base"),
        (lowercasing, "the Lowercase step"),
        (with_unmerged_word, "'zzzqq'.*cannot take it whole"),
        (model_file(normalization_rule_name="nfkc"), "folds characters"),
        (model_file(remove_extra_whitespaces=True), "removes repeated spaces"),
        (model_file(byte_fallback=False), "no byte fallback"),
        (model_file(model_type="unigram"), "Unigram has no byte fallback"),
    ],
)
def test_what_llama_cpp_cannot_follow_is_refused_without_it(build, message, tmp_path, file, monkeypatch):
    source = build(tmp_path / "source")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(TokextError, match=f"{message}.*with transformers or vLLM"):
        export(source, file)
    assert not file.exists()


def test_chatglm_6b_is_refused(tiny, file):
    with pytest.raises(TokextError, match="blank_N"):
        export(tiny("chatglm-6b"), file)


def test_a_tilde_gets_one_verdict_with_a_corpus_and_without(shared, on_path, tmp_path):
    plain, with_corpus = (
        export(shared / "vocab/deepseek-v3", tmp_path / f"{number}.gguf", corpus=corpus)
        for number, corpus in enumerate([None, ["好的~~ ~/data"]])
    )
    assert {*plain.notes} <= {*with_corpus.notes} and any("~" in note for note in plain.notes)

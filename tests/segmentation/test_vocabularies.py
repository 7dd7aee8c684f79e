"""--segmenter on train and extend, and the word tokenizer."""

import json
import pickle
import shutil
import sys

import pytest

import hf_tokext
from hf_tokext import TokextError
from hf_tokext.hub.card import model_card
from hf_tokext.learning.counting import with_word_breaks
from hf_tokext.learning.symbols import BREAK, Symbols
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.runtime.segmenters.segmenter import spaces_first
from hf_tokext.segmentation.loading import load_segmenter
from tests.support.folders import load_tokenizer

TEXTS = ["我们今天研究他人的意见。", " a  b\n\t龘 𠮷😊▁<0x41>\0 书 ", "", "研究生也看3个计算机"]


def straddling(pieces, raw, cut):
    words = {word for row in cut.cut(raw) for word in row}
    texts = [piece.lstrip("▁") for piece in pieces if "\\x" not in piece and not piece.isascii()]
    return [text for text in texts if not any(text in word for word in words)]


@pytest.mark.parametrize(("algorithm", "size"), [("bpe", 313), ("unigram", 305), ("byte-bpe", 338)])
def test_train_learns_only_within_words_and_needs_no_segmenter_after(algorithm, size, raw, trained, tmp_path):
    model, found = trained("crf").path, {}
    for name, segmenter in (("with", model), ("without", None)):
        hf_tokext.train(raw, tmp_path / name, vocab_size=size, algorithm=algorithm, segmenter=segmenter)
        pieces = [entry.text for entry in hf_tokext.vocab(tmp_path / name)]
        found[name] = straddling(pieces, raw, load_segmenter(model))
    assert found["without"]
    assert not found["with"]
    assert not list((tmp_path / "with").glob("*word*"))
    assert json.loads((tmp_path / "with/hf_tokext.json").read_bytes())["settings"]["segmenter"] == "crf"


@pytest.mark.parametrize("name", ["llama", "byte-bpe", "chatglm-6b", "glm-4-9b-chat"])
def test_extend_learns_only_within_words(name, raw, tiny, trained, tmp_path):
    cut = load_segmenter(trained("crf").path)
    plain = hf_tokext.extend(tiny(name), raw, tmp_path / "a", add=150, evidence=False)
    with pytest.raises(TokextError, match=r"can give \d\d new") as caught:
        hf_tokext.extend(tiny(name), raw, tmp_path / "b", add=999, segmenter=cut)
    most = int(caught.value.message.split()[6])
    within = hf_tokext.extend(tiny(name), raw, tmp_path / "b", add=most, segmenter=cut)
    assert straddling(plain.pieces, raw, cut)
    assert not straddling(within.pieces, raw, cut)
    assert "计算机" in within.pieces


def test_a_base_token_that_straddles_two_words_grows_no_further(tiny, tmp_path):
    base = hf_tokext.extend(
        tiny("llama"), ["甲乙丙丁"] * 2, tmp_path, add=6, evidence=False, words=["乙丙"]
    ).folder.path
    vocabulary = read_vocabulary(base)
    symbols = Symbols(vocabulary)
    marked = with_word_breaks(
        symbols.encode(["好乙丙好"]), symbols, load_segmenter("dict", dictionary=["好乙", "丙好"])
    )
    at = marked.tolist().index(vocabulary.ids["乙丙"])
    assert marked[at - 1] == marked[at + 1] == BREAK


def test_a_word_takes_the_space_before_it():
    assert list(spaces_first(["a", " ", "b", "\n  ", "c", " "])) == ["a", " b", "\n ", " c", " "]


@pytest.fixture(scope="module")
def folder(raw, trained, tmp_path_factory):
    options = {"segmenter": trained("hmm").path, "add_bos": True, "words": ["New York"]}
    return hf_tokext.train(
        raw, tmp_path_factory.mktemp("word"), vocab_size=287, algorithm="word", **options
    ).path


def test_a_word_tokenizer_gives_words_and_loses_nothing(folder):
    tokenizer = pickle.loads(pickle.dumps(load_tokenizer(folder)))
    assert len(tokenizer) == len(tokenizer.get_vocab()) == 287
    assert tokenizer.tokenize("我们今天学习龘New York</s>") == [
        *("我们", "今天", "学习", "<0xE9>", "<0xBE>", "<0x98>", "New York", "</s>")
    ]
    assert tokenizer.batch_decode(tokenizer(TEXTS)["input_ids"], skip_special_tokens=True) == TEXTS


def test_a_word_folder_stands_alone_and_is_saved_again_on_every_transformers(folder, on_stack, tmp_path):
    expected = load_tokenizer(folder)(TEXTS, add_special_tokens=False)["input_ids"]
    source = folder
    for stack in ("t5", "t457", "t433"):
        jobs = [{"folder": source, "texts": TEXTS, "behaviour": True, "save": tmp_path / stack}]
        (result,) = on_stack(stack, jobs)
        assert (result["class"], result["size"], result["ids"]) == ("WordTokenizer", 287, expected)
        assert result["framed"][0] == 1
        source = tmp_path / stack
    assert hf_tokext.check(source).ok


def test_other_commands_read_a_word_folder_or_refuse_it(folder, cli, raw, tmp_path):
    assert hf_tokext.show(folder, "我们今天")[0].pieces == ["我们", "今天"]
    assert [entry.type for entry in hf_tokext.vocab(folder)][3::138] == ["control", "byte", "normal"]
    (tmp_path / "text.txt").write_text("\n".join(raw), "utf-8")
    (row,) = json.loads(cli("evaluate", folder, "--corpus", tmp_path / "text.txt", "--json").out)
    assert row["tokens"] == sum(map(len, load_tokenizer(folder)(raw, add_special_tokens=False)["input_ids"]))
    for command in (
        ("convert", folder),
        ("convert", folder / "words.npz"),
        ("extend", folder, tmp_path / "text.txt", "--add", 1),
    ):
        assert "a word tokenizer" in cli(*command, "-o", tmp_path / "out").err


def test_check_finds_a_damaged_word_folder_and_overwrite_clears_it(folder, tiny, tmp_path):
    for name in ("words.npz", "tokenization_word.py"):
        copy = shutil.copytree(folder, tmp_path / name.split(".")[0])
        (copy / name).write_bytes(b"PK") if name == "words.npz" else (copy / name).unlink()
        assert not hf_tokext.check(copy).ok
    hf_tokext.convert(tiny("llama"), copy, overwrite=True)
    assert not list(copy.glob("*word*"))


def test_a_word_folder_names_the_package_that_it_needs(raw, cli, tmp_path, monkeypatch):
    result = hf_tokext.train(raw, tmp_path, vocab_size=275, algorithm="word")
    assert any("pip install rjieba" in note for note in result.notes)
    assert "pip install rjieba" in model_card(tmp_path, "owner/name")
    monkeypatch.setitem(sys.modules, "rjieba", None)
    assert "'hf-tokext[jieba]'" in cli("show", tmp_path, "书").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "word", "segmenter": list}, "cannot hold a function"),
        ({"algorithm": "word", "segmenter": "rule", "vocab_size": 9999}, r"`vocab_size=\d+` or less"),
        ({"algorithm": "word", "segmenter": "rule", "vocab_size": 100}, "`vocab_size=260` or more"),
        ({"algorithm": "char", "segmenter": "rule"}, "char has no `segmenter`"),
        ({"segmenter": "nowhere"}, "no such method or folder"),
    ],
)
def test_what_cannot_be_trained_is_refused(raw, tmp_path, options, message):
    with pytest.raises(TokextError, match=message):
        hf_tokext.train(raw, tmp_path / "out", **{"vocab_size": 300} | options)
    assert not (tmp_path / "out").exists()

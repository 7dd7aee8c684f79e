import json
import random
import re

import pytest
from tokenizers import BertWordPieceTokenizer, Tokenizer

from hf_tokext import TokextError, extend, tune
from hf_tokext.editing import whole_words
from hf_tokext.folders.read import read_vocabulary
from tests.support.edits import assert_extends, ids, tokens
from tests.support.tiny import TEXT

# Model-written.
TERMS = ["metformin", "thrombocytopenia", "Pembrolizumab", "二甲双胍", "血小板减少症", "CT检查"]


def pieces_of(folder, text):
    vocabulary = read_vocabulary(folder)
    return [vocabulary.readable(index).replace("▁", " ").strip() for index in ids(folder, [text])[0]]


def sentence(term):
    return f"we gave {term} today" if term.isascii() else f"。{term}。"


def test_terms_alone_change_only_text_that_holds_a_term_or_a_named_step(base, mixed, english, tmp_path):
    result = extend(base, output=tmp_path, words=TERMS)
    assert not result.refused_words
    assert result.for_words == len(result.pieces)
    for term in TERMS:
        assert term in pieces_of(tmp_path, sentence(term))
    rng = random.Random(0)
    fragments = [term[at : at + rng.randint(2, 6)] for term in TERMS for at in range(len(term) - 1)]
    texts = [text for text in mixed(1) + english + fragments if not any(term in text for term in TERMS)]
    named = {result.first_id + result.pieces.index(step) for step in result.steps}
    for before, after in zip(ids(base, texts), ids(tmp_path, texts), strict=True):
        assert before == after or named.intersection(after)
    assert_extends(base, tmp_path, protected=[], texts=texts + TERMS)


def test_a_base_that_looks_up_whole_words_needs_no_step(tiny, tmp_path):
    result = extend(tiny("glm-4-9b-chat"), output=tmp_path, words=["metformin"])
    assert (result.pieces, result.steps) == (("▁metformin", "metformin"), ())


@pytest.mark.parametrize("name", ["byte-bpe", "glm-4-9b-chat"])
def test_with_phrases_a_term_may_hold_spaces(tiny, english, name, tmp_path):
    terms = ["myocardial infarction", "Crohn's disease", "beta-blocker"]
    with pytest.raises(TokextError, match="With --boundaries phrases"):
        extend(tiny(name), output=tmp_path, words=terms)
    assert not extend(tiny(name), output=tmp_path, words=terms, boundaries="phrases").refused_words
    for term in terms:
        assert term in pieces_of(tmp_path, sentence(term))
    assert_extends(tiny(name), tmp_path, protected=["if x:\n    y = 1"], texts=english)


def test_a_later_phrase_pattern_keeps_the_terms_that_have_no_steps(tiny, mixed, tmp_path, monkeypatch):
    terms, first, second = ["metformin", "metformine", "(qz"], tmp_path / "first", tmp_path / "second"
    extend(tiny("glm-4-9b-chat"), output=first, words=terms)
    extend(first, mixed(1), second, add=10, boundaries="phrases")
    extend(second, mixed(2), tmp_path / "third", add=10, boundaries="phrases", protect="none")
    text = "今天 metformin 今天 and metformine, too(qz"
    for folder in (second, tmp_path / "third"):
        assert set(terms) <= set(pieces_of(folder, text))
        stock = Tokenizer.from_file(str(folder / "tokenizer.json"))
        assert [stock.encode(text, add_special_tokens=False).ids] == ids(folder, [text])
    with pytest.raises(TokextError, match="stay split under every --boundaries"):
        extend(first, output=tmp_path / "out", words=["metformin tablets"], boundaries="phrases")
    monkeypatch.setattr(whole_words, "MAX_WORDS", 2)
    with pytest.raises(TokextError, match="form only as whole words"):
        extend(first, mixed(1), tmp_path / "out", add=10, boundaries="phrases")


@pytest.mark.parametrize(
    ("term", "given", "advised"),
    [
        ("किताब", "", "--boundaries words"),
        ("жук жук", "", "--boundaries phrases"),
        ("жук жук", "--boundaries words", "--boundaries phrases"),
        ("myocardial infarction", "--protect ascii", "--boundaries phrases --protect none"),
        (
            "myocardial infarction",
            "--protect ascii --boundaries phrases",
            "--boundaries phrases --protect none",
        ),
        ("HbA1c", "", None),
        ("COVID-19", "--boundaries phrases", None),
    ],
)
def test_the_advice_for_a_split_term_works_when_followed(tiny, cli, tmp_path, term, given, advised):
    (tmp_path / "terms.txt").write_text(term)
    command = ["extend", tiny("byte-bpe"), "--words", tmp_path / "terms.txt", "-o", tmp_path / "out"]
    error = cli(*command, *given.split()).err
    assert re.findall(r"With (--[^,]+),", error) == ([advised] if advised else [])
    assert ("split at digits" in error) == (advised is None)
    if advised:
        assert "1 of 1 terms" in cli(*command, *advised.split()).out


def test_the_command_says_where_to_find_the_steps_that_it_leaves_out(tiny, cli, tmp_path):
    rng = random.Random(0)
    (tmp_path / "terms.txt").write_text("\n".join("".join(rng.choices("qxzjkv", k=12)) for _ in range(60)))
    out = cli("extend", tiny("llama"), "--words", tmp_path / "terms.txt", "-o", tmp_path / "out").out
    first, last = map(int, re.search(r"--details` lists .* ids (\d+) to (\d+)", out).groups())
    assert (first, last + 1) == (len(read_vocabulary(tiny("llama"))), len(read_vocabulary(tmp_path / "out")))


def test_the_command_names_the_steps_and_obeys_an_explicit_protection(tiny, cli, tmp_path):
    (tmp_path / "terms.txt").write_text("metformin\n二甲双胍\n")
    command = ["extend", tiny("llama"), "--words", tmp_path / "terms.txt", "-o"]
    free = cli(*command, tmp_path / "free").out
    assert "2 of 2 terms" in free
    assert "can form in other text too" in free
    assert "1 of 2 terms" in cli(*command, tmp_path / "kept", "--protect", "ascii").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "pass a corpus and --add N, or --words"),
        ({"corpus": TEXT}, "Pass --add N"),
        ({"words": ["zq"], "add": 5}, "need a corpus"),
        ({"words": ["the"]}, "one token already"),
        ({"words": ["zq"], "boundaries": "lines"}, "choose base, words or phrases"),
    ],
)
def test_arguments_that_do_not_fit(tiny, tmp_path, arguments, message):
    with pytest.raises(TokextError, match=message):
        extend(tiny("llama"), output=tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    tokenizer = BertWordPieceTokenizer(lowercase=True, strip_accents=False)
    tokenizer.train_from_iterator(TEXT, 300, 1, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def test_wordpiece_takes_terms(bert, english, tmp_path):
    result = extend(bert, output=tmp_path, words=["Metformin", "龘", "二甲双胍"])
    assert (result.pieces, result.steps, list(result.refused_words)) == (
        ("metformin", "龘"),
        (),
        ["二甲双胍"],
    )
    assert (
        "metformin" in Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("a METFORMIN, b").tokens
    )
    assert ids(tmp_path, english) == ids(bert, english)


def test_wordpiece_learns_words_that_were_unknown_and_keeps_what_is_protected(bert, mixed, english, tmp_path):
    kept = ["мир 蜘蛛"]
    extend(bert, mixed(1), tmp_path / "once", add=40, protect=["ascii", kept])
    assert_extends(bert, tmp_path / "once", protected=english + kept, texts=mixed(9))
    stock = Tokenizer.from_file(str(tmp_path / "once/tokenizer.json"))
    assert stock.encode("龘 мир", add_special_tokens=False).tokens == ["龘", "[UNK]"]
    result = extend(tmp_path / "once", ["привет мир"] * 5 + ["миры"] * 5, tmp_path / "twice", add=8)
    assert any(piece.startswith("##") for piece in result.pieces)
    assert pieces_of(bert, "мир") == ["[UNK]"]
    assert "[UNK]" not in pieces_of(tmp_path / "twice", "мир")


def test_tune_extends_wordpiece(bert, tmp_path):
    corpus = ["the threatening theatre is near"] * 200
    result = tune(corpus, tmp_path, base=bert, sizes=[5], protect="none", alpha=0)
    assert result.added == 5
    assert tokens(tmp_path, corpus[:1]) < tokens(bert, corpus[:1])
    assert json.loads((tmp_path / "tokenizer.json").read_text())["model"]["type"] == "WordPiece"

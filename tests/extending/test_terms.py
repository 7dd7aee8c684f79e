import json
import random
import re
from collections import Counter

import pytest
import rjieba
import tokenizers
from tokenizers import BertWordPieceTokenizer, Tokenizer, models
from transformers import AutoTokenizer

from hf_tokext import Corpus, TokextError, convert, export, extend, merge, prune, train, tune
from hf_tokext.formats.encoder import Encoder
from hf_tokext.learning import boundaries
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.runtime.tokenizer.splitting import TokenFinder
from hf_tokext.vocabulary import AddedToken
from tests.exporting.conftest import llama_cpp, on_path  # noqa: F401
from tests.exporting.support import llama_ids
from tests.support.edits import assert_extends, round_trips, tokens
from tests.support.tiny import TEXT, llama_model

# Model-written.
TERMS = ["metformin", "thrombocytopenia", "Pembrolizumab", "二甲双胍", "血小板减少症", "CT检查"]
SPLIT_BY_THE_PATTERN = ["Kuala Lumpur", "2012-7", "COVID-19", "Crohn's disease", "किताब"]


def ids(source, texts):
    return Encoder(read_vocabulary(source), added_tokens="words").encode(texts)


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
    old, new = read_vocabulary(base), read_vocabulary(tmp_path)
    assert [piece.text for piece in new.entries[: len(old)]] == [piece.text for piece in old.entries]
    assert round_trips(old, texts + TERMS) <= round_trips(new, texts + TERMS)


@pytest.mark.parametrize("name", ["byte-bpe", "glm-4-9b-chat"])
def test_on_a_byte_level_base_a_term_takes_two_ids_at_most_wherever_it_stands(tiny, name, tmp_path):
    terms = TERMS + SPLIT_BY_THE_PATTERN
    result = extend(tiny(name), output=tmp_path, words=terms, boundaries="phrases")
    assert (result.refused_words, result.steps) == ({}, ())
    assert Counter(piece.replace("▁", " ").strip() for piece in result.pieces) <= Counter(terms * 2)
    assert read_vocabulary(tmp_path).model.pattern == read_vocabulary(tiny(name)).model.pattern
    stock = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    for term in terms:
        for frame in ["*", "the * is", "(*)", "a\n*,", *(["今天*很好"] if term != "किताब" else [])]:
            encoding = stock.encode(text := frame.replace("*", term), add_special_tokens=False)
            assert term in map(str.strip, encoding.tokens)
            assert (stock.decode(encoding.ids), [encoding.ids]) == (text, ids(tmp_path, [text]))


def test_a_term_does_not_split_a_longer_word_and_the_longest_wins(tiny, tmp_path):
    terms = ["art", "he", "iece", "5G", "read the", "天气", "天气很好", "今天", "fiancée"]
    result = extend(tiny("byte-bpe"), output=tmp_path, words=terms)
    assert ids(tmp_path, ["the pieces"]) == ids(tiny("byte-bpe"), ["the pieces"])
    assert {"art", "5G", "read the"} <= set(pieces_of(tmp_path, "art of 5G, we read the book"))
    assert "天气很好" in pieces_of(tmp_path, "今天气很好")
    assert not result.refused_words and not any(
        token.single_word for token in read_vocabulary(tmp_path).added
    )
    stock = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert stock.decode(stock.encode("fiancée, a fiancée").ids) == "fiancée, a fiancée"


def test_a_list_of_learned_pieces_takes_about_one_id_each(tiny, mixed, tmp_path):
    learned = extend(tiny("byte-bpe"), mixed(1), tmp_path / "learned", add=60).pieces
    reviewed = [piece for piece in learned if re.search("[一-鿿]", piece) and "\\x" not in piece]
    result = extend(tiny("byte-bpe"), output=tmp_path / "out", words=reviewed)
    assert 10 < len(result.pieces) <= len(reviewed)
    assert not result.refused_words


@pytest.mark.parametrize("name", ["byte-bpe", "llama"])
def test_terms_can_follow_terms_and_pieces_are_learned_around_them(tiny, mixed, name, tmp_path):
    extend(tiny(name), output=tmp_path / "first", words=["俱乐部"])
    extend(tmp_path / "first", mixed(1), tmp_path / "second", add=40, words=["俱乐部", "意大利俱乐部"])
    assert {"俱乐部", "意大利俱乐部"} <= set(pieces_of(tmp_path / "second", "。俱乐部。意大利俱乐部"))


def test_a_term_that_protected_text_holds_is_refused(tiny, tmp_path):
    terms = ["血小板", "血小板减少", "二甲双胍", "metformin"]
    result = extend(tiny("byte-bpe"), output=tmp_path, words=terms, protect=["ascii", ["他的血小板减少了"]])
    assert (result.pieces, len(result.refused_words)) == (("二甲双胍",), 3)


def test_where_only_merges_can_serve_the_share_is_measured(tiny, tmp_path):
    # The base merges 今天 before any new piece can take its second character.
    held_out = ["今天龘", "。天龘", "。天龘", "。天龘靐"]
    extend(tiny("llama"), output=tmp_path / "longer", words=["天龘靐"])
    result = extend(tmp_path / "longer", output=tmp_path / "out", words=["天龘", "齉"], eval_corpus=held_out)
    assert [{"天龘", "天龘靐"}.isdisjoint(pieces_of(tmp_path / "out", text)) for text in held_out] == [
        True,
        False,
        False,
        False,
    ]
    assert not any(piece.startswith("▁") for piece in result.pieces)
    assert "breaks up 25.0% of their 4 occurrences in the text" in " ".join(result.notes)


@pytest.mark.parametrize("term", ["<|pad|>", "<think>", "[MASK]", "</s>"])
def test_what_looks_like_a_control_token_points_to_edit(tiny, tmp_path, term):
    with pytest.raises(TokextError, match="hf-tokext edit"):
        extend(tiny("llama"), output=tmp_path / "out", words=[term])


def test_a_later_phrase_pattern_keeps_the_terms_that_have_no_steps(tiny, mixed, tmp_path, monkeypatch):
    terms, first, second = ["qzjx", "qzj", "(qz"], tmp_path / "first", tmp_path / "second"
    assert not extend(tiny("glm-4-9b-chat"), output=first, words=terms).steps
    extend(first, mixed(1), second, add=10, boundaries="phrases")
    extend(second, mixed(2), tmp_path / "third", add=10, boundaries="phrases", protect="none")
    text = "今天 qzjx 今天 and qzj, too(qz"
    for folder in (second, tmp_path / "third"):
        assert set(terms) <= set(pieces_of(folder, text))
        stock = Tokenizer.from_file(str(folder / "tokenizer.json"))
        assert [stock.encode(text, add_special_tokens=False).ids] == ids(folder, [text])
    monkeypatch.setattr(boundaries, "MAX_WORDS", 2)
    with pytest.raises(TokextError, match="form only as whole words"):
        extend(first, mixed(1), tmp_path / "out", add=10, boundaries="phrases")


@pytest.mark.parametrize("goal", ["to", "remove", "unused"])
@pytest.mark.parametrize("name", ["llama", "chatglm3-6b", "chatglm-6b", "byte-bpe", "bert"])
def test_prune_keeps_the_terms(tiny, bert, name, goal, tmp_path):
    terms = [*TERMS, "qzj"]
    size = extend(bert if name == "bert" else tiny(name), output=tmp_path / "terms", words=terms).folder.size
    convert(tmp_path / "terms", tmp_path / "copy")
    amount = {"to": size - 20, "remove": 20, "unused": True}[goal]
    assert prune(tmp_path / "copy", TEXT[:2], tmp_path / "out", **{goal: amount}).removed
    text = " ".join(map(sentence, terms)).casefold()
    assert set(map(str.casefold, terms)) <= {
        piece.casefold() for piece in pieces_of(tmp_path / "out", text + " ".join(map(sentence, terms)))
    }


def test_prune_names_the_scripts_that_become_unknown(bert, tmp_path):
    result = prune(bert, [text for text in TEXT if text.isascii()], tmp_path, unused=True)
    assert pieces_of(tmp_path, "你好") == ["[UNK]"] * 2
    assert re.search(r"now unknown tokens: Chinese characters \(\d+\)", result.notes[0])


@pytest.mark.usefixtures("on_path")
def test_300_law_terms_on_qwen3(shared, on_stack, tmp_path):
    seen, held_out = (list(Corpus(shared / f"corpus/zh-law/{split}.jsonl")) for split in ("train", "test"))
    words = Counter(word for text in seen for word in rjieba.cut(text) if re.fullmatch("[一-鿿]{3,}", word))
    law = [word for word, _ in words.most_common(300)]
    terms = [*law, "Kuala Lumpur", "2012-7", "metformin", "tort", "art", "大学", "5G", "vitamin c"]
    result = extend(shared / "vocab/qwen3", output=tmp_path / "out", words=terms, boundaries="phrases")
    assert len(result.pieces) == 198 and [*result.refused_words] == ["vitamin c"]

    base, new = (
        Tokenizer.from_file(str(path / "tokenizer.json"))
        for path in (shared / "vocab/qwen3", tmp_path / "out")
    )
    text = "\n".join(held_out)
    spans = {match.span() for match in re.finditer("|".join(sorted(law, key=len, reverse=True)), text)}
    cuts = {start for start, _ in new.encode(text).offsets}
    fresh = [(a, b) for a, b in spans if len(base.encode(text[a:b]).ids) > 1]
    assert fresh and all(cuts.isdisjoint(range(a + 1, b)) for a, b in fresh)
    others = [
        *list(Corpus(shared / "corpus/th/test.jsonl"))[:20],
        "a party, a tortoise and a vitamin complex",
        "大学，大学生",
    ]
    assert [new.encode(each).ids for each in others] == [base.encode(each).ids for each in others]

    mixed = (
        "他在Kuala Lumpur, in Kuala Lumpur (2012-7) 服用metformin后 took metformin. 5G网络, 25GB.\n"
        + text[:3000]
    )
    assert "5G" in new.encode("5G网络").tokens
    assert export(tmp_path / "out", tmp_path / "out.gguf", corpus=[mixed]).overlaps == 0
    assert llama_ids(tmp_path / "out.gguf", mixed) == new.encode(mixed).ids
    for stack in ("t457", "t5"):
        [loaded] = on_stack(stack, [{"folder": tmp_path / "out", "texts": [mixed], "behaviour": True}])
        assert (loaded["ids"], loaded["decoded"]) == ([new.encode(mixed).ids], [mixed])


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
        ({}, "or a list of terms as `words`"),
        ({"words": ["zq"], "add": 5}, "`add` needs a corpus"),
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
    result = extend(bert, output=tmp_path, words=["Metformin", "龘", "人工智能", "2012-7"])
    assert (result.pieces, result.steps) == (("metformin", "龘", "人工智能", "2012-7"), ())
    stock = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert set(result.pieces) < set(stock.encode("a METFORMIN, 龘学人工智能于2012-7").tokens)
    assert stock.decode(stock.encode("人工智能").ids) == "人工智能"
    assert ids(tmp_path, english) == ids(bert, english)


def test_an_uncased_base_finds_a_term_in_any_case(bert, tmp_path):
    assert extend(bert, output=tmp_path, words=["COVID-19", "covid-19"]).pieces == ("covid-19",)
    stock, index = Tokenizer.from_file(str(tmp_path / "tokenizer.json")), len(read_vocabulary(bert))
    found = [
        index in stock.encode(text).ids for text in ("covid-19", "a COVID-19 b", "他Covid-19人", "covid-190")
    ]
    assert found == [True, True, True, False]
    with pytest.raises(TokextError, match="no rule for whole words or letter case"):
        export(tmp_path, tmp_path / "out.gguf")


@pytest.mark.usefixtures("on_path")
def test_export_counts_the_overlaps_in_the_text_as_it_is(tiny, tmp_path):
    folder = extend(
        tiny("byte-bpe"), output=tmp_path / "out", words=["龘靐齉爩", "爩麤鱻灥飝", "5G"]
    ).folder.path
    texts = [
        "a 龘靐齉爩麤鱻灥飝 b c d 龘靐齉爩麤鱻灥飝",
        "龘靐齉爩，爩麤鱻灥飝，25GB 5G龘",
        "龘靐齉爩麤鱻灥飝",
    ]
    result = export(folder, file := tmp_path / "out.gguf", corpus=texts)
    assert result.overlaps == 3 and "but for 3 places where terms overlap" in str(result)
    assert [[llama_ids(file, text)] == ids(folder, [text]) for text in texts] == [False, True, False]


def test_a_word_with_vowel_signs_has_one_answer(tmp_path):
    texts = [*TEXT, "पाकिस्तानी किताब स्तन"]
    base = train(texts, tmp_path / "base", algorithm="byte-bpe", vocab_size=400, evidence=False).path
    folder = extend(base, output=tmp_path / "out", words=["पाकिस्तान"]).folder.path
    texts = ["पाकिस्तान", "a पाकिस्तानी b"]
    assert AutoTokenizer.from_pretrained(folder)(texts, add_special_tokens=False)["input_ids"] == ids(
        folder, texts
    )
    assert len(ids(folder, texts)[0]) == 1


def test_the_finder_cuts_as_tokenizers_does():
    rng, letters = random.Random(0), "ab1_ -कीा\u200d中"
    for _ in range(200):
        texts = {"".join(rng.choices(letters, k=rng.randint(1, 3))) for _ in range(4)}
        tokens = [
            AddedToken(index, text, False, single_word=rng.random() < 0.5)
            for index, text in enumerate(sorted(texts), 1)
        ]
        stock = Tokenizer(models.WordLevel({"": 0}, ""))
        stock.add_tokens([tokenizers.AddedToken(**token.entry()) for token in tokens])
        encoding = stock.encode(text := "".join(rng.choices(letters, k=40)))
        expected = [
            (*span, index) for span, index in zip(encoding.offsets, encoding.ids, strict=True) if index
        ]
        finder = TokenFinder({token.text: token for token in tokens})
        assert [(start, end, token.id) for start, end, token in finder.find(text)] == expected


def test_merge_skips_a_piece_that_is_a_term(tmp_path):
    (tmp_path / "base.model").write_bytes(llama_model(add_dummy_prefix=False))
    (tmp_path / "donor.model").write_bytes(llama_model(vocab_size=700))
    base, donor = (read_vocabulary(tmp_path / f"{name}.model") for name in ("base", "donor"))
    term = next(
        text for text in donor.ids if re.fullmatch("[一-鿿]{2,}", text) and text not in "\n".join(base.ids)
    )
    extend(tmp_path / "base.model", output=tmp_path / "terms", words=[term])
    assert read_vocabulary(tmp_path / "terms").added[-1].text == term
    assert (
        term
        in merge(tmp_path / "terms", tmp_path / "donor.model", tmp_path / "out").skipped[
            "is in the base already"
        ]
    )


def test_wordpiece_learns_words_that_were_unknown_and_keeps_what_is_protected(bert, mixed, english, tmp_path):
    kept = ["мир 蜘蛛"]
    extend(bert, mixed(1), tmp_path / "once", add=40, protect=["ascii", kept])
    assert_extends(bert, tmp_path / "once", protected=english + kept, texts=mixed(9))
    stock = Tokenizer.from_file(str(tmp_path / "once/tokenizer.json"))
    assert stock.encode("龘 мир", add_special_tokens=False).tokens == ["龘", "[UNK]"]
    result = extend(
        tmp_path / "once", ["привет мир"] * 5 + ["миры"] * 5, tmp_path / "twice", add=8, evidence=False
    )
    assert any(piece.startswith("##") for piece in result.pieces)
    assert pieces_of(bert, "мир") == ["[UNK]"]
    assert "[UNK]" not in pieces_of(tmp_path / "twice", "мир")


def test_tune_extends_wordpiece(bert, tmp_path):
    corpus = ["the threatening theatre is near"] * 200
    result = tune(corpus, tmp_path, base=bert, sizes=[5], protect="none", alpha=0, evidence=False)
    assert result.added == 5
    assert tokens(tmp_path, corpus[:1]) < tokens(bert, corpus[:1])
    assert json.loads((tmp_path / "tokenizer.json").read_text())["model"]["type"] == "WordPiece"

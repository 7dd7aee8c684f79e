import itertools
import math
import random

import numpy as np
import pytest

from hf_tokext import TokextError
from hf_tokext.runtime.segmenters import bilstm
from hf_tokext.runtime.segmenters import segmenter as segmenter_module
from hf_tokext.runtime.segmenters.tagging import B, E, M, S, viterbi
from hf_tokext.runtime.segmenters.text_arrays import Text
from hf_tokext.segmentation.loading import load_segmenter

PARTS = [
    *"我们研究生命的起源他人意见书 \n\r\t\u3000，。.,a-Z9\0\u200d\u0301𠮷あカ한",
    "\r\n",
    "3.5",
    "😊",
    "word",
]


def random_texts(count, seed):
    draw = random.Random(seed)
    return ["".join(draw.choices(PARTS, k=draw.randrange(25))) for _ in range(count)]


def test_words_cover_the_text_exactly_and_do_not_depend_on_the_batch(source):
    cut, texts = load_segmenter(source), random_texts(120, 0)
    rows = cut.cut(texts)
    assert list(map("".join, rows)) == texts
    assert all(word.isspace() or word.split() == [word] for words in rows for word in words)
    assert rows == list(map(cut, texts))
    assert cut.cut([]) == []


def test_no_method_cuts_what_a_reader_sees_as_one_character(source):
    for whole in ("e\u0301", "👨\u200d👩\u200d👧", "👍🏽", "🇯🇵", "葛\U000e0100"):
        assert any(whole in word for word in load_segmenter(source)(f"我们{whole}的书"))


def test_a_dictionary_works_with_every_method(source):
    cut = load_segmenter(source, dictionary=["命的起", "C++", "AI"])
    words = cut("研究生命的起源用C++和AI，SAID")
    assert {"命的起", "C++", "AI"} <= set(words)
    assert words[-1] == "SAID"
    assert "命的起" not in load_segmenter(source)("研究生命的起源")


def test_a_long_line_is_taken_in_parts_at_its_sentences(source, monkeypatch):
    monkeypatch.setattr(segmenter_module, "BATCH", 40)
    cut, sentence = load_segmenter(source), "我们今天研究生命的起源。"
    assert cut(sentence * 30) == cut(sentence) * 30
    assert "".join(cut("书" * 500)) == "书" * 500


def test_neural_windows_tag_every_character_once():
    text = Text("书" * 450 + " a\n")
    found = sorted(bilstm.windows(text))
    assert [i for each in found for i in range(each.first, each.last)] == [*range(450), 451]
    assert found[1] == (180, 200, 400, 420)


def test_rule_cuts_at_spaces_punctuation_and_changes_of_script():
    words = load_segmenter("rule")("他有三个iPhone15,  don't 3.14或10,000！！мирカタカナひらがな")
    assert words == [
        "他有三个",
        "iPhone15",
        ",",
        "  ",
        "don't",
        " ",
        "3.14",
        "或",
        "10,000",
        "！",
        "！",
        "мир",
        "カタカナ",
        "ひらがな",
    ]


@pytest.mark.parametrize(
    ("matching", "expected"),
    [
        (None, "研究生 命 起源"),
        ("backward", "研究 生命 起源"),
        ("bidirectional", "研究 生命 起源"),
        ("probable", "研究生 命 起源"),
    ],
)
def test_the_matchings_differ_as_they_should(matching, expected):
    counts = {"研究": 2, "研究生": 50, "生命": 2, "命": 50, "起源": 5}
    assert load_segmenter("dict", dictionary=counts, matching=matching)("研究生命起源") == expected.split()


def test_bidirectional_takes_the_forward_cut_where_that_has_fewer_words():
    cut = load_segmenter("dict", dictionary=["甲乙丙", "丙丁"], matching="bidirectional")
    assert cut("甲乙丙丁") == ["甲乙丙", "丁"]


def all_cuts(text):
    for cuts in itertools.product("01", repeat=len(text) - 1):
        yield "".join(" " * int(cut) + letter for cut, letter in zip(("0", *cuts), text, strict=True)).split()


def test_matching_agrees_with_an_exhaustive_search():
    draw = random.Random(1)
    for _ in range(60):
        counts = {
            "".join(draw.choices("甲乙丙", k=draw.randint(1, 4))): draw.randint(1, 99) for _ in range(8)
        }
        text = "".join(draw.choices("甲乙丙", k=7))
        cuts = [cut for cut in all_cuts(text) if all(word in counts or len(word) == 1 for word in cut)]
        found = {
            name: load_segmenter("dict", dictionary=counts, matching=name)(text)
            for name in ("forward", "backward", "probable")
        }
        assert found["forward"] == max(cuts, key=lambda cut: list(map(len, cut)))
        assert found["backward"] == max(cuts, key=lambda cut: list(map(len, reversed(cut))))
        total = sum(counts.values()) + 1
        chances = [sum(math.log(counts.get(word, 0.5) / total) for word in cut) for cut in cuts]
        assert chances[cuts.index(found["probable"])] == pytest.approx(max(chances), abs=0.01)


def test_viterbi_finds_the_best_path():
    draw, text = np.random.default_rng(0), "甲乙丙丁戊己"
    for _ in range(50):
        scores, steps = draw.integers(-9999, 9999, (6, 4)), draw.integers(-9999, 9999, (4, 4))
        paths = [
            [tag for word in cut for tag in ([S] if len(word) == 1 else [B, *[M] * (len(word) - 2), E])]
            for cut in all_cuts(text)
        ]
        totals = [scores[range(6), path].sum() + steps[[S, *path[:-1]], path].sum() for path in paths]
        assert viterbi(Text(text), scores, steps).tolist() == [
            tag in (B, S) for tag in paths[np.argmax(totals)]
        ]


def test_a_users_function_may_drop_whitespace_and_takes_a_dictionary():
    def pairs(text):
        return [word[start : start + 2] for word in text.split() for start in range(0, len(word), 2)]

    assert load_segmenter(pairs)(" 甲乙丙  丁\n戊") == [" ", "甲乙", "丙", "  ", "丁", "\n", "戊"]
    assert load_segmenter(pairs, dictionary=["乙丙"])("甲乙丙丁") == ["甲", "乙丙", "丁"]
    assert load_segmenter(pairs).cut([" ", ""]) == [[" "], []]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda text: [text.lower()], "do not spell"), (lambda text: [(text, "n")], "must return strings")],
)
def test_a_function_that_changes_the_text_is_refused(function, message):
    with pytest.raises(TokextError, match=message):
        load_segmenter(function)("Word")

import json
import unicodedata

import pytest
from tokenizers import Tokenizer, models

from hf_tokext import TokextError, extend, show
from hf_tokext.learning.comparison import SAMPLE, Sample
from hf_tokext.reading.read import read_vocabulary
from tests.support.edits import assert_extends, tokens
from tests.support.tiny import TEXT


def test_an_extension_and_its_extension_keep_the_promises(base, mixed, english, tmp_path):
    unseen = mixed(9)
    for source, folder, seed in ((base, tmp_path / "once", 1), (tmp_path / "once", tmp_path / "twice", 2)):
        result = extend(source, mixed(seed), folder, add=60, eval_corpus=unseen)
        size = len(read_vocabulary(source))
        assert (result.first_id, len(result.pieces), result.folder.size) == (size, 60, size + 60)
        assert_extends(source, folder, protected=english, texts=unseen + TEXT)
        counted = result.comparison
        assert (counted.tokens_before, counted.tokens_after) == (
            tokens(source, unseen),
            tokens(folder, unseen),
        )
        assert counted.tokens_after < counted.tokens_before
        assert not counted.seen


def test_a_protected_corpus_keeps_its_ids_and_other_ascii_need_not(base, mixed, tmp_path):
    protected = mixed(3, count=4)
    corpus = mixed(1) + ["zebra quiz"] * 50
    extend(base, corpus, tmp_path, add=60, protect=protected, evidence=False)
    assert_extends(base, tmp_path, protected=protected, texts=mixed(9))
    assert tokens(tmp_path, ["zebra quiz"]) < tokens(base, ["zebra quiz"])


def test_protection_holds_where_a_control_token_cuts_the_text(tiny, tmp_path):
    extend(
        tiny("llama"),
        ["黄甲", "乙黄", "龘丙", "丁龘"],
        tmp_path,
        add=1,
        protect=["a</s>黄"],
        auto_class="fast",
    )
    assert show(tmp_path, "a</s>黄")[0].ids == show(tiny("llama"), "a</s>黄")[0].ids
    with pytest.raises(TokextError, match="can give 1 new"):
        extend(tiny("llama"), ["黄甲", "乙黄", "龘丙", "丁龘"], tmp_path / "all", add=3, protect=["a</s>黄"])


def test_without_protection_text_still_round_trips(base, mixed, tmp_path):
    corpus = mixed(1) + ["if x:\n    y <0xab> \0\0 <|endoftext|>"] * 30
    extend(base, corpus, tmp_path, add=200, protect="none", evidence=False)
    assert_extends(base, tmp_path, protected=[], texts=[*corpus, *mixed(9), "<0xab>"])


def test_the_same_input_gives_the_same_bytes_and_less_is_a_prefix(tiny, mixed, tmp_path):
    sizes = {"a": 90, "b": 90, "small": 31}
    results = {name: extend(tiny("llama"), mixed(1), tmp_path / name, add=n) for name, n in sizes.items()}
    assert results["small"].pieces == results["a"].pieces[:31]
    for file in (tmp_path / "a").iterdir():
        assert file.read_bytes() == (tmp_path / "b" / file.name).read_bytes()
    record = json.loads((tmp_path / "a/hf_tokext.json").read_text())
    assert (record["settings"]["add"], record["corpus"]["documents"]) == (90, 150)


@pytest.mark.parametrize(
    ("name", "category", "apart", "joined"),
    [
        ("llama", "Nd", {}, {"join_digits": True}),
        ("llama", "P", {"punctuation": False}, {}),
        ("glm-4-9b-chat", "P", {"punctuation": False}, {}),
    ],
)
def test_digits_and_punctuation_can_be_kept_apart(tiny, mixed, tmp_path, name, category, apart, joined):
    def glued(options):
        pieces = extend(
            tiny(name), mixed(1), tmp_path, add=200, overwrite=True, evidence=False, **options
        ).pieces
        whole = [piece for piece in pieces if len(piece) > 1 and "\\x" not in piece]
        return [piece for piece in whole if any(unicodedata.category(c).startswith(category) for c in piece)]

    assert not glued(apart)
    assert glued(joined)


def test_each_term_becomes_one_token(base, mixed, english, tmp_path):
    terms = ["阿司匹林", "阿司匹林片", "göğüs", "🦉"]
    result = extend(base, mixed(1), tmp_path, add=80, words=[*terms, "aspirin"])
    # A model's leading space stays a token of its own before a script that has no spaces.
    assert [len([p for p in each.pieces if p != "▁"]) for each in show(tmp_path, terms)] == [1] * len(terms)
    assert "阿司匹林" in show(tmp_path, "龘阿司匹林龘")[0].pieces
    assert "göğüs" in [piece.strip("▁ ") for piece in show(tmp_path, "the göğüs")[0].pieces]
    assert list(result.refused_words) == ["aspirin"]
    assert "--protect none" in result.refused_words["aspirin"]
    assert result.for_words < len(result.pieces) == 80
    assert [each.decoded for each in show(tmp_path, terms)] == terms
    assert [each.ids for each in show(tmp_path, english)] == [each.ids for each in show(base, english)]


@pytest.mark.parametrize(
    ("term", "refusing", "reason", "allowing"),
    [
        ("aspirin tablet", {}, "--protect none", {"protect": "none"}),
        ("维生素B12", {}, "--join-digits", {"join_digits": True}),
        ("马可·波罗", {"punctuation": False}, "--no-punctuation", {}),
        ("阿司匹林", {"protect": ["森林"]}, "protected corpus", {"protect": "none"}),
    ],
)
def test_a_refused_term_costs_nothing_and_names_its_flag(
    tiny, mixed, tmp_path, term, refusing, reason, allowing
):
    result = extend(tiny("llama"), mixed(1), tmp_path / "no", add=30, words=[term], **refusing)
    assert reason in result.refused_words[term]
    assert result.for_words == 0
    extend(tiny("llama"), mixed(1), tmp_path / "yes", add=30, words=[term], **allowing)
    assert show(tmp_path / "yes", term)[0].pieces in (["▁", term], ["▁" + term.replace(" ", "▁")])


def test_a_term_that_the_pre_tokenizer_cuts_is_reported(tiny, mixed, tmp_path):
    result = extend(tiny("byte-bpe"), mixed(1), tmp_path, add=5, words=["Saint-Étienne"])
    assert "several words" in result.refused_words["Saint-Étienne"]


def test_a_small_corpus_says_how_many_it_can_give(tiny, mixed, tmp_path):
    with pytest.raises(TokextError, match=r"Pass `add=(\d+)` or less") as error:
        extend(tiny("llama"), mixed(1, count=10), tmp_path / "out", add=5000)
    assert not (tmp_path / "out").exists()
    most = int(error.value.message.split("Pass --add ")[1].split()[0])
    assert len(extend(tiny("llama"), mixed(1, count=10), tmp_path / "out", add=most).pieces) == most


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"add": 0}, "1 or more"),
        ({"add": 2, "words": ["阿司匹林"]}, "`add=2`: the terms alone need 7 pieces"),
        ({"add": 9, "words": ["</s>"]}, "collides with the base's control token </s>"),
        ({"add": 9, "words": ["长" * 101]}, "one term on each line"),
        ({"add": 9, "protect": "asci"}, "asci"),
        ({"add": 9, "eval_corpus": [" "]}, "no text"),
    ],
)
def test_bad_options_write_nothing(tiny, mixed, tmp_path, options, message):
    with pytest.raises(TokextError, match=message):
        extend(tiny("llama"), mixed(1), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "model",
    [
        models.WordLevel({"[UNK]": 0, "a": 1}, unk_token="[UNK]"),
        models.BPE({"a": 0, "a</w>": 1}, [], end_of_word_suffix="</w>"),
    ],
)
def test_other_algorithms_are_refused(model, mixed, tmp_path):
    Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(TokextError, match="needs plain BPE, Unigram or WordPiece"):
        extend(tmp_path, mixed(1), tmp_path / "out", add=5)


def test_the_sample_is_bounded_and_reaches_the_end():
    sample, texts = Sample(), [f"{number:0100}" for number in range(20_000)]
    assert list(sample.watch(iter(texts))) == texts
    assert SAMPLE / 2 <= sum(map(len, sample.texts)) <= SAMPLE
    assert int(sample.texts[-1]) > 19_900


def test_the_command_reports_what_it_did(cli, tiny, mixed, tmp_path):
    corpus, words = tmp_path / "corpus.jsonl", tmp_path / "words.txt"
    corpus.write_text("\n".join(json.dumps({"text": text}) for text in mixed(1)))
    words.write_text("阿司匹林\r\nas\x1b[2Jpirin\r\n", encoding="utf-8-sig")
    run = cli("extend", tiny("llama"), corpus, "--add", 40, "--words", words, "-o", tmp_path / "out")
    assert run.code == 0
    assert f"{tokens(tiny('llama'), mixed(1)):,} -> {tokens(tmp_path / 'out', mixed(1)):,}" in run.out
    for expected in (
        "Added 40 pieces",
        "1 of 2 terms",
        "as\\x1b[2Jpirin would",
        "seen text",
        "  before",
        "  after",
    ):
        assert expected in run.out


def test_the_command_says_when_protection_leaves_little(cli, tiny, tmp_path):
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("a zebra quiz in the café\n" * 5, encoding="utf-8")
    few, many, free = (
        cli("extend", tiny("llama"), corpus, "-o", tmp_path / "out", "--overwrite", "--no-evidence", *flags)
        for flags in (["--add", 1], ["--add", 500], ["--add", 5, "--protect", "none", "--eval", corpus])
    )
    assert (few.code, many.code, free.code) == (0, 1, 0)
    assert "--protect none" in few.out
    assert "--protect none" in many.err
    assert "--protect none" not in free.out
    assert "the --eval text" in free.out

import json
import random
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import regex
from tokenizers import Tokenizer, decoders, models
from tokenizers import pre_tokenizers as steps

from hf_tokext import TokextError, encode, extend, grow, prune, tune
from hf_tokext.formats.encoder import Encoder
from hf_tokext.formats.llama_cpp import find_pre_tokenizer, pre_tokenizers
from hf_tokext.formats.tokenizer_json import split_step, tokenizer_json
from hf_tokext.learning.boundaries import has_phrases, widen
from hf_tokext.learning.rules import ProtectedText
from hf_tokext.reading.read import read_vocabulary
from tests.encoding.support import engines, exact_ids, rows, write_jsonl
from tests.support.edits import assert_extends, ids, round_trips, tokens, unreached
from tests.support.folders import write_folder

NAMED = ["gpt-2", "smollm", "llama-bpe", "qwen2", "deepseek-v3", "tekken"]
# Model-written.
WORDS = "किताब हिन्दी में है। ที่นี่ น้ำ می\u200cخواهم 今天 天气 ， 。 été the article of it's camelCase 12 १२ , . ("
CODE = "def f(x):\n    if x:\n\t\treturn  (x, 'the')\n\n    article = the.of[12] # it's of the article\r\n"


def documents(seed, count=120):
    rng = random.Random(seed)
    gaps = [" "] * 10 + [""] * 3 + ["  ", "\n", "\n    "]
    return [
        "".join(rng.choice(WORDS.split()) + rng.choice(gaps) for _ in range(rng.randint(1, 20)))
        for _ in range(count)
    ]


def ascii_noise():
    rng = random.Random(0)
    parts = [*"abZ  ,.('\n\t\r19\x00", "the", " article", "'s", " of"]
    return [CODE, *("".join(rng.choices(parts, k=25)) for _ in range(300))]


def with_splits(vocabulary, name):
    bytes_step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    found = [*map(split_step, pre_tokenizers()[name].splits), bytes_step]
    pipeline = {**vocabulary.model.pipeline, "pre_tokenizer": {"type": "Sequence", "pretokenizers": found}}
    return replace(vocabulary, model=replace(vocabulary.model, pipeline=pipeline))


def cuts(vocabulary, texts):
    split = Tokenizer.from_str(tokenizer_json(vocabulary)).pre_tokenizer.pre_tokenize_str
    return [{start for _, (start, _) in split(text)} for text in texts]


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("boundaries", ["words", "phrases"])
def test_a_wider_pattern_splits_ascii_and_digits_as_before(tiny, name, boundaries):
    old = with_splits(read_vocabulary(tiny("byte-bpe")), name)
    kept, free = (widen(old, boundaries, keep_ascii=keep).vocabulary for keep in (True, False))
    assert cuts(kept, ascii_noise()) == cuts(old, ascii_noise())
    texts = documents(1) + ascii_noise()
    for new in (kept, free):
        for text, before, after in zip(texts, cuts(old, texts), cuts(new, texts), strict=True):
            beside_digits = {at for digit in regex.finditer(r"\p{N}", text) for at in digit.span()}
            assert before & beside_digits == after & beside_digits
        assert cuts(new, ["किताब", "ที่นี่"]) == [{0}, {0}]
        assert widen(new, boundaries, keep_ascii=True).vocabulary is new
    assert widen(kept, boundaries, keep_ascii=False).vocabulary == free


def test_words_uses_a_pattern_that_llama_cpp_knows_or_says_that_there_is_none(tiny):
    def widened(name):
        return widen(with_splits(read_vocabulary(tiny("byte-bpe")), name), "words", keep_ascii=True)

    assert find_pre_tokenizer(widened("qwen2").vocabulary).name == "qwen35"
    assert "will not run there" in widened("llama-bpe").notes[0]
    assert cuts(widened("llama-bpe").vocabulary, ["می\u200cخواهم"]) == [{0}]
    assert "changes nothing" in widened("deepseek-v3").notes[0]
    assert "starts a new word at a joiner" in widened("deepseek-v3").notes[0]


@pytest.fixture(scope="module", params=["byte-bpe", "glm-4-9b-chat"])
def wide(request, tiny, tmp_path_factory):
    """A base, then that extended with words, with phrases, and with phrases in ASCII too."""
    folders = [tiny(request.param)]
    for seed, (boundaries, protect) in enumerate(
        [("words", "ascii"), ("phrases", "ascii"), ("phrases", "none")]
    ):
        output = tmp_path_factory.mktemp("wide")
        extend(folders[-1], documents(seed), output, add=60, boundaries=boundaries, protect=protect)
        folders.append(output)
    return folders


def test_each_wider_extension_keeps_the_promises(wide):
    base, words, phrases, free = wide
    assert_extends(base, words, protected=ascii_noise(), texts=documents(9))
    assert_extends(words, phrases, protected=ascii_noise(), texts=documents(9))
    assert_extends(phrases, free, protected=[], texts=documents(9) + ascii_noise())
    assert tokens(words, ["किताब"]) < len(cuts(read_vocabulary(base), ["किताब"])[0])
    assert tokens(free, [CODE]) <= tokens(base, [CODE])
    assert json.loads((phrases / "hf_tokext.json").read_text())["settings"]["boundaries"] == "phrases"
    # tokenizers and tiktoken have different engines for regular expressions.
    stock = Tokenizer.from_file(str(free / "tokenizer.json"))
    texts = documents(9) + ascii_noise()
    assert [stock.encode(text, add_special_tokens=False).ids for text in texts] == ids(free, texts)


def test_a_piece_crosses_spaces_only_with_phrases(wide, tmp_path):
    texts = ["किताब में है। किताब में"] * 20 + ["qz qz"]
    for boundaries, crosses in (("words", False), ("base", True)):
        corpus = texts + ["жук жук"] * 5
        pieces = extend(
            wide[2], corpus, tmp_path / boundaries, add=4, boundaries=boundaries, evidence=False
        ).pieces
        assert any("▁" in piece[1:] for piece in pieces) == crosses


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_wide_folder_can_be_pruned(wide, step, tmp_path):
    prune(wide[step], documents(5), tmp_path, remove=40)
    old, new = read_vocabulary(wide[step]), read_vocabulary(tmp_path)
    assert cuts(new, documents(9)) == cuts(old, documents(9))
    assert unreached(new) <= unreached(old)
    assert round_trips(new, documents(9)) == set(documents(9))


@pytest.mark.parametrize("step", [1, 3])
def test_every_engine_of_encode_follows_the_new_pattern(wide, step, tmp_path):
    texts = [*documents(7), "किताब में " * 8_000 + "\n" + "of the " * 30_000]
    write_jsonl(tmp_path / "in.jsonl", texts)
    expected = exact_ids(wide[step], texts)
    for name in engines(wide[step]):
        encode(wide[step], tmp_path / "in.jsonl", tmp_path / name, engine=name, workers=1)
        assert rows(tmp_path / name) == expected, name


def test_words_keeps_sentencepiece_pieces_within_words(tiny, tmp_path):
    crossing = regex.compile(r".▁|[\p{L}\p{M}]\p{P}|\p{P}\p{L}")
    for boundaries in ("words", "phrases"):
        result = extend(tiny("llama"), documents(1), tmp_path / boundaries, add=80, boundaries=boundaries)
        assert any(map(crossing.search, result.pieces)) == (boundaries == "phrases")
    assert "changes nothing" in " ".join(result.notes)


def test_ascii_and_a_file_are_both_protected(tiny, cli, tmp_path):
    (tmp_path / "keep.txt").write_text("今天天气\nน้ำ\n")
    write_jsonl(tmp_path / "in.jsonl", documents(1))
    base = tiny("byte-bpe")
    flags = ["--add", "40", "--boundaries", "phrases", "--protect", "ascii", "--protect"]
    cli("extend", base, tmp_path / "in.jsonl", *flags, tmp_path / "keep.txt", "-o", tmp_path / "out")
    assert_extends(base, tmp_path / "out", protected=["今天天气", "น้ำ", *ascii_noise()], texts=documents(9))
    with pytest.raises(TokextError, match="contradicts"):
        extend(base, documents(1), tmp_path / "other", add=5, protect=["none", tmp_path / "keep.txt"])


def test_a_pattern_that_alone_changes_the_protected_corpus_is_refused(wide, tmp_path):
    narrow = replace(
        read_vocabulary(wide[1]),
        model=read_vocabulary(wide[1]).model.with_split_patterns(
            lambda _: pre_tokenizers()["qwen2"].splits[0]
        ),
    )
    assert len(Encoder(narrow).encode(["किताब"])[0]) > 1
    write_folder(narrow, tmp_path / "narrow", command="convert")
    with pytest.raises(TokextError, match="pattern alone changes the ids of 'किताब'"):
        extend(
            tmp_path / "narrow", documents(1), tmp_path / "out", add=5, boundaries="words", protect=["किताब"]
        )


def test_the_summary_says_when_wider_boundaries_would_save_clearly_more(tiny, tmp_path):
    marked = ["किताब हिन्दी में है", "मैं किताब पढ़ता हूँ"] * 700
    notes = extend(tiny("byte-bpe"), marked, tmp_path / "marked", add=25, evidence=False).notes
    assert regex.search(r"\d+% fewer tokens with --boundaries words", notes[0])
    assert not extend(
        tiny("byte-bpe"), ["привет", "солнце"] * 2000, tmp_path / "plain", add=10, evidence=False
    ).notes


def test_grow_keeps_the_boundaries_of_its_first_run(tiny, tmp_path):
    base, options = tiny("byte-bpe"), {"state": tmp_path / "state.json", "max_size": 900, "min_count": 2}
    first = grow(base, documents(1), tmp_path / "first", boundaries="phrases", **options)
    assert "will not run there" in first.notes[-1]
    stored = options["state"].read_bytes()
    for name, start in (("from-base", base), ("from-last", tmp_path / "first")):
        options["state"].write_bytes(stored)
        assert grow(start, documents(2), tmp_path / name, **options).update
        assert has_phrases(read_vocabulary(tmp_path / name))
    assert read_vocabulary(tmp_path / "from-base").pieces == read_vocabulary(tmp_path / "from-last").pieces
    assert_extends(tmp_path / "first", tmp_path / "from-last", protected=ascii_noise(), texts=documents(9))
    with pytest.raises(TokextError, match='was started with `boundaries="phrases"`'):
        grow(base, documents(3), tmp_path / "other", boundaries="words", **options)


def test_tune_and_the_cluster_count_give_what_extend_gives(tiny, tmp_path):
    from hf_tokext.cluster import CountStep

    base, corpus = tiny("byte-bpe"), write_jsonl(tmp_path / "in.jsonl", documents(1, 300))
    direct = extend(base, corpus, tmp_path / "direct", add=50, boundaries="phrases")
    CountStep(base, tmp_path / "counts", corpus=corpus, boundaries="phrases").run()
    counted = extend(base, tmp_path / "counts", tmp_path / "counted", add=50, boundaries="phrases")
    assert counted.pieces == direct.pieces
    with pytest.raises(TokextError, match="`boundaries` and `protect` of the count"):
        extend(base, tmp_path / "counts", tmp_path / "narrow", add=50)
    tune(corpus, tmp_path / "tuned", base=base, sizes=[50], boundaries="phrases", alpha=0)
    assert (
        read_vocabulary(tmp_path / "tuned").model.pipeline
        == read_vocabulary(tmp_path / "direct").model.pipeline
    )


def test_the_cluster_recipe_counts_with_wider_boundaries(tiny, tmp_path):
    main = runpy.run_path(str(Path(__file__).parents[2] / "scripts/run_on_cluster.py"))["main"]
    base, corpus = tiny("byte-bpe"), write_jsonl(tmp_path / "in.jsonl", documents(1))
    flags = ["--tasks", "1", "--boundaries", "phrases", "--protect", "none"]
    main(["count", str(base), str(corpus), "-o", str(tmp_path / "counts"), *flags])
    options = {"add": 50, "boundaries": "phrases", "protect": "none"}
    counted = extend(base, tmp_path / "counts", tmp_path / "counted", **options)
    assert counted.pieces == extend(base, corpus, tmp_path / "direct", **options).pieces


@pytest.mark.parametrize("options", [{"sizes": [20], "alpha": 1e6}, {"sizes": [0]}])
def test_tune_keeps_the_pattern_when_it_adds_nothing(tiny, tmp_path, options):
    result = tune(documents(1), tmp_path, base=tiny("byte-bpe"), boundaries="phrases", **options)
    assert result.added == 0
    assert not has_phrases(read_vocabulary(tmp_path))
    assert not any("llama.cpp" in note for note in result.notes)


def test_a_missing_file_beside_ascii_is_an_error_and_not_a_document(tiny, tmp_path):
    with pytest.raises(TokextError, match="missing"):
        extend(tiny("byte-bpe"), documents(1), tmp_path / "out", add=5, protect=["ascii", "~/missing.txt"])
    assert ProtectedText.parse(["none", "some", "all"]).corpora


def test_a_byte_level_unigram_base_is_extended_without_the_trial_of_wider_boundaries(tmp_path):
    backend = Tokenizer(models.Unigram([(letter, -5.0) for letter in steps.ByteLevel.alphabet()]))
    backend.pre_tokenizer = steps.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.save(str(tmp_path / "base.json"))
    result = extend(tmp_path / "base.json", documents(0, 700), tmp_path / "out", add=5, evidence=False)
    assert len(result.pieces) == 5

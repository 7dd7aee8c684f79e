"""`prune --to` and `--unused`, judged by the tokenizers that transformers loads."""

import json
import random
from itertools import product

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from hf_tokext import Corpus, TokextError, check, prune
from hf_tokext.reading.read import read_vocabulary
from tests.adapting.architectures import unigram, wordpiece
from tests.support.edits import ids, unreached
from tests.support.tiny import TEXT

RUSSIAN = ["белое солнце садится за горами", "жёлтая река течёт в море"]


@pytest.fixture(
    scope="module", params=["wordpiece", "unigram", "llama", "byte-bpe", "glm-4-9b-chat", "chatglm-6b"]
)
def source(request, tiny, tmp_path_factory):
    if make := {"wordpiece": wordpiece, "unigram": unigram}.get(request.param):
        make(folder := tmp_path_factory.mktemp(request.param), TEXT + RUSSIAN)
        return folder
    return tiny(request.param)


def is_cut_as_before(source, result, texts):
    before = ([result.old_to_new[index] for index in row] for row in ids(source, texts))
    return [old == new for old, new in zip(before, ids(result.folder.path, texts), strict=True)]


def unknowns(folder, texts):
    vocabulary = read_vocabulary(folder)
    unknown = vocabulary.ids.get(vocabulary.conventions.roles.get("unk_token"))
    return [row.count(unknown) for row in ids(folder, texts)]


def fewest(source, corpus, tmp_path):
    with pytest.raises(TokextError, match="must stay") as error:
        prune(source, corpus, tmp_path / "refused", to=1)
    return int(str(error.value).split("Pass `to=")[1].split("`")[0])


def test_every_size_is_exact_and_adds_no_unknown(source, tmp_path):
    corpus, old = TEXT[:5], read_vocabulary(source)
    unused = prune(source, corpus, tmp_path / "unused", unused=True)
    assert unused.used == 0 and unused.removed and all(is_cut_as_before(source, unused, corpus))
    assert not prune(unused.folder.path, corpus, tmp_path / "again", unused=True).removed
    least = fewest(source, corpus, tmp_path)
    for size in {least, random.Random(0).randrange(least, unused.folder.size), unused.folder.size + 3}:
        result = prune(source, corpus, out := tmp_path / str(size), to=size)
        new = read_vocabulary(out)
        assert len(new) == size and unknowns(out, corpus) == unknowns(source, corpus)
        assert unreached(new) <= unreached(old) and check(out).ok
        assert size < unused.folder.size or all(is_cut_as_before(source, result, corpus))


def test_the_agreement_is_what_encoding_with_both_tokenizers_shows(source, mixed, tmp_path):
    unseen = [word for text in [*TEXT, *RUSSIAN, *mixed(9, 20)] for word in text.split()]
    result = prune(source, TEXT[:5], tmp_path, unused=True, eval_corpus=unseen)
    assert 0 < result.agreement.unchanged == sum(is_cut_as_before(source, result, unseen)) < len(unseen)


@pytest.mark.parametrize("make", [wordpiece, unigram])
def test_only_the_characters_of_other_scripts_go(make, tmp_path):
    make(source := tmp_path / "base", [*TEXT, *RUSSIAN, "龘 靐"])
    corpus = [*TEXT[:8], "the " * 500 + "ж"]
    kept = read_vocabulary(prune(source, corpus, tmp_path / "unused", unused=True).folder.path).ids
    assert {"龘", "ж"} <= kept.keys() and not {"б", "##龘"} & kept.keys()
    assert "б" in read_vocabulary(prune(source, corpus, tmp_path / "some", remove=40).folder.path).ids
    tight = prune(source, corpus, tmp_path / "tight", to=fewest(source, corpus, tmp_path))
    assert "龘" in tight.removed and f"--to {len(kept)} or more keeps them all" in tight.notes[0]


def saved(model, folder):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def words_model(pieces, folder):
    vocabulary = {piece: index for index, piece in enumerate(["[UNK]", *pieces])}
    return saved(models.WordPiece(vocabulary, unk_token="[UNK]"), folder)


def test_a_word_whose_character_is_no_piece_keeps_its_pieces(tmp_path):
    # Without "xy", the word would start with "x" and "##ya", and nothing spells the "é" that is left.
    pieces = ["x", "a", "##y", "##a", "xy", "##ya", "##aé", "aa", "aaa"]
    source, corpus = words_model(pieces, tmp_path / "base"), ["xyaé", "xya aa aa aaa"]
    result = prune(source, corpus, tmp_path / "out", to=fewest(source, corpus, tmp_path))
    assert is_cut_as_before(source, result, corpus) == [True, False]


@pytest.fixture
def languages(tmp_path):
    """Two languages in one script, which a base ranks alike, and a sampler of documents for each."""
    chance = random.Random(0)
    words = [["".join(word) for word in product(letters, repeat=4)] for letters in ("abcde", "vwxyz")]
    for each in words:
        chance.shuffle(each)
    letters = [prefix + letter for prefix in ("", "##") for letter in "abcdevwxyz"]
    source = words_model(
        [*letters, *(word for pair in zip(*words, strict=True) for word in pair)], tmp_path / "base"
    )
    zipf = [1 / rank for rank in range(1, 626)]
    return source, lambda language, count: [
        " ".join(chance.choices(words[language], zipf, k=4)) for _ in range(count)
    ]


def test_spare_room_goes_to_the_corpus_language(languages, tmp_path):
    source, sample = languages
    unseen = sample(0, 300)
    result = prune(source, sample(0, 200), tmp_path / "out", to=560, eval_corpus=unseen)
    foreign = [text for text in read_vocabulary(tmp_path / "out").ids if len(text) == 4 and text[0] > "u"]
    same = is_cut_as_before(source, result, unseen)
    assert not foreign and result.agreement.unchanged == sum(same) > 240
    assert result.agreement.documents == 300


def test_a_small_corpus_keeps_its_language_beside_a_large_one(languages, tmp_path):
    source, sample = languages
    corpora = sample(0, 3000), sample(1, 60)

    def kept(name, **options):
        folder = prune(source, Corpus(*corpora, **options), tmp_path / name, to=121).folder.path
        return sum(len(text) == 4 and text[0] > "u" for text in read_vocabulary(folder).ids)

    assert kept("light", weights=[20, 1]) < 25 < kept("plain")


def test_without_eval_the_share_is_of_documents_that_the_choice_did_not_see(languages, tmp_path, cli):
    source, sample = languages
    texts = list(dict.fromkeys(sample(0, 200)))
    (tmp_path / "corpus.txt").write_text("\n".join(texts))
    run = cli("prune", source, tmp_path / "corpus.txt", "--unused", "-o", tmp_path / "out")
    rest = [text for number, text in enumerate(texts, start=1) if number % 10]
    same = is_cut_as_before(source, prune(source, rest, tmp_path / "rest", unused=True), texts[9::10])
    assert 0 < sum(same) < len(same)
    assert f"Cut exactly as before: {sum(same) / len(same):.1%} of {len(same)} held-out" in run.out
    assert json.loads((tmp_path / "out/hf_tokext.json").read_text())["settings"] == {"unused": True}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "exactly one of"),
        (["--to", 500, "--unused"], "exactly one of"),
        (["--to", 0], "1 or more"),
        (["--to", 9999], "has only 560 tokens"),
    ],
)
def test_a_goal_that_makes_no_sense(flags, message, tiny, tmp_path, cli):
    (tmp_path / "corpus.txt").write_text(TEXT[0], "utf-8")
    run = cli("prune", tiny("llama"), tmp_path / "corpus.txt", "-o", tmp_path / "out", *flags)
    assert run.code == 1 and message in run.err and not (tmp_path / "out").exists()

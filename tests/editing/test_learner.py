import random
from collections import Counter, defaultdict
from itertools import islice, pairwise

import numpy as np
import pytest

from hf_tokext import TokextError
from hf_tokext.editing import counting, learner
from hf_tokext.editing.counting import SymbolCounts, count
from hf_tokext.editing.learner import PieceClass, learn
from hf_tokext.editing.symbols import BREAK, END, Symbols
from hf_tokext.folders.read import read_vocabulary
from hf_tokext.formats.encoder import Encoder

LETTERS = "abcd"
UNKNOWN = "é中😊"


def spell(symbol):
    return LETTERS[symbol] if symbol < len(LETTERS) else chr(symbol - len(LETTERS))


def as_counts(documents):
    def symbol(character):
        if character == " ":
            return BREAK
        return LETTERS.index(character) if character in LETTERS else len(LETTERS) + ord(character)

    return SymbolCounts(
        len(LETTERS), np.array([s for text in documents for s in (*map(symbol, text), END)], np.int32)
    )


def judge(piece):
    if "dd" in piece:
        return PieceClass.FORBIDDEN
    return PieceClass.CROSSES_WORDS if piece.endswith("c") else PieceClass.WITHIN_WORD


def merged(word, pair):
    out, at = [], 0
    while at < len(word):
        hit = tuple(word[at : at + len(pair)]) == pair
        out.append("".join(pair) if hit else word[at])
        at += len(pair) if hit else 1
    return out


def naive(documents):
    """The learner's rule on lists of strings, counting everything anew in each round."""
    words = [(number, list(word)) for number, text in enumerate(documents) for word in text.split()]
    age = {character: index for index, character in enumerate(LETTERS + UNKNOWN)}
    unknown, pieces, threshold = set(UNKNOWN), [], learner.FIRST_THRESHOLD
    while threshold:
        uses = defaultdict(Counter)
        for number, word in words:
            for character in unknown:
                uses[character,][number] += word.count(character)
            for pair in set(pairwise(word)):
                if unknown.isdisjoint(pair):
                    uses[pair][number] += len(word) - len(merged(word, pair))
        scores = {}
        for pair, counts in uses.items():
            piece_class = judge("".join(pair))
            if counts.total() >= 2 and piece_class != PieceClass.FORBIDDEN:
                score = sum(round(n**learner.DAMPING * learner.UNIT) for n in counts.values())
                score *= len(pair[0].encode()) - 1 if len(pair) == 1 else 1
                if piece_class == PieceClass.CROSSES_WORDS:
                    score = min(
                        score, round(learner.DELAY_FROM * (score / learner.DELAY_FROM) ** learner.DELAY_POWER)
                    )
                scores[pair] = score
        while threshold > max(scores.values(), default=0):
            threshold = int(threshold * learner.STEP)
        ranked = sorted(
            (p for p in scores if scores[p] >= threshold), key=lambda p: (-scores[p], *map(age.get, p))
        )
        overlaps = {overlap for _, word in words for overlap in pairwise(pairwise(word))}
        for place, pair in enumerate(ranked):
            if not any((pair, other) in overlaps or (other, pair) in overlaps for other in ranked[:place]):
                pieces.append("".join(pair))
                age[pieces[-1]] = len(LETTERS + UNKNOWN) + len(pieces)
                unknown.discard(pieces[-1])
                words = [(number, merged(word, pair)) for number, word in words]
    return pieces


@pytest.mark.parametrize("seed", range(40))
def test_it_learns_what_a_naive_learner_does(seed):
    rng = random.Random(seed)
    weights = [rng.random() ** 2 for _ in f"{LETTERS}{UNKNOWN} "]
    documents = [
        "".join(rng.choices(f"{LETTERS}{UNKNOWN} ", weights, k=rng.randint(10, 90)))
        for _ in range(rng.randint(2, 12))
    ]
    expected = naive(documents)
    assert expected
    assert list(learn(as_counts(documents), spell, judge)) == expected


def test_a_pair_of_many_documents_beats_a_commoner_pair_of_one():
    assert next(learn(as_counts(["ab " * 8, *["ba"] * 5]), spell, judge)) == "ba"


def test_a_character_competes_by_the_bytes_that_it_saves():
    assert list(learn(as_counts(["😊", "😊", *["é"] * 3, *["ab"] * 4]), spell, judge)) == ["😊", "ab", "é"]


@pytest.mark.parametrize("documents", [[], ["a"], ["ab"], ["aaa"], ["a b a b"], ["dd dd"]])
def test_nothing_is_learned_without_a_pair_that_repeats(documents):
    assert list(learn(as_counts(documents), spell, judge)) == []


def test_the_counts_of_shards_add_up_in_any_order(base, mixed):
    symbols, documents = Symbols(read_vocabulary(base)), mixed(1)

    def learned(counts):
        return list(islice(learn(counts, symbols.spell, lambda piece: PieceClass.WITHIN_WORD), 100))

    whole = learned(count(symbols, documents))
    assert len(whole) == 100
    assert learned(count(symbols, documents[1::2]) + count(symbols, documents[::2])) == whole


def test_counts_of_different_bases_do_not_add_up():
    with pytest.raises(TokextError, match="different tokenizers"):
        as_counts(["ab"]) + SymbolCounts(7, np.zeros(0, np.int32))


@pytest.mark.parametrize("name", ["llama", "glm-4-9b-chat", "byte-bpe"])
def test_symbols_spell_the_text_and_end_words_where_the_base_does(tiny, name):
    vocabulary = read_vocabulary(tiny(name))
    words = list(map("".join, Symbols(vocabulary).tokens(["play 龘 now"])[0]))
    assert words == (["▁play▁龘▁now"] if name == "llama" else ["play", "Ġé¾ĺ", "Ġnow"])
    ids = [symbol for symbol in Symbols(vocabulary).encode(["play now"]) if symbol >= 0]
    assert [ids] == Encoder(vocabulary).encode(["play now"])


def test_a_long_document_is_read_to_its_end_in_bounded_batches():
    text = "文" * 1_000_000 + "尾"
    batches = list(counting.blocks([text]))
    assert "".join(map("".join, batches)) == text
    assert max(sum(map(len, batch)) for batch in batches) < 500_000


def test_a_corpus_past_the_limit_is_refused(tiny, monkeypatch):
    monkeypatch.setattr(counting, "MAX_TOKENS", 10)
    with pytest.raises(TokextError, match="--max-documents"):
        count(Symbols(read_vocabulary(tiny("llama"))), ["龘" * 20])

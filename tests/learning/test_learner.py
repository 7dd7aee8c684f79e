import random
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest

from hf_tokext.learning import learner, words
from hf_tokext.learning.counting import SymbolCounts, as_material, blocks
from hf_tokext.learning.evidence import Evidence
from hf_tokext.learning.learner import PieceClass, learn
from hf_tokext.learning.symbols import BREAK, END

LETTERS = "abcd"
UNKNOWN = "é中😊"


class Letters:
    """A base whose pieces are LETTERS."""

    size = len(LETTERS)

    def spell(self, symbol):
        return LETTERS[symbol] if symbol < self.size else chr(symbol - self.size)


def running_text(documents):
    def symbol(character):
        if character == " ":
            return BREAK
        return LETTERS.index(character) if character in LETTERS else len(LETTERS) + ord(character)

    symbols = np.array([s for text in documents for s in (*map(symbol, text), END)], np.int32)
    return as_material(SymbolCounts(np.arange(len(documents)), symbols), Letters(), Evidence(False))


def contexts(piece):
    return 2 + (len(piece) > 3)


def learned(material):
    return [piece.text for piece in learn(material, judge, contexts)]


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
            if counts.total() >= contexts("".join(pair)) and piece_class != PieceClass.FORBIDDEN:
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
    assert learned(running_text(documents)) == expected


def test_a_pair_of_many_documents_beats_a_commoner_pair_of_one():
    assert learned(running_text(["ab " * 8, *["ba"] * 5]))[0] == "ba"


def test_a_character_competes_by_the_bytes_that_it_saves():
    assert learned(running_text(["😊", "😊", *["é"] * 3, *["ab"] * 4])) == ["😊", "ab", "é"]


@pytest.mark.parametrize("documents", [[], ["a"], ["ab"], ["aaa"], ["a b a b"], ["dd dd"]])
def test_nothing_is_learned_without_a_pair_that_repeats(documents):
    assert learned(running_text(documents)) == []


@pytest.mark.parametrize("seed", range(15))
def test_counted_words_give_what_each_occurrence_as_a_document_gives(seed):
    rng = random.Random(seed)
    counts = Counter(
        {"".join(rng.choices(LETTERS + UNKNOWN, k=rng.randint(1, 6))): rng.randint(1, 5) for _ in range(30)}
    )
    # A pair that occurs twice in one document would be discounted.
    counts = Counter({word: count for word, count in counts.items() if len(set(word)) == len(word)})
    expected = naive(list(counts.elements()))
    savings = {character: len(character.encode()) - 1 for character in LETTERS + UNKNOWN}
    assert expected and learned(words.as_material(counts, savings)) == expected


def test_a_long_document_is_read_to_its_end_in_bounded_batches():
    text = "文" * 1_000_000 + "尾"
    batches = list(blocks([text]))
    assert "".join(map("".join, batches)) == text
    assert max(sum(map(len, batch)) for batch in batches) < 500_000

"""The BPE learner, which yields the merges that save the most tokens, best first.

A pair's score is the tokens that it saves, with repeats in one document discounted: a name that fills one
article says less about unseen text than a word that many articles use once. Each round merges every pair
whose score reaches a threshold, best first; a pair that overlaps a better one is scored again next round.
When no pair reaches the threshold, it is lowered by 10%. So a round is a few array operations, and the order
of the merges does not depend on how many are wanted.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .evidence import MIN_CONTEXTS
from .pairs import GAP, Ints, Pairs, Places, runs

#: A pair that occurs n times in one document scores n ** DAMPING for it.
DAMPING = 2 / 3
#: The factor by which the threshold is lowered.
STEP = 0.9
#: Scores are integers in units of 1 / UNIT token, so that the order of the documents cannot change a sum.
UNIT = 1024
FIRST_THRESHOLD = 1 << 48
#: Merges across words are delayed, so that whole words form first: above DELAY_FROM, such a merge's score
#: grows only as count ** DELAY_POWER.
DELAY_POWER = 0.8
DELAY_FROM = 8 * UNIT


class PieceClass(IntEnum):
    """Whether a piece may be learned, and whether it crosses from one word into another.

    Frequent merges across words are delayed, so that whole words form first. Otherwise they would take the
    first or last character of many words, and each of those words would then need a second piece.
    """

    FORBIDDEN = 1
    CROSSES_WORDS = 2
    WITHIN_WORD = 3


class Material(NamedTuple):
    """A corpus as the learner takes it: running text with its `documents`, or distinct words with `weights`.

    `cells` holds a symbol number for each token, with a GAP before and after each word. The learner
    overwrites it. `texts` gives each symbol's text. For a character that has no piece yet, `savings` gives
    the tokens that a piece would save at each use; for other symbols it is 0. `documents` and `weights` give
    each cell's document number and word frequency.
    """

    cells: Ints
    texts: list[str]
    savings: np.ndarray
    documents: Ints | None = None
    weights: Ints | None = None


class Learned(NamedTuple):
    """A new piece that joins `left` and `right`, or is the character `left` if `right` is empty.

    `score` is the tokens that it saves in the corpus, after the discounts.
    """

    left: str
    right: str
    score: float

    @property
    def text(self) -> str:
        return self.left + self.right


def learn(
    material: Material,
    classify: Callable[[str], PieceClass],
    contexts: Callable[[str], int],
    *,
    recurs: Callable[[str], bool] | None = None,
    min_count: int = MIN_CONTEXTS,
    min_score: float = 0,
) -> Iterator[Learned]:
    """Yields new pieces, best first, until no pair is left that may be merged.

    Args:
        material: What to learn from.
        classify, contexts: Given a piece's text, they say whether it is allowed and how often it must occur.
        recurs: Says whether a piece whose pair occurs too rarely has evidence elsewhere in the corpus.
        min_count: How often any piece must occur. Rarer pairs are not indexed, which saves memory.
        min_score: Learning ends when no pair reaches this score.
    """
    texts = list(material.texts)
    pairs = Pairs(material.cells, material.savings > 0, material.weights, min_count)
    scores = _PairScores(pairs, material, texts, min_count)
    threshold, floor = FIRST_THRESHOLD, int(min_score * UNIT)
    while threshold and pairs.symbols < pairs.max_symbols:
        chosen = scores.reaching(threshold, classify, contexts)
        if not len(chosen):
            threshold = max(int(threshold * STEP), floor) if threshold > floor else 0
            continue
        places = pairs.find(chosen)
        mergeable = pairs.mergeable(chosen, places)
        score = scores.update(chosen, mergeable, recurs)
        left, right = pairs.left[chosen], pairs.right[chosen]

        order = np.lexsort((right, left, -score))
        wins = score >= threshold
        contested = places.where((wins & (right != GAP))[places.pair])
        wins[order[pairs.outranked(contested, np.argsort(order))]] = False
        winners = order[wins[order]][: pairs.max_symbols - pairs.symbols]

        for a, b, value in zip(*(each[winners].tolist() for each in (left, right, score)), strict=True):
            texts.append(texts[a] + texts[b])
            yield Learned(texts[a], texts[b], value / UNIT)
        scores.retire(chosen[winners])
        pairs.merge(chosen, winners, mergeable)


class _PairScores:
    """Holds an upper bound on each pair's score.

    Scores only fall as merging goes on, so a pair is scored again only when its bound reaches the threshold.
    """

    def __init__(self, pairs: Pairs, material: Material, texts: list[str], min_count: int) -> None:
        self._pairs, self._material, self._texts, self._min_count = pairs, material, texts, min_count
        self._bounds = np.zeros(0)
        self._classes, self._contexts = np.zeros(0, np.int8), np.zeros(0, np.int32)
        self._count = 0
        #: The last threshold and the pairs that reached it. Until it is lowered, only these and new pairs
        #: need checking.
        self._threshold, self._chosen = 0, np.zeros(0, np.int64)

    def _saving(self, chosen: Ints) -> np.ndarray:
        saving = np.ones(len(chosen))
        alone = self._pairs.right[chosen] == GAP
        saving[alone] = self._material.savings[self._pairs.left[chosen[alone]]]
        return saving

    def _spelled(self, chosen: Ints) -> list[str]:
        sides = zip(self._pairs.left[chosen].tolist(), self._pairs.right[chosen].tolist(), strict=True)
        return [self._texts[left] + self._texts[right] for left, right in sides]

    def reaching(
        self, threshold: int, classify: Callable[[str], PieceClass], contexts: Callable[[str], int]
    ) -> Ints:
        """Returns the allowed pairs whose bound reaches the threshold."""
        pairs = self._pairs
        for array in (self._bounds, self._classes, self._contexts):
            array.resize(len(pairs.uses), refcheck=False)
        new = np.arange(self._count, pairs.count)
        self._bounds[new] = pairs.uses[new] * self._saving(new) * UNIT
        self._count = pairs.count

        if threshold == self._threshold:
            chosen = np.concatenate([self._chosen, new])
            chosen = chosen[self._bounds[chosen] >= threshold]
        else:
            chosen = np.flatnonzero(self._bounds >= threshold)
        if len(fresh := chosen[self._classes[chosen] == 0]):
            verdicts = ((classify(text), contexts(text)) for text in self._spelled(fresh))
            self._classes[fresh], self._contexts[fresh] = zip(*verdicts, strict=True)
            self._bounds[fresh[self._classes[fresh] == PieceClass.FORBIDDEN]] = 0
        self._threshold, self._chosen = threshold, chosen[self._bounds[chosen] >= threshold]
        return self._chosen

    def update(self, chosen: Ints, places: Places, recurs: Callable[[str], bool] | None) -> np.ndarray:
        """Recomputes the scores of the `chosen` pairs from their current occurrences, `places`."""
        documents, weights = self._material.documents, self._material.weights
        uses = np.bincount(places.pair, None if weights is None else weights[places.left], len(chosen))
        score: np.ndarray = uses * float(UNIT)
        if documents is not None:
            starts, repeats = runs(places.pair << 32 | documents[places.left])
            damped = np.rint(np.arange(repeats.max(initial=0) + 1) ** DAMPING * UNIT)
            score = np.bincount(places.pair[starts], damped[repeats], len(chosen))
        if recurs and len(rare := chosen[(uses > 0) & (uses < self._contexts[chosen])]):
            self._contexts[rare[list(map(recurs, self._spelled(rare)))]] = 1
        score = score * self._saving(chosen) * (uses >= self._contexts[chosen].clip(self._min_count))
        delayed = (self._classes[chosen] == PieceClass.CROSSES_WORDS) & (score > DELAY_FROM)
        score[delayed] = np.rint(DELAY_FROM * (score[delayed] / DELAY_FROM) ** DELAY_POWER)
        self._bounds[chosen] = score
        return score

    def retire(self, chosen: Ints) -> None:
        self._bounds[chosen] = 0

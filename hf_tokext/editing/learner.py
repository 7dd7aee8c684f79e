"""Continued BPE: the pieces that save the most tokens, in the order in which to rank them.

A pair's score is what it would save, with its repeats inside one document discounted: a name that fills one
article says less about unseen text than a word that many articles use once. Each round merges every pair
whose score reaches a threshold, best first; a pair that overlaps a better one is scored again next round.
When no pair reaches the threshold, it is lowered by 10%. So a round is a few array operations, and nothing
depends on how many pieces are wanted.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum

import numpy as np

from .counting import BREAK, END, SymbolCounts
from .pairs import GAP, Ints, Pairs, Places, runs

#: n uses in one document count as n to this power.
DAMPING = 2 / 3
#: The factor by which the threshold is lowered.
STEP = 0.9
#: A pair must occur this often to be merged.
MIN_COUNT = 2
# Scores are whole numbers, so that the order of the documents cannot change a sum.
UNIT = 1024
FIRST_THRESHOLD = 1 << 48
#: Above DELAY_FROM, the score of a piece that crosses words grows only with this power.
DELAY_POWER = 0.8
DELAY_FROM = 8 * UNIT


class PieceClass(IntEnum):
    """Whether a piece may be learned, and whether it crosses a space or punctuation.

    Frequent merges that cross are delayed, so that whole words form first. Merged early, they would take the
    first or last character of many words, and each of those would then need a second piece.
    """

    FORBIDDEN = 1
    CROSSES_WORDS = 2
    WITHIN_WORD = 3


def learn(
    counts: SymbolCounts,
    spell: Callable[[int], str],
    classify: Callable[[str], PieceClass],
    evidence: float = 0,
) -> Iterator[str]:
    """Yield new pieces until no pair is left, or none whose score reaches `evidence`."""
    symbols, cells = _renumbered(counts)
    texts = ["", *map(spell, symbols.tolist())]
    unknown = np.concatenate([[False], symbols >= counts.base_size])
    documents = np.cumsum(np.concatenate([[True], counts.symbols == END]), dtype=np.int32)
    pairs = Pairs(cells, unknown, MIN_COUNT)
    scores = _Scores(pairs, np.array([character_saving(text) if text else 0 for text in texts]))

    def classify_pair(left: int, right: int) -> PieceClass:
        return classify(texts[left] + texts[right])

    threshold, floor = FIRST_THRESHOLD, int(evidence * UNIT)
    while threshold and pairs.symbols < pairs.max_symbols:
        chosen = scores.reaching(threshold, classify_pair)
        if not len(chosen):
            threshold = max(int(threshold * STEP), floor) if threshold > floor else 0
            continue
        places = pairs.find(chosen)
        mergeable = pairs.mergeable(chosen, places)
        score = scores.update(chosen, mergeable, documents)
        left, right = pairs.left[chosen], pairs.right[chosen]

        order = np.lexsort((right, left, -score))
        wins = score >= threshold
        contested = places.where((wins & (right != GAP))[places.pair])
        wins[order[pairs.outranked(contested, np.argsort(order))]] = False
        winners = order[wins[order]][: pairs.max_symbols - pairs.symbols]

        new = [
            texts[a] + texts[b] for a, b in zip(left[winners].tolist(), right[winners].tolist(), strict=True)
        ]
        yield from new
        texts.extend(new)
        scores.retire(chosen[winners])
        pairs.merge(chosen, winners, mergeable)


def character_saving(character: str) -> float:
    """The tokens saved by giving the character a piece. ASCII saves none, but counts as it enables merges."""
    return max(len(character.encode()) - 1, 0.5)


def _renumbered(counts: SymbolCounts) -> tuple[Ints, Ints]:
    """The symbols that occur, and the corpus with those renumbered from 1 and a GAP at its start."""
    # BREAK and END are negative, so they index two spare entries at the end.
    occurs = np.zeros(counts.symbols.max(initial=0) + 3, bool)
    occurs[counts.symbols] = True
    occurs[[BREAK, END]] = False
    numbers = np.where(occurs, np.cumsum(occurs), GAP).astype(np.int32)
    return np.flatnonzero(occurs), np.insert(numbers[counts.symbols], 0, GAP)


class _Scores:
    """Holds an upper bound on each pair's score.

    Scores only fall as merging goes on, so a pair is scored again only when its bound reaches the threshold.
    """

    def __init__(self, pairs: Pairs, savings: np.ndarray) -> None:
        self._pairs = pairs
        self._savings = savings
        self._bounds = np.zeros(0)
        self._classes = np.zeros(0, np.int8)
        self._count = 0

    def _saving(self, chosen: Ints) -> np.ndarray:
        saving = np.ones(len(chosen))
        alone = self._pairs.right[chosen] == GAP
        saving[alone] = self._savings[self._pairs.left[chosen[alone]]]
        return saving

    def reaching(self, threshold: int, classify: Callable[[int, int], PieceClass]) -> Ints:
        pairs = self._pairs
        self._bounds.resize(len(pairs.size), refcheck=False)
        self._classes.resize(len(pairs.size), refcheck=False)
        new = np.arange(self._count, pairs.count)
        self._bounds[new] = pairs.size[new] * self._saving(new) * UNIT
        self._count = pairs.count

        chosen = np.flatnonzero(self._bounds >= threshold)
        fresh = chosen[self._classes[chosen] == 0]
        self._classes[fresh] = list(map(classify, pairs.left[fresh].tolist(), pairs.right[fresh].tolist()))
        self._bounds[fresh[self._classes[fresh] == PieceClass.FORBIDDEN]] = 0
        return chosen[self._bounds[chosen] >= threshold]

    def update(self, chosen: Ints, places: Places, documents: Ints) -> np.ndarray:
        starts, uses = runs(places.pair << 32 | documents[places.left])
        damped = np.rint(np.arange(uses.max(initial=0) + 1) ** DAMPING * UNIT)
        evidence = np.bincount(places.pair[starts], damped[uses], len(chosen))
        evidence[np.bincount(places.pair, minlength=len(chosen)) < MIN_COUNT] = 0
        score = evidence * self._saving(chosen)
        delayed = (self._classes[chosen] == PieceClass.CROSSES_WORDS) & (score > DELAY_FROM)
        score[delayed] = np.rint(DELAY_FROM * (score[delayed] / DELAY_FROM) ** DELAY_POWER)
        self._bounds[chosen] = score
        return score

    def retire(self, chosen: Ints) -> None:
        self._bounds[chosen] = 0

"""Continued BPE: the pieces that save the most tokens, in the order in which to rank them.

A pair's score is what it would save, with its repeats inside one document discounted: a name that fills one
article says less about unseen text than a word that many articles use once. A bar falls in fixed steps. In
each round every pair that reaches the bar is merged, best first, but one that overlaps a better pair waits
and is scored again. So a round is a few array operations, and nothing depends on how many pieces are wanted.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum

import numpy as np

from .counting import BREAK, END, SymbolCounts
from .pairs import GAP, Ints, Pairs, Places, runs

#: n uses in one document count as n to this power.
DAMPING = 2 / 3
#: What the bar keeps of its height at each step.
STEP = 0.9
#: A pair that was seen once is no evidence.
MIN_COUNT = 2
# Scores are whole numbers, so that the order of the documents cannot change a sum.
UNIT = 1024
TOP = 1 << 48
#: Above the knee, the score of a loose piece grows only with this power.
LOOSE_POWER = 0.8
KNEE = 8 * UNIT


class Standing(IntEnum):
    """A LOOSE piece reaches out of a word. Merged as early as its count says, it would take the edge off
    many words before they form, and each would then need a second piece. So the frequent ones wait a while.
    """

    BARRED = 1
    LOOSE = 2
    WORD = 3


def learn(
    counts: SymbolCounts, spell: Callable[[int], str], judge: Callable[[str], Standing], evidence: float = 0
) -> Iterator[str]:
    """Yield new pieces until no pair is left, or none whose score reaches `evidence`."""
    symbols, cells = _renumbered(counts)
    texts = ["", *map(spell, symbols.tolist())]
    unknown = np.concatenate([[False], symbols >= counts.base_size])
    documents = np.cumsum(np.concatenate([[True], counts.symbols == END]), dtype=np.int32)
    pairs = Pairs(cells, unknown, MIN_COUNT)
    scores = _Scores(pairs, np.array([character_saving(text) if text else 0 for text in texts]))

    def judge_pair(left: int, right: int) -> Standing:
        return judge(texts[left] + texts[right])

    bar, floor = TOP, int(evidence * UNIT)
    while bar and pairs.symbols < pairs.max_symbols:
        chosen = scores.reaching(bar, judge_pair)
        if not len(chosen):
            bar = max(int(bar * STEP), floor) if bar > floor else 0
            continue
        places = pairs.find(chosen)
        mergeable = pairs.mergeable(chosen, places)
        score = scores.update(chosen, mergeable, documents)
        left, right = pairs.left[chosen], pairs.right[chosen]

        order = np.lexsort((right, left, -score))
        wins = score >= bar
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
    """What a piece saves over byte fallback. One byte saves nothing by itself, but lets merges follow."""
    return max(len(character.encode()) - 1, 0.5)


def _renumbered(counts: SymbolCounts) -> tuple[Ints, Ints]:
    """The symbols that occur, and the corpus with those numbered from 1, after a GAP."""
    # BREAK and END are negative, so they index two spare entries at the end.
    occurs = np.zeros(counts.symbols.max(initial=0) + 3, bool)
    occurs[counts.symbols] = True
    occurs[[BREAK, END]] = False
    numbers = np.where(occurs, np.cumsum(occurs), GAP).astype(np.int32)
    return np.flatnonzero(occurs), np.insert(numbers[counts.symbols], 0, GAP)


class _Scores:
    """An upper bound on each pair's score. Scores only fall, so a pair is scored when the bar comes to it."""

    def __init__(self, pairs: Pairs, savings: np.ndarray) -> None:
        self._pairs = pairs
        self._savings = savings
        self._bounds = np.zeros(0)
        self._standings = np.zeros(0, np.int8)
        self._count = 0

    def _saving(self, chosen: Ints) -> np.ndarray:
        saving = np.ones(len(chosen))
        alone = self._pairs.right[chosen] == GAP
        saving[alone] = self._savings[self._pairs.left[chosen[alone]]]
        return saving

    def reaching(self, bar: int, judge: Callable[[int, int], Standing]) -> Ints:
        pairs = self._pairs
        self._bounds.resize(len(pairs.size), refcheck=False)
        self._standings.resize(len(pairs.size), refcheck=False)
        new = np.arange(self._count, pairs.count)
        self._bounds[new] = pairs.size[new] * self._saving(new) * UNIT
        self._count = pairs.count

        chosen = np.flatnonzero(self._bounds >= bar)
        fresh = chosen[self._standings[chosen] == 0]
        self._standings[fresh] = list(map(judge, pairs.left[fresh].tolist(), pairs.right[fresh].tolist()))
        self._bounds[fresh[self._standings[fresh] == Standing.BARRED]] = 0
        return chosen[self._bounds[chosen] >= bar]

    def update(self, chosen: Ints, places: Places, documents: Ints) -> np.ndarray:
        starts, uses = runs(places.pair << 32 | documents[places.left])
        damped = np.rint(np.arange(uses.max(initial=0) + 1) ** DAMPING * UNIT)
        evidence = np.bincount(places.pair[starts], damped[uses], len(chosen))
        evidence[np.bincount(places.pair, minlength=len(chosen)) < MIN_COUNT] = 0
        score = evidence * self._saving(chosen)
        waits = (self._standings[chosen] == Standing.LOOSE) & (score > KNEE)
        score[waits] = np.rint(KNEE * (score[waits] / KNEE) ** LOOSE_POWER)
        self._bounds[chosen] = score
        return score

    def retire(self, chosen: Ints) -> None:
        self._bounds[chosen] = 0

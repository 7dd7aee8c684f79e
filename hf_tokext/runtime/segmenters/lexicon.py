"""A list of words, and the ways of cutting a text into them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .text_arrays import Text, rows_of, shifted

#: A longer word is never matched, which keeps matching linear in the text.
MAX_WORD = 100
MATCHINGS = ("forward", "backward", "bidirectional", "probable")
_POINTS = 0x110000
# Costs are integers, so that rounding cannot make a text's cuts depend on the texts before it in its batch.
_UNIT = 1000


class Matches(NamedTuple):
    """Occurrences of words in a text, shortest first. `word` is an index into the lexicon."""

    start: np.ndarray
    end: np.ndarray
    word: np.ndarray

    def where(self, mask: np.ndarray) -> Matches:
        return Matches(self.start[mask], self.end[mask], self.word[mask])


class Lexicon:
    def __init__(self, counts: Mapping[str, int]) -> None:
        self.counts = counts

    @cached_property
    def _trie(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The trie as arrays: its edges' sorted keys, and the node and word (or -1) that each reaches."""
        nodes: dict[int, int] = {}
        ends = {}
        for index, word in enumerate(self.counts):
            if len(word) <= MAX_WORD:
                node = 0
                for point in map(ord, word):
                    node = nodes.setdefault(node * _POINTS + point, len(nodes) + 1)
                ends[node] = index
        edges = np.fromiter(nodes, np.int64, len(nodes))
        order = np.argsort(edges)
        words = np.full(len(nodes) + 1, -1)
        words[list(ends)] = list(ends.values())
        reached = np.concatenate([[0], order + 1])
        return edges[order], reached, words[reached]

    def matches(self, text: Text) -> Matches:
        """Finds every occurrence of every word. All places walk down the trie together, level by level."""
        edges, reached, words = self._trie
        points = np.append(text.points.astype(np.int64), ord("\n"))
        start, node = np.arange(len(text)), np.zeros(len(text), np.int64)
        found = []
        for length in range(1, MAX_WORD + 1):
            edge = rows_of(edges, node * _POINTS + points[start + length - 1])
            start, edge = start[edge > 0], edge[edge > 0]
            node, whole = reached[edge], words[edge] >= 0
            found.append((start[whole], start[whole] + length, words[edge[whole]]))
            if not len(start):
                break
        return Matches(*map(np.concatenate, zip(*found)))

    def impose(self, text: Text) -> None:
        """Forces each match of this lexicon, leftmost and then longest, to come out as one word."""
        # A match may not start or end inside a Latin word or a number, as "AI" would in "SAID". It may span a
        # space, as "New York" does.
        closed = (text.never | text.unbroken) & ~text.must
        found = _allowed(self.matches(text), np.zeros_like(text.must), closed)
        longest = np.zeros(len(text), np.int64)
        np.maximum.at(longest, found.start, found.end)
        done = 0
        for start, end in zip(np.flatnonzero(longest).tolist(), longest[longest > 0].tolist()):
            if start >= done:
                text.never[start + 1 : end], text.must[start + 1 : end] = True, False
                text.must[start] = text.must[end : end + 1] = True
                done = end

    def starts(self, text: Text, matching: str, found: Matches | None = None) -> np.ndarray:
        closed = (text.never | text.alphanumeric) & ~text.must
        found = _allowed(found or self.matches(text), text.must, closed)
        # Matching advances by units: runs of characters, such as a number, that may not be cut.
        units = np.flatnonzero(~closed)
        number = np.cumsum(np.append(~closed, True)) - 1
        found = Matches(number[found.start], number[found.end], found.word)
        if matching == "probable":
            chosen = self._probable(found, len(units))
        elif matching == "bidirectional":
            chosen = _better(_forward(found, len(units)), _backward(found, len(units)))
        else:
            chosen = (_forward if matching == "forward" else _backward)(found, len(units))
        starts = np.zeros(len(text), bool)
        starts[units[chosen]] = True
        return starts

    @cached_property
    def _costs(self) -> tuple[np.ndarray, int]:
        """The cost of each word, and that of an unknown unit, which counts as half an occurrence."""
        counts = np.maximum(np.fromiter(self.counts.values(), float, len(self.counts)), 1)
        total = counts.sum() + 1
        return np.rint(np.log(total / counts) * _UNIT).astype(np.int64), round(math.log(2 * total) * _UNIT)

    def _probable(self, found: Matches, size: int) -> np.ndarray:
        costs, unknown = self._costs
        single = found.end - found.start == 1
        alone = np.full(size, unknown)
        alone[found.start[single]] = costs[found.word[single]]
        found = found.where(~single)
        found = found.where(np.argsort(found.end, kind="stable"))
        longer = zip(found.start.tolist(), found.end.tolist(), costs[found.word].tolist())
        best, back = [0], list(range(size))
        start, end, cost = next(longer, (0, 0, 0))
        for place, step in enumerate(alone.tolist(), 1):
            least = best[-1] + step
            while end == place:
                if best[start] + cost <= least:
                    least, back[place - 1] = best[start] + cost, start
                start, end, cost = next(longer, (0, 0, 0))
            best.append(least)
        return _walk_back(back)


def _allowed(found: Matches, must: np.ndarray, closed: np.ndarray) -> Matches:
    """Drops the matches that span a `must` boundary, or that start or end at a `closed` position."""
    closed, cuts = np.append(closed & ~must, False), np.cumsum(must)
    return found.where(~closed[found.start] & ~closed[found.end] & (cuts[found.end - 1] == cuts[found.start]))


def _forward(found: Matches, size: int) -> np.ndarray:
    ends = np.arange(1, size + 1)
    np.maximum.at(ends, found.start, found.end)
    ahead, chosen, place = ends.tolist(), bytearray(size), 0
    while place < size:
        chosen[place] = 1
        place = ahead[place]
    return np.frombuffer(chosen, bool)


def _backward(found: Matches, size: int) -> np.ndarray:
    starts = np.arange(size)
    np.minimum.at(starts, found.end - 1, found.start)
    return _walk_back(starts.tolist())


def _walk_back(back: list[int]) -> np.ndarray:
    """Traces the words back from the end. `back[i]` is the start of the word whose last unit is i."""
    chosen, place = bytearray(len(back)), len(back)
    while place:
        place = back[place - 1]
        chosen[place] = 1
    return np.frombuffer(chosen, bool)


def _better(forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
    """Where forward and backward matching differ, prefers fewer words, then fewer single characters.

    In a tie, backward matching wins.
    """
    stretch = np.cumsum(forward & backward) - 1

    def excess(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.bincount(stretch, first.astype(int) - second)

    words = excess(forward, backward)
    singles = excess(forward & shifted(forward, 1, True), backward & shifted(backward, 1, True))
    return np.where((np.where(words == 0, singles, words) < 0)[stretch], forward, backward)

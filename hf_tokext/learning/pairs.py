"""Holds a corpus as one array of symbols, indexes where each pair occurs, and merges many pairs at once."""

from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger]

#: The symbol between words. The pair (x, GAP) stands for giving the character x a piece of its own.
GAP = 0
_ERASED = -1
# The initial pairs are indexed in this many passes, since sorting all at once takes several times the
# corpus's memory.
_PASSES = 8


class Places(NamedTuple):
    """Occurrences of some chosen pairs, ordered by pair and then by position."""

    pair: Ints
    left: Ints
    right: Ints

    def where(self, mask: NDArray[np.bool_]) -> "Places":
        kept = np.flatnonzero(mask)
        return Places(self.pair[kept], self.left[kept], self.right[kept])


def runs(values: Ints) -> tuple[Ints, Ints]:
    """Returns the start and the length of each run of equal values."""
    first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    starts = np.flatnonzero(first)
    return starts, np.diff(starts, append=len(values))


def _ranges(starts: Ints, sizes: Ints) -> Ints:
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def _put(array: Ints, start: int, values: Ints) -> None:
    """Writes `values` at `start`, and grows `array` in place if needed. No view of `array` may exist."""
    end = start + len(values)
    if end > len(array):
        array.resize(end + end // 4, refcheck=False)
    array[start:end] = values


class Pairs:
    """Pair i joins the symbols `left[i]` and `right[i]`. It had `uses[i]` occurrences when it was indexed.

    A merged symbol is written in the first and the last cell that it covers, so finding its neighbours needs
    no linked list. A pair never gains occurrences after it is indexed, and `find` drops the stale ones.
    """

    def __init__(self, cells: Ints, unknown: NDArray[np.bool_], weights: Ints | None, min_count: int) -> None:
        """Indexes `cells`, which start and end with a GAP. `weights` gives each cell's frequency.

        `unknown` marks the characters that have no piece yet, and so cannot merge with a neighbour.
        """
        self._cells, self._weights = cells, weights
        self._min_count = min_count
        # Both symbols and the position share one 64-bit key, because sort is far faster than argsort.
        self._position_bits = len(cells).bit_length()
        self.max_symbols = isqrt(1 << (64 - self._position_bits))
        self.symbols = len(unknown)
        self._width = np.ones(self.symbols, np.int32)
        self._width[GAP] = 0
        self._joins = (~unknown).astype(np.int8)
        self._joins[GAP] = False
        self._owner = np.zeros(len(cells), np.int32)
        self._positions = np.zeros(0, np.int32)
        self._positions_used = 0
        self._start = np.zeros(0, np.int64)
        self.left, self.right, self._size = (np.zeros(0, np.int32) for _ in range(3))
        self.uses = np.zeros(0, np.int64)
        self.count = 0

        joins = self._joins.view(bool)[cells]
        starts = (joins[:-1] & joins[1:]) | unknown[cells[:-1]]
        passes = (np.arange(self.symbols) % _PASSES).astype(np.int8)[cells[:-1]]
        for turn in range(_PASSES):
            at = np.flatnonzero(starts & (passes == turn))
            self._index(at, cells[at], cells[at + 1] * joins[at])

    def _index(self, at: Ints, left: Ints, right: Ints) -> None:
        keys = (left.astype(np.int64) * self.max_symbols + right).view(np.uint64)
        keys <<= np.uint64(self._position_bits)
        keys |= at.view(np.uint64)
        keys.sort()
        pairs = (keys >> np.uint64(self._position_bits)).view(np.int64)
        starts, sizes = runs(pairs)
        positions = keys.view(np.int64)
        positions &= (1 << self._position_bits) - 1
        uses = sizes
        if self._weights is not None and len(starts):
            uses = np.add.reduceat(self._weights[positions], starts, dtype=np.int64)
        frequent = uses >= self._min_count
        positions = positions[np.repeat(frequent, sizes)]
        pairs, sizes = pairs[starts[frequent]], sizes[frequent]

        _put(self._positions, self._positions_used, positions)
        _put(self._start, self.count, self._positions_used + np.cumsum(sizes) - sizes)
        _put(self._size, self.count, sizes)
        _put(self.uses, self.count, uses[frequent])
        _put(self.left, self.count, pairs // self.max_symbols)
        _put(self.right, self.count, pairs % self.max_symbols)
        self._positions_used += len(positions)
        self.count += len(sizes)

    def find(self, chosen: Ints) -> Places:
        """Returns where the `chosen` pairs still occur. `Places.pair` is an index into `chosen`."""
        left, right, sizes = self.left[chosen], self.right[chosen], self._size[chosen]
        at = self._positions[_ranges(self._start[chosen], sizes)].astype(np.int64)
        places = Places(
            np.repeat(np.arange(len(chosen)), sizes), at, at + np.repeat(self._width[left], sizes)
        )
        wanted = np.repeat(right, sizes)
        follows = (self._cells[places.right] == wanted) | (wanted == GAP)
        places = places.where((self._cells[at] == np.repeat(left, sizes)) & follows)
        self._size[chosen] = np.bincount(places.pair, minlength=len(chosen))
        self._positions[_ranges(self._start[chosen], self._size[chosen])] = places.left
        return places

    def mergeable(self, chosen: Ints, places: Places) -> Places:
        """Drops a pair's overlaps with itself. In "a a a a", an encoder merges the first and third pair."""
        doubles = self.left[chosen] == self.right[chosen]
        if not doubles.any():
            return places
        chained = doubles[places.pair]
        chained[1:] &= (places.right[:-1] == places.left[1:]) & (places.pair[:-1] == places.pair[1:])
        index = np.arange(len(chained))
        return places.where((index - np.maximum.accumulate(np.where(chained, 0, index))) % 2 == 0)

    def outranked(self, places: Places, ranks: Ints) -> Ints:
        """Returns the ranks of the pairs that overlap a better (lower-ranked) pair anywhere."""
        rank = ranks[places.pair]
        self._owner[places.left] = rank + 1
        rival = self._owner[places.right] - 1
        self._owner[places.left] = 0
        return np.maximum(rank, rival)[(rival >= 0) & (rival != rank)]

    def merge(self, chosen: Ints, winners: Ints, places: Places) -> None:
        """Merges each pair of `chosen[winners]` into a new symbol. No two of their `places` overlap."""
        first, cells = self.symbols, self._cells
        left, right = self.left[chosen[winners]], self.right[chosen[winners]]
        _put(self._width, first, self._width[left] + self._width[right])
        _put(self._joins, first, np.ones(len(winners), np.int8))
        self.symbols += len(winners)
        symbols = np.zeros(len(chosen), np.int32)
        symbols[winners] = np.arange(first, self.symbols)

        pair, at, middle = places.where(symbols[places.pair] > 0)
        new = symbols[pair]
        end = at + self._width[new]
        cells[middle[middle < end]] = _ERASED
        cells[at] = cells[end - 1] = new

        before, after, joins = cells[at - 1], cells[end], self._joins.view(bool)
        # Where two new symbols are adjacent, index their pair only once, from the left one.
        back, ahead = np.flatnonzero(joins[before] & (before < first)), np.flatnonzero(joins[after])
        self._index(
            np.concatenate([at[back] - self._width[before[back]], at[ahead]]),
            np.concatenate([before[back], new[ahead]]),
            np.concatenate([new[back], after[ahead]]),
        )

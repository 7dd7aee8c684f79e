"""An even, seeded sample of a corpus that is too large to learn from whole."""

import random
from array import array
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

#: A shorter row still takes about this many bytes of memory.
_ROW_BYTES = 64


class Limits(NamedTuple):
    """Trainers count equal words once, so what fills their memory is mostly the text of distinct words."""

    bytes: float
    distinct_characters: float = float("inf")


class Sample(NamedTuple):
    texts: list[str]
    #: The share of the corpus that `texts` is.
    share: float


def sample(texts: Iterable[str], limits: Limits, words: Callable[[str], list[str]], seed: int) -> Sample:
    """Every text draws a lot, and those with the lowest are kept, in their order. It takes one pass."""
    draw = random.Random(seed).random
    kept: list[str] = []
    lots, sizes = array("d"), array("q")
    bar, held, total = 1.0, 0, 0

    def keep_lowest(count: Callable[[np.ndarray], int]) -> None:
        nonlocal kept, lots, sizes, bar, held
        order = np.argsort(lots)
        stay = max(count(order), 1)
        if stay < len(order):
            bar = lots[order[stay]]
            chosen = np.sort(order[:stay]).tolist()
            kept = [kept[index] for index in chosen]
            lots, sizes = array("d", (lots[i] for i in chosen)), array("q", (sizes[i] for i in chosen))
            held = sum(sizes)

    def within_bytes(order: np.ndarray) -> int:
        return int(np.searchsorted(np.cumsum(np.array(sizes)[order]), limits.bytes, "right"))

    def within_distinct(order: np.ndarray) -> int:
        seen: set[str] = set()
        characters = 0
        for count, index in enumerate(order.tolist()):
            new = set(words(kept[index])) - seen
            characters += sum(map(len, new))
            if characters > limits.distinct_characters:
                return count
            seen |= new
        return len(order)

    for text in texts:
        size = max(len(text.encode()), _ROW_BYTES)
        total += size
        if (lot := draw()) < bar:
            kept.append(text)
            lots.append(lot)
            sizes.append(size)
            held += size
            if held > limits.bytes * 1.5:
                keep_lowest(within_bytes)
    if held > limits.bytes:
        keep_lowest(within_bytes)
    if sum(map(len, kept)) > limits.distinct_characters:
        keep_lowest(within_distinct)
    return Sample(kept, held / total if total else 1.0)

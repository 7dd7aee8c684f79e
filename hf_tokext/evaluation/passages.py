"""Cuts documents into short passages, and keeps a sample of them for the metrics that are slow to measure."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..corpus.sampling import Sampler

_LENGTH = 120
_ENDS = re.compile(r"[\n。！？；]|[,，、](?! )|(?= )")
# How far a passage's end may move to reach a space or a punctuation mark.
_REACH = 40


def _end_near(text: str, position: int) -> int:
    if position + _REACH >= len(text):
        return len(text)
    found = _ENDS.search(text, position, position + _REACH)
    return found.end() if found else position


class Passages:
    """Iterating gives them in random order, so that any first part is a uniform sample too."""

    def __init__(self, characters: int) -> None:
        self._sampler = Sampler(characters, draw=np.random.default_rng(0).random)

    def add(self, texts: list[str]) -> None:
        for text in texts:
            ends = [_end_near(text, start + _LENGTH) for start in range(0, len(text), _LENGTH)]
            self._sampler.add(text[start:end] for start, end in pairwise([0, *ends]))

    def __iter__(self) -> Iterator[str]:
        return filter(str.strip, self._sampler.shuffled())

"""How much of a corpus a trainer is given, so that it stays within its memory."""

import math
import random
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..corpus.sampling import Sampler

#: A shorter text still takes about this many bytes of memory.
_ROW_BYTES = 64


class Limits(NamedTuple):
    """The most text for a trainer, in bytes and in the characters of distinct words.

    Trainers store equal words once, so the distinct words are most of their memory.
    """

    bytes: float
    distinct_characters: float = math.inf


def sample(
    texts: Iterable[str], limits: Limits, words: Callable[[str], list[str]], seed: int
) -> tuple[list[str], float]:
    """A sample within both limits, in the order of the corpus, and the share of the corpus that it is."""
    sampler = Sampler(
        limits.bytes, size=lambda text: max(len(text.encode()), _ROW_BYTES), draw=random.Random(seed).random
    )
    sampler.add(texts)
    if sum(map(len, sampler.texts)) > limits.distinct_characters:
        seen: set[str] = set()
        characters = 0
        for count, text in enumerate(sampler.shuffled()):
            new = set(words(text)) - seen
            characters += sum(map(len, new))
            if characters > limits.distinct_characters:
                sampler.shrink(count)
                break
            seen |= new
    return sampler.texts, sampler.share

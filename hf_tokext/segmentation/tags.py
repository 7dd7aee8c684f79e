"""Labelled sentences as the arrays that taggers learn from."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..runtime.segmenters.segmenter import joined, starts_of
from ..runtime.segmenters.tagging import B, E, M, S
from ..runtime.segmenters.text_arrays import Text, shifted

Sentences = Sequence[Sequence[str]]


def word_counts(sentences: Sentences) -> Counter[str]:
    return Counter(word for words in sentences for word in words)


def tagged(sentences: Sentences) -> tuple[Text, np.ndarray]:
    """The sentences as one text, and each character's tag. The gaps between them are Single."""
    text = joined(map("".join, sentences))
    starts = np.ones(len(text), bool)
    starts[~text.blank] = starts_of([word for words in sentences for word in words])
    ends = shifted(starts, 1, True)
    return text, np.where(starts, np.where(ends, S, B), np.where(ends, E, M))

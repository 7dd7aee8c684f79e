"""`--segmenter`: breaks between the base's tokens wherever a word ends, so that no merge crosses there."""

from itertools import pairwise

import numpy as np

from ..runtime.segmenters.segmenter import Segmenter, spaces_first
from .pairs import Ints
from .symbols import BREAK, END, Symbols


def with_word_breaks(symbols: Ints, base: Symbols, segmenter: Segmenter) -> Ints:
    """Inserts a BREAK into `symbols` wherever the segmenter ends a word.

    It segments the text that the tokens spell, not the original, so that offsets agree after normalisation.
    """
    distinct, which = np.unique(symbols, return_inverse=True)
    spellings = [b"" if symbol < 0 else base.raw(symbol) for symbol in distinct.tolist()]
    ends = np.cumsum(np.array(list(map(len, spellings)))[which])
    raw = b"".join([spellings[index] for index in which.tolist()])
    limits = [0, *ends[symbols == END].tolist()]
    texts = [raw[start:end].decode() for start, end in pairwise(limits)]
    sizes = [len(word.encode()) for words in segmenter.cut(texts) for word in spaces_first(words)]

    is_edge = np.zeros(len(raw) + 1, bool)
    is_edge[np.cumsum(sizes, dtype=np.int64)] = True
    edges = np.cumsum(is_edge)
    starts = np.concatenate([[0], ends[:-1]])
    # A token of the base that already straddles two words may grow on neither side.
    straddles = edges[np.maximum(ends - 1, starts)] > edges[starts]
    breaks = (is_edge[ends] | straddles)[:-1] | straddles[1:]
    return np.insert(symbols, np.flatnonzero(breaks & (symbols[:-1] >= 0) & (symbols[1:] >= 0)) + 1, BREAK)

"""How often each corpus uses each token, and a sample of its documents to test a choice of pieces on."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ..corpus import Corpus
from ..formats.encoder import Encoder
from ..progress import Progress
from ..vocabulary import Vocabulary
from .characters import Characters
from .comparison import Sample

Counts = NDArray[np.int64]
#: Corpora past this number are counted together with earlier ones, which bounds time and memory.
_MOST_GROUPS = 16
#: A longer document is encoded in parts of so many characters, which overlap so that each word is whole.
_PART, _OVERLAP = 1 << 20, 1000
_BATCH = 400_000
#: A corpus's weight is its token count relative to the largest corpus's, but no less than this, so that a
#: language with little text keeps its pieces.
_LEAST_WEIGHT = 0.5
#: A passage is a document, or this many tokens of a longer one.
_PASSAGE = 4096
#: Every tenth document is held out, up to this many documents and tokens of each corpus.
_STRIDE, _HELD_DOCUMENTS, _HELD_TOKENS = 10, 1000, 200_000


@dataclass(frozen=True, eq=False)
class Usage:
    """`tokens` and `passages` have a row for each corpus and a column for each id."""

    tokens: Counts
    #: In how many passages the token occurs.
    passages: Counts
    #: The tokens without which some word of the corpus might become unknown.
    irreplaceable: NDArray[np.bool_]
    #: How much each corpus counts.
    weights: NDArray[np.float64]
    #: The held-out documents, each as (corpus row, ids, copies). The counts above include them.
    sample: list[tuple[int, Counts, int]]

    def add(self, row: int, ids: Counts, copies: int) -> None:
        """Counts a document, or subtracts it if `copies` is negative. Copies do not add to `passages`."""
        for start in range(0, len(ids), _PASSAGE):
            found, counts = np.unique(ids[start : start + _PASSAGE], return_counts=True)
            self.tokens[row, found] += copies * counts
            self.passages[row, found] += 1 if copies > 0 else -1

    def without_sample(self) -> "Usage":
        rest = replace(self, tokens=self.tokens.copy(), passages=self.passages.copy(), sample=[])
        for row, ids, copies in self.sample:
            rest.add(row, ids, -copies)
        return rest


def count_usage(
    base: Vocabulary, characters: Characters, corpus: Corpus, examples: Sample, progress: Progress
) -> Usage:
    """Reads the corpus once, and lets `examples` take its text for the summary."""
    tokens = np.zeros((_MOST_GROUPS, len(base)), np.int64)
    usage = Usage(tokens, tokens.copy(), np.zeros(len(base), bool), np.ones(_MOST_GROUPS), [])
    encoder = Encoder(base, controls=False)
    documents, held_tokens = [0] * _MOST_GROUPS, [0] * _MOST_GROUPS
    for batch in _batches(corpus, progress):
        texts = [text for _, text, _ in batch]
        deque(examples.watch(texts), maxlen=0)
        for (row, _, copies), encoded in zip(batch, encoder.encode(texts), strict=True):
            usage.add(row, ids := np.array(encoded, np.int64), copies)
            usage.irreplaceable[characters.irreplaceable(ids)] = True
            documents[row] += 1
            has_room = documents[row] <= _STRIDE * _HELD_DOCUMENTS and held_tokens[row] < _HELD_TOKENS
            if has_room and documents[row] % _STRIDE == 0:
                usage.sample.append((row, ids, copies))
                held_tokens[row] += len(ids)
    rows = min(len(corpus.counts), _MOST_GROUPS)
    if given := corpus.summary().get("weights"):
        weights = np.bincount(np.arange(len(given)) % _MOST_GROUPS, given).astype(float)
    else:
        sizes = usage.tokens[:rows].sum(1)
        weights = np.maximum(sizes / max(sizes.max(), 1), _LEAST_WEIGHT)
    return replace(usage, tokens=usage.tokens[:rows], passages=usage.passages[:rows], weights=weights)


def _batches(corpus: Corpus, progress: Progress) -> Iterator[list[tuple[int, str, int]]]:
    """Yields batches of (corpus row, text, copies). Consecutive repeats, as from weights, become copies."""

    def with_rows() -> Iterator[tuple[int, str]]:
        source = 0
        for text in corpus.read(progress):
            while source + 1 < len(corpus.counts) and corpus.counts[source + 1].documents:
                source += 1
            yield source % _MOST_GROUPS, text

    batch, size = [], 0
    for (row, text), run in groupby(with_rows()):
        copies = sum(1 for _ in run)
        for start in range(0, len(text), _PART):
            batch.append((row, text[max(start - _OVERLAP, 0) : start + _PART], copies))
            size += len(batch[-1][1])
            if size >= _BATCH:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch

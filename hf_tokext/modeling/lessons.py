"""A corpus as the fit uses it: a stream of ids to learn from, and passages that it never sees."""

import heapq
import random
import time
from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np

from ..corpus import Corpus
from ..errors import TokextError
from ..formats.encoder import Encoder
from ..progress import Progress
from .matching import Matching

PASSAGE = 1200
#: With these, the trigram counts take about 1 GB.
MAX_PASSAGES = 40_000
HELD_OUT_CHARACTERS = 300
MAX_HELD_OUT = 400
MIN_PASSAGES = 10
_SNIPPET = 4


def sample_passages(corpus: Corpus, deadline: float, progress: Progress) -> tuple[list[str], bool]:
    """An even sample in random order, and whether there was time to read the corpus to its end."""
    chance = random.Random(0)
    sample: list[tuple[float, str]] = []
    whole = True
    for text in corpus.read(progress):
        for start in range(0, len(text), PASSAGE):
            push = heapq.heappush if len(sample) < MAX_PASSAGES else heapq.heappushpop
            push(sample, (chance.random(), text[start : start + PASSAGE]))
        if len(sample) == MAX_PASSAGES and time.monotonic() > deadline:
            whole = False
            break
    # A repeated passage could be both learned from and held out.
    passages = list(dict.fromkeys(text for _, text in sorted(sample) if text.strip()))
    if len(passages) < MIN_PASSAGES:
        raise TokextError(
            f"--corpus has {len(passages)} different passages, too few to both learn from and test on. "
            f"Pass at least {MIN_PASSAGES} documents, or {MIN_PASSAGES * PASSAGE:,} characters."
        )
    return passages, whole


class Lessons:
    """Its ids are those of `Frozen`: a kept token has its old id, and the new ones follow the old."""

    def __init__(
        self, passages: list[str], encoder: Encoder, matching: Matching, start: Sequence[int]
    ) -> None:
        held = min(len(passages) // 10, MAX_HELD_OUT)
        self.held_out = [text[:HELD_OUT_CHARACTERS] for text in passages[:held]]
        self.first, self.size = matching.old_size, matching.old_size + len(matching.spellings)
        #: Our id for each id of the new tokenizer.
        self.columns = np.array([source or 0 for source in matching.sources])
        self.columns[list(matching.spellings)] = range(self.first, self.size)
        self._spellings = list(matching.spellings.values())
        self._start = list(start)
        batches = (encoder.encode(passages[at : at + 1000]) for at in range(held, len(passages), 1000))
        ids = np.fromiter(chain.from_iterable(chain.from_iterable(batches)), dtype=np.int64)
        self.ids = self.columns[ids]
        places = np.flatnonzero(self.ids >= self.first)
        #: How often each new token occurs.
        self.counts = np.bincount(self.ids[places] - self.first, minlength=self.size - self.first)
        if not len(places) or len(self.ids) < 2 * _SNIPPET:
            raise TokextError(
                "--corpus uses none of the new tokens. Pass text like that which they came from."
            )
        self._places = places[np.argsort(self.ids[places], kind="stable")]
        self._offsets = np.cumsum(self.counts) - self.counts
        # Nearly even: the neighbours in a snippet are already frequent tokens.
        self._shares = self.counts**0.3 / (self.counts**0.3).sum()
        self._chance = np.random.default_rng(0)

    def windows(self, rows: int, length: int) -> list[list[int]]:
        """Running text, in which each token is as frequent as it is in the corpus."""
        length = min(length, len(self.ids))
        starts = self._chance.integers(len(self.ids) - length + 1, size=rows)
        return [self._start + self.ids[at : at + length].tolist() for at in starts]

    def snippets(self, rows: int, each: int) -> list[list[int]]:
        """Rows of short snippets, around new tokens that are drawn so that rare ones get their turn."""
        tokens = self._chance.choice(len(self._shares), (rows, each), p=self._shares)
        places = self._places[self._offsets[tokens] + self._chance.integers(self.counts[tokens])]
        starts = np.clip(places - _SNIPPET // 2, 0, len(self.ids) - _SNIPPET)
        ids = self.ids[starts[..., None] + np.arange(_SNIPPET)].reshape(rows, -1)
        return [self._start + row for row in ids.tolist()]

    def spelled(self, rows: list[list[int]]) -> tuple[list[list[int]], list[list[int]]]:
        """The rows in old tokens only, and where in them each of their tokens ends."""
        parts = [[self._spellings[i - self.first] if i >= self.first else (i,) for i in row] for row in rows]
        ends = [[end - 1 for end in accumulate(map(len, row))] for row in parts]
        return [list(chain.from_iterable(row)) for row in parts], ends

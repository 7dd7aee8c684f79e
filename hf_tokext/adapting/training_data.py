"""A corpus as the fit uses it: a stream of ids to learn from, and passages that it never sees."""

import time
from collections.abc import Iterator
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from ..corpus import Corpus
from ..corpus.sampling import Sampler
from ..errors import TokextError
from ..formats.encoder import Encoder
from ..progress import Progress
from ..vocabulary import Vocabulary
from .matching import Matching, control_ids, meanings

_PASSAGE = 1200
#: More than a fit can use, and the trigram counts of so much take about 1 GB.
_MAX_CHARACTERS = 20_000_000
#: So much is used however short the time.
_MIN_CHARACTERS = 500_000
_HELD_OUT_CHARACTERS = 300
_MAX_HELD_OUT = 400
_MIN_PASSAGES = 10
_SNIPPET = 5
#: Of so many places where a token occurs, its snippet is cut from that with the most new tokens.
_CANDIDATES = 3


def sample_passages(corpus: Corpus, deadline: float, progress: Progress) -> tuple[list[str], bool]:
    """An even sample in random order, and whether there was time to read the corpus to its end."""
    sampler = Sampler(_MAX_CHARACTERS)
    whole, size = True, 0
    for text in corpus.read(progress):
        if size > _MIN_CHARACTERS and time.monotonic() > deadline:
            whole = False
            break
        size += len(text)
        sampler.add(text[start : start + _PASSAGE] for start in range(0, len(text), _PASSAGE))
    # A repeated passage could be both learned from and held out.
    passages = list(dict.fromkeys(text for text in sampler.shuffled() if text.strip()))
    if len(passages) < _MIN_PASSAGES:
        raise TokextError(
            f"--corpus has {len(passages)} different passages, too few to both learn from and test on. "
            f"Pass at least {_MIN_PASSAGES} documents, or {_MIN_PASSAGES * _PASSAGE:,} characters."
        )
    return passages, whole


class HeldOut(NamedTuple):
    """One text, in the ids of each tokenizer."""

    bytes: int
    old: list[int]
    new: list[int]


class TrainingData:
    """Its ids are those of `FrozenModel`: a kept token has its old id, and the new ones follow the old."""

    def __init__(
        self, passages: list[str], old: Vocabulary, new: Vocabulary, matching: Matching, deadline: float
    ) -> None:
        """It stops encoding the passages at the deadline."""
        held, encoder = min(len(passages) // 10, _MAX_HELD_OUT), Encoder(new)
        texts = [text[:_HELD_OUT_CHARACTERS] for text in passages[:held]]
        encoded = zip(texts, Encoder(old).encode(texts), encoder.encode(texts), strict=True)
        self.held_out = [HeldOut(len(text.encode()), a, b) for text, a, b in encoded if a and b]
        self.first, self.size = matching.old_size, matching.old_size + len(matching.spellings)
        #: Our id for each id of the new tokenizer.
        self.columns = np.array([source or 0 for source in matching.sources])
        self.columns[list(matching.spellings)] = range(self.first, self.size)
        self.spellings = list(matching.spellings.values())
        self.start = _opening(old)
        self.old_encoder, self.new_encoder = Encoder(old), encoder
        new_meanings, new_controls = meanings(new), control_ids(new)
        self._meanings = meanings(old) + [new_meanings[index] for index in matching.spellings]
        added = enumerate(matching.spellings, self.first)
        self.controls = control_ids(old) | {ours for ours, index in added if index in new_controls}
        self.ids = self.columns[np.fromiter(_encoded(passages[held:], encoder, deadline), dtype=np.int64)]
        places = np.flatnonzero(self.ids >= self.first)
        #: How often each new token occurs.
        self.counts = np.bincount(self.ids[places] - self.first, minlength=self.size - self.first)
        if not len(places) or len(self.ids) < 2 * _SNIPPET:
            raise TokextError(
                "--corpus uses none of the new tokens. Pass text like that which they came from."
            )
        self._places = places[np.argsort(self.ids[places], kind="stable")]
        self._offsets = np.cumsum(self.counts) - self.counts
        # Flatter than the text, so that rare tokens get their turn.
        self._shares = self.counts**0.7 / (self.counts**0.7).sum()
        self._chance = np.random.default_rng(0)

    def windows(self, tokens: int, length: int) -> list[list[int]]:
        """The first `tokens` of the text, as rows."""
        return [
            self.start + self.ids[at : min(at + length, tokens)].tolist() for at in range(0, tokens, length)
        ]

    def snippets(self, rows: int, each: int) -> list[list[int]]:
        """Rows of `each` short snippets around new tokens."""
        tokens = self._chance.choice(len(self._shares), (rows * each, 1), p=self._shares)
        choices = self._chance.integers(self.counts[tokens], size=(len(tokens), _CANDIDATES))
        places = self._places[self._offsets[tokens] + choices]
        starts = np.clip(places - _SNIPPET // 2, 0, len(self.ids) - _SNIPPET)
        ids = self.ids[starts[..., None] + np.arange(_SNIPPET)]
        densest = ids[np.arange(len(ids)), (ids >= self.first).sum(-1).argmax(1)]
        return [self.start + row for row in densest.reshape(rows, -1).tolist()]

    def parts_at(self, place: int) -> np.ndarray:
        """For each new token, the old token at that place in its spelling, or else the last, or else id 0."""
        return np.array([parts[min(place, len(parts) - 1)] if parts else 0 for parts in self.spellings])

    def uses(self, old_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How often the text has each of these old tokens alone, and inside a new token."""
        weights = np.repeat(self.counts, list(map(len, self.spellings)))
        inside = np.bincount(np.fromiter(chain.from_iterable(self.spellings), np.int64), weights, self.first)
        return np.bincount(self.ids, minlength=self.size)[old_ids], inside[old_ids]

    def kept(self, old_ids: np.ndarray) -> np.ndarray:
        """Which of these old tokens the new vocabulary has."""
        return np.isin(old_ids, self.columns)

    def text(self, ids: list[int]) -> bytes:
        return b"".join(self._meanings[index] for index in ids)

    def spelled(self, rows: list[list[int]]) -> tuple[list[list[int]], list[list[int]]]:
        """The rows in old tokens only, and where in them each of their tokens ends."""
        parts = [[self.spellings[i - self.first] if i >= self.first else (i,) for i in row] for row in rows]
        ends = [[end - 1 for end in accumulate(map(len, row))] for row in parts]
        return [list(chain.from_iterable(row)) for row in parts], ends


def _encoded(passages: list[str], encoder: Encoder, deadline: float) -> Iterator[int]:
    size = 0
    for start in range(0, len(passages), 500):
        if size > _MIN_CHARACTERS and time.monotonic() > deadline:
            return
        batch = passages[start : start + 500]
        size += sum(map(len, batch))
        yield from chain.from_iterable(encoder.encode(batch))


def _opening(vocabulary: Vocabulary) -> list[int]:
    """The control tokens that the model expects before running text."""
    conventions = vocabulary.conventions
    controls = [text for text in conventions.single if text not in ("$A", conventions.roles.get("eos_token"))]
    named = [conventions.roles[role] for role in ("bos_token", "eos_token") if role in conventions.roles]
    return [vocabulary.ids[text] for text in controls or named[:1]] or [0]

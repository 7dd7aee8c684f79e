"""A corpus as the fit uses it: a stream of ids to learn from, and passages that it never sees."""

import time
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, chain, takewhile
from typing import NamedTuple

import numpy as np
import psutil

from ...alignment import control_ids, meanings
from ...corpus import Corpus
from ...corpus.sampling import Sampler
from ...errors import TokextError
from ...formats.encoder import Encoder
from ...progress import Progress
from ...vocabulary import Vocabulary
from ..matching import Matching

#: A document is cut into passages of so many characters, and a held-out passage is scored on its start.
_PASSAGE, _HELD_OUT_CHARACTERS = 1200, 300
_MIN_PASSAGES, _MAX_HELD_OUT = 10, 400
#: So much is used however short the time.
_MIN_CHARACTERS = 500_000
#: Counting trigrams takes about 50 bytes for each character, and may fill a quarter of the free memory.
_MEMORY_PER_CHARACTER = 200
#: The tokens in a snippet, the snippets in a row, and the places from which the densest snippet is chosen.
_SNIPPET, _SNIPPETS, _CANDIDATES = 5, 6, 3


class FitText(NamedTuple):
    """A row of ids whose first `given` are a prompt, which is read but not predicted."""

    ids: list[int]
    given: int

    @property
    def predicted(self) -> int:
        return len(self.ids) - self.given


class TextPair(NamedTuple):
    """One text in the tokens of each vocabulary, and the number of bytes after its prompt."""

    old: FitText
    new: FitText
    bytes: int

    @property
    def scorable(self) -> bool:
        """Whether both spellings have a token to predict."""
        return self.old.predicted > 0 and self.new.predicted > 0


class TokenIds:
    """One numbering for both vocabularies: a kept token has its old id, and the new ones follow the old."""

    def __init__(self, old: Vocabulary, new: Vocabulary, matching: Matching) -> None:
        self.first, self.size = matching.old_size, matching.old_size + len(matching.spellings)
        self._from_new = np.array([source or 0 for source in matching.sources])
        self._from_new[list(matching.spellings)] = range(self.first, self.size)
        #: For each id, whether the old vocabulary has it, and whether the new one does.
        self.in_old = np.arange(self.size) < self.first
        self.in_new = np.isin(np.arange(self.size), self._from_new)
        new_meanings = meanings(new)
        self._meanings = meanings(old) + [new_meanings[index] for index in matching.spellings]
        self.lengths = np.array([len(each) for each in self._meanings])
        self.is_ascii = np.array([each.isascii() for each in self._meanings])
        self.controls = control_ids(old) | set(self._from_new[list(control_ids(new))].tolist())
        numbered = enumerate(matching.spellings.values(), self.first)
        #: The old ids that spell each new token. A new control token is left out, and so out of the fit.
        self.spellings = {index: parts or (0,) for index, parts in numbered if index not in self.controls}
        parts = sorted(set(chain.from_iterable(self.spellings.values())))
        #: The ids whose rows may change: `old_count` old tokens that spell new ones, and then the new ones.
        self.fitted, self.old_count = np.array([*parts, *self.spellings], dtype=np.int64), len(parts)
        #: For each id, its place in `fitted`. All other ids share the place after the last.
        self.places = np.full(self.size, len(self.fitted))
        self.places[self.fitted] = range(len(self.fitted))
        #: The control tokens that the model expects before running text.
        self.opening, self.conventions = _opening(old), old.conventions
        kept_controls = control_ids(old) & matching.new_ids.keys()
        self._renamed = {old.entries[i].text: new.entries[matching.new_ids[i]].text for i in kept_controls}
        self._encoder = cache(lambda is_new, controls: Encoder(new if is_new else old, controls=controls))

    def encode(self, texts: list[str], *, new: bool, controls: bool = False) -> list[list[int]]:
        rows = self._encoder(new, controls).encode(texts)
        return [self._from_new[ids].tolist() for ids in rows] if new else rows

    def prompt(self, text: str, *, new: bool) -> list[int]:
        """Encodes a chat that the old template rendered. The empty text gives the opening of running text."""
        for before, after in self._renamed.items() if new else ():
            text = text.replace(before, after)
        ids = self.encode([text], new=new, controls=True)[0] if text else []
        return ids if ids[: len(self.opening)] == self.opening else self.opening + ids

    def pair(self, text: str, prompt: str = "") -> TextPair:
        def encoded(new: bool) -> FitText:
            whole = self.prompt(prompt + text, new=new) if prompt else None
            ids = whole or self.opening + self.encode([text], new=new)[0]
            return FitText(ids, min(len(self.prompt(prompt, new=new)), len(ids)))

        return TextPair(encoded(False), encoded(True), len(text.encode()))

    def decode(self, ids: list[int]) -> bytes:
        return b"".join(self._meanings[index] for index in ids)

    def until_control(self, ids: list[int]) -> list[int]:
        return list(takewhile(lambda index: index not in self.controls, ids))

    def spelled(self, rows: list[list[int]]) -> tuple[list[list[int]], list[list[int]]]:
        """Returns the rows in old tokens, and where in them each of their tokens ends."""
        parts = [[self.spellings.get(index, (index,)) for index in row] for row in rows]
        ends = [[end - 1 for end in accumulate(map(len, row))] for row in parts]
        return [list(chain.from_iterable(row)) for row in parts], ends

    def parts_at(self, position: int) -> np.ndarray:
        """Returns the place of the old token at that position of each spelling, or else of its last."""
        return self.places[[parts[min(position, len(parts) - 1)] for parts in self.spellings.values()]]


def sample_passages(corpus: Corpus, deadline: float, progress: Progress) -> tuple[list[str], bool]:
    """Returns an even sample in random order, and whether there was time to read the corpus to its end."""
    sampler = Sampler(psutil.virtual_memory().available / _MEMORY_PER_CHARACTER)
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


class TrainingData:
    def __init__(self, passages: list[str], tokens: TokenIds, deadline: float) -> None:
        """Holds out a tenth of the passages, and encodes the others until the deadline."""
        held = min(len(passages) // 10, _MAX_HELD_OUT)
        pairs = (tokens.pair(text[:_HELD_OUT_CHARACTERS]) for text in passages[:held])
        self.held_out = [pair for pair in pairs if pair.scorable]
        self.tokens, self.passages = tokens, passages[held:]
        self.ids = np.fromiter(self._encoded(deadline), dtype=np.int64)
        #: How often each id occurs.
        self.counts = np.bincount(self.ids, minlength=tokens.size)
        self._is_new = np.isin(np.arange(tokens.size), list(tokens.spellings))
        places = np.flatnonzero(self._is_new[self.ids])
        if not len(places) or len(self.ids) < 2 * _SNIPPET:
            raise TokextError("--corpus uses none of the new tokens. Pass the text that they came from.")
        self._places = places[np.argsort(self.ids[places], kind="stable")]
        self._uses = self.counts * self._is_new
        self._offsets = np.cumsum(self._uses) - self._uses
        # Flatter than the text, so that rare tokens get their turn.
        self._shares = self._uses**0.7 / (self._uses**0.7).sum()
        self.chance = np.random.default_rng(0)

    def _encoded(self, deadline: float) -> Iterator[int]:
        size = 0
        for start in range(0, len(self.passages), 500):
            if size > _MIN_CHARACTERS and time.monotonic() > deadline:
                return
            batch = self.passages[start : start + 500]
            size += sum(map(len, batch))
            yield from chain.from_iterable(self.tokens.encode(batch, new=True))

    def windows(self, length: int) -> Iterator[FitText]:
        """Yields the text in rows of `length` tokens, and starts again at its end."""
        opening = self.tokens.opening
        while True:
            for start in range(0, len(self.ids), length):
                yield FitText(opening + self.ids[start : start + length].tolist(), len(opening))

    def every_token(self) -> list[list[int]]:
        """Returns rows that have each new token of the text, after a token that comes before it there."""
        used = self.chance.permutation(np.flatnonzero(self._uses))
        places = self._places[self._offsets[used] + self.chance.integers(self._uses[used])]
        ids, length = self.ids[places[:, None] + [-1, 0]].ravel().tolist(), _SNIPPET * _SNIPPETS
        return [self.tokens.opening + ids[start : start + length] for start in range(0, len(ids), length)]

    def snippets(self, rows: int) -> list[FitText]:
        """Returns rows of short snippets around new tokens."""
        tokens = self.chance.choice(len(self._shares), (rows * _SNIPPETS, 1), p=self._shares)
        choices = self.chance.integers(self._uses[tokens], size=(len(tokens), _CANDIDATES))
        places = self._places[self._offsets[tokens] + choices]
        starts = np.clip(places - _SNIPPET // 2, 0, len(self.ids) - _SNIPPET)
        ids = self.ids[starts[..., None] + np.arange(_SNIPPET)]
        densest = ids[np.arange(len(ids)), self._is_new[ids].sum(-1).argmax(1)]
        opening = self.tokens.opening
        return [FitText(opening + row, len(opening)) for row in densest.reshape(rows, -1).tolist()]


def _opening(vocabulary: Vocabulary) -> list[int]:
    conventions = vocabulary.conventions
    controls = [text for text in conventions.single if text not in ("$A", conventions.roles.get("eos_token"))]
    named = [conventions.roles[role] for role in ("bos_token", "eos_token") if role in conventions.roles]
    return [vocabulary.ids[text] for text in controls or named[:1]] or [0]

"""What a growing vocabulary remembers: its additions, how they are used, and a sample of the text."""

import heapq
import math
import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..formats.encoder import Encoder, flat
from ..formats.fingerprint import fingerprint
from ..learning.boundaries import Boundaries
from ..learning.counting import blocks
from ..vocabulary import Piece, PieceType, Vocabulary, is_text, to_bytes

#: The most characters of text that are remembered. An update learns from them in a few seconds.
CAPACITY = 2_000_000
#: The memory overhead of storing one passage, counted in characters.
_OVERHEAD = 16


@dataclass(frozen=True)
class Usage:
    """How many `characters` were encoded into how many `tokens`, and how many of those were `unknown`.

    `fallback` counts byte tokens, and byte-level pieces that hold only part of a character.
    """

    characters: int = 0
    tokens: int = 0
    unknown: int = 0
    fallback: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def tokens_per_character(self) -> float:
        return self.tokens / (self.characters or 1)

    @property
    def unknown_rate(self) -> float:
        return self.unknown / (self.tokens or 1)

    @property
    def fallback_rate(self) -> float:
        return self.fallback / (self.tokens or 1)


class Meter:
    """Encodes text with one vocabulary, and measures its `Usage`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.encode = Encoder(vocabulary).encode
        kinds = np.array([piece.type for piece in vocabulary.entries])
        self._unknown, self._fallback = kinds == PieceType.UNKNOWN, kinds == PieceType.BYTE
        if vocabulary.byte_level:
            added = {token.id for token in vocabulary.added}
            for index, (text, _, kind) in enumerate(vocabulary.entries):
                if kind is PieceType.NORMAL and index not in added:
                    self._fallback[index] = not is_text(to_bytes(text))

    def usage(self, texts: list[str], ids: np.ndarray) -> Usage:
        return Usage(
            sum(map(len, texts)), len(ids), int(self._unknown[ids].sum()), int(self._fallback[ids].sum())
        )

    def measure(self, texts: Iterable[str]) -> Usage:
        return sum((self.usage(batch, flat(self.encode(batch))) for batch in blocks(texts)), Usage())


class Passage(NamedTuple):
    """A remembered passage at offset `start` of the stream. The lowest `priority` is dropped first."""

    priority: float
    start: int
    text: str


@dataclass
class Memory:
    """The text that updates learn from. Past CAPACITY, it is a sample that favours recent text.

    The sample depends on the order of the passages, but not on how they were batched.
    """

    heap: list[Passage] = field(default_factory=list)
    seen: int = 0

    def __post_init__(self) -> None:
        self._held = sum(len(passage.text) + _OVERHEAD for passage in self.heap)

    def add(self, text: str) -> None:
        # Gumbel noise makes the highest priorities a weighted random sample. A passage's weight falls by a
        # factor of e for every 2 * CAPACITY characters that follow it.
        noise = -math.log(random.Random(self.seen).expovariate(1) or 1)
        heapq.heappush(self.heap, Passage(self.seen / (2 * CAPACITY) + noise, self.seen, text))
        self.seen += len(text) + _OVERHEAD
        self._held += len(text) + _OVERHEAD
        while self._held > CAPACITY:
            self._held -= len(heapq.heappop(self.heap).text) + _OVERHEAD

    def texts(self, since: int = 0) -> list[str]:
        return [text for start, text in sorted(each[1:] for each in self.heap) if start >= since]


@dataclass(frozen=True)
class Update:
    """One update of a growing vocabulary: its `number`, from 1, and the `size` of the vocabulary after it.

    `characters` counts all the text that was watched until then, and `saving` is the share of tokens saved
    on the recent text. `added` gives each new piece by its id, and `evicted` the pieces that had those ids.
    """

    number: int
    characters: int
    size: int
    saving: float
    added: dict[int, str]
    evicted: dict[int, str]


@dataclass(frozen=True)
class Statistics:
    """A growing vocabulary's `size` and `max_size`, and how many pieces were `added` in how many `updates`.

    `unused` counts the additions that no text has used. `total` covers all text as it was encoded on arrival,
    and `recent` the text since the last update. `drift` is the rise in tokens per character since then.
    """

    size: int
    max_size: int
    added: int
    unused: int
    updates: int
    total: Usage
    recent: Usage
    drift: float | None


@dataclass
class State:
    """All that `grow` keeps between runs. Its file has these fields' names, so do not rename one."""

    #: The fingerprints of the original base and of the current, grown vocabulary.
    base: str
    current: str
    base_size: int
    #: For each id, how often its current piece has been used.
    uses: list[int]
    #: The added pieces in the order of their ids, and their merges where the model lists any.
    pieces: list[Piece] = field(default_factory=list)
    merges: list[tuple[str, str]] = field(default_factory=list)
    total: Usage = field(default_factory=Usage)
    #: The usage since the last update. `updated_at` is the value of `memory.seen` at that update.
    recent: Usage = field(default_factory=Usage)
    updated_at: int = 0
    #: Tokens per character on the text that the last update was fitted to.
    reference: float | None = None
    history: list[Update] = field(default_factory=list)
    memory: Memory = field(default_factory=Memory)
    #: These two options determine the split pattern, and are fixed by the first run.
    boundaries: Boundaries = "base"
    splits_ascii_as_base: bool = True

    @classmethod
    def start(cls, base: Vocabulary, boundaries: Boundaries, keep_ascii: bool) -> "State":
        identity, uses = fingerprint(base), [0] * len(base)
        return cls(
            identity, identity, len(base), uses, boundaries=boundaries, splits_ascii_as_base=keep_ascii
        )

    def grown(self, base: Vocabulary) -> Vocabulary:
        return base.with_pieces(self.pieces, self.merges) if self.pieces else base

    def record_text(self, meter: Meter, texts: list[str], rows: list[list[int]]) -> None:
        ids = flat(rows)
        for index, uses in Counter(ids.tolist()).items():
            self.uses[index] += uses
        usage = meter.usage(texts, ids)
        self.total += usage
        self.recent += usage
        for passage in chain.from_iterable(blocks(texts)):
            self.memory.add(passage)

    def record_update(self, old: Vocabulary, meter: Meter, saving: float) -> Update:
        """Records the change from `old` to the vocabulary of `meter`."""
        new = meter.vocabulary
        changed = [i for i in range(self.base_size, len(new)) if new.entries[i].text not in old.ids]
        added = {index: new.readable(index) for index in changed}
        evicted = {index: old.readable(index) for index in changed if index < len(old)}
        self.history.append(
            Update(len(self.history) + 1, self.total.characters, len(new), saving, added, evicted)
        )
        self.reference = meter.measure(self.memory.texts(self.updated_at)).tokens_per_character
        self.pieces = list(new.entries[self.base_size :])
        texts = {piece.text for piece in self.pieces}
        self.merges = [pair for pair in new.model.merges if "".join(pair) in texts]
        self.current, self.recent, self.updated_at = fingerprint(new), Usage(), self.memory.seen
        self.uses += [0] * (len(new) - len(old))
        for index in evicted:
            self.uses[index] = 0
        return self.history[-1]

    def statistics(self, max_size: int) -> Statistics:
        added, rate = self.uses[self.base_size :], self.recent.tokens_per_character
        drift = rate / self.reference - 1 if rate and self.reference else None
        updates, unused = len(self.history), added.count(0)
        return Statistics(
            len(self.uses), max_size, len(added), unused, updates, self.total, self.recent, drift
        )

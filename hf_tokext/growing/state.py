"""All that a growing vocabulary knows besides its first base, and the file that holds it."""

import heapq
import json
import math
import os
import random
from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import TokextError
from ..files.output import FileOutput
from ..files.reading import read_bytes
from ..formats.encoder import Encoder, flat
from ..learning.boundaries import Boundaries
from ..learning.counting import blocks
from ..vocabulary import Piece, PieceType, Vocabulary, is_text, to_bytes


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
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.encode = Encoder(vocabulary).encode
        kinds = np.array([piece.type for piece in vocabulary.entries])
        self._unknown, self._fallback = kinds == PieceType.UNKNOWN, kinds == PieceType.BYTE
        if vocabulary.byte_level:
            added = {token.id for token in vocabulary.added}
            for index in np.flatnonzero(kinds == PieceType.NORMAL).tolist():
                self._fallback[index] = index not in added and not is_text(
                    to_bytes(vocabulary.entries[index].text)
                )

    def usage(self, texts: list[str], ids: np.ndarray) -> Usage:
        return Usage(
            sum(map(len, texts)), len(ids), int(self._unknown[ids].sum()), int(self._fallback[ids].sum())
        )

    def measure(self, texts: Iterable[str]) -> Usage:
        return sum((self.usage(batch, flat(self.encode(batch))) for batch in blocks(texts)), Usage())


#: Format 2 adds the boundaries.
FORMATS = (1, 2)
_KIND = "hf-tokext grow"
#: The most characters that are kept. An update learns from them in a few seconds.
CAPACITY = 2_000_000
#: A passage takes the memory of about this many characters besides its own.
_OVERHEAD = 16


class Passage(NamedTuple):
    """A remembered passage at offset `start` of the stream. The lowest `priority` is dropped first."""

    priority: float
    start: int
    text: str


@dataclass
class Memory:
    """The text that updates learn from: all of it at first, and then a sample that favours the recent.

    It depends on the order of the passages, but not on how they were batched.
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

    `characters` had been watched in all, and `saving` is the share of tokens saved on the recent text.
    `added` gives each new piece by its id, and `evicted` the pieces whose ids those took over.
    """

    number: int
    characters: int
    size: int
    saving: float
    added: dict[int, str]
    evicted: dict[int, str]


@dataclass
class State:
    #: The fingerprints of the first base, and of that base with `boundaries` and `pieces`.
    base: str
    current: str
    base_size: int
    #: How often each id has been used since it got its piece.
    uses: list[int]
    #: Our additions in the order of their ids, and their merges where the model lists any.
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
    #: The first run decides these two, and with them the split pattern.
    boundaries: Boundaries = "base"
    splits_ascii_as_base: bool = True

    def grown(self, base: Vocabulary) -> Vocabulary:
        return base.with_pieces(self.pieces, self.merges) if self.pieces else base

    def take_additions(self, grown: Vocabulary) -> None:
        self.pieces = list(grown.entries[self.base_size :])
        ours = {piece.text for piece in self.pieces}
        self.merges = [pair for pair in grown.model.merges if "".join(pair) in ours]

    def without_additions(self, grown: Vocabulary) -> Vocabulary:
        """Recovers the original base from a grown vocabulary, by dropping the added pieces and merges."""
        ours = {piece.text for piece in grown.pieces[self.base_size :]}
        model = grown.model.with_merges(pair for pair in grown.model.merges if "".join(pair) not in ours)
        return replace(grown, pieces=grown.pieces[: self.base_size], model=model)


def _json_bytes(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def state_bytes(state: State) -> tuple[bytes, str]:
    """Returns the file's content, and the checksum in it."""
    body = vars(state) | {
        "total": asdict(state.total),
        "recent": asdict(state.recent),
        "history": list(map(vars, state.history)),
        "memory": {"seen": state.memory.seen, "passages": sorted(state.memory.heap)},
    }
    checksum = sha256(_json_bytes(body)).hexdigest()
    document = {"kind": _KIND, "format": FORMATS[-1], "sha256": checksum, "state": body}
    return _json_bytes(document) + b"\n", checksum


def read_state(path: Path) -> tuple[State, str] | tuple[None, None]:
    """Returns the state and its checksum, unless the file is missing or empty."""
    if not path.exists() or not path.stat().st_size:
        return None, None
    try:
        document = json.loads(read_bytes(path))
        if document["kind"] == _KIND and document["format"] not in FORMATS:
            raise TokextError(f"{path}: not format 1 or 2, which this release reads. Upgrade hf-tokext.")
        body = document["state"]
        if document["sha256"] == sha256(_json_bytes(body)).hexdigest():
            return _parse(body), document["sha256"]
    except (LookupError, TypeError, ValueError, RecursionError):
        pass
    raise TokextError(
        f"{path}: damaged, or not a state of grow. Restore a copy, or name a new file to start afresh."
    )


def _parse(body: dict[str, Any]) -> State:
    def by_id(pieces: dict[str, str]) -> dict[int, str]:
        return {int(index): text for index, text in pieces.items()}

    parsed: dict[str, Any] = {
        "pieces": [Piece(text, score) for text, score, _ in body["pieces"]],
        "merges": list(map(tuple, body["merges"])),
        "total": Usage(**body["total"]),
        "recent": Usage(**body["recent"]),
        "history": [
            Update(**each | {name: by_id(each[name]) for name in ("added", "evicted")})
            for each in body["history"]
        ],
        "memory": Memory([Passage(*each) for each in body["memory"]["passages"]], body["memory"]["seen"]),
    }
    return State(**body | parsed)


def state_output(state: str | os.PathLike[str], *inputs: object) -> FileOutput:
    # A file of any other kind is refused when it is read, with a more useful message.
    return FileOutput(state, "grow", lambda head: True, inputs=inputs, private=True)

"""The immutable value that every reader returns, every algorithm transforms and the writer takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

from .runtime.tokenizer.engines import LAST_BYTE_LETTER, to_bytes
from .runtime.tokenizer.engines import SPACE as SPACE
from .runtime.tokenizer.settings import AddedToken as AddedToken


class PieceType(IntEnum):
    """Numbered as in SentencePiece's model file."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class Piece(NamedTuple):
    """Byte-level vocabularies spell `text` in GPT-2's printable alphabet. Only some models have scores."""

    text: str
    score: float = 0.0
    type: PieceType = PieceType.NORMAL


@dataclass(frozen=True)
class SentencePieceModel:
    """A SentencePiece model apart from its pieces. `header` is written back; the rest describes it."""

    algorithm: str
    header: bytes = field(repr=False)
    charsmap: bytes = field(repr=False)
    dummy_prefix: bool
    collapses_spaces: bool
    byte_fallback: bool
    splits_digits: bool


@dataclass(frozen=True)
class RanksModel:
    """tiktoken's byte-level BPE: a piece's id is its rank, and `pattern` cuts the text into words first."""

    pattern: str
    algorithm: str = "bpe"


@dataclass(frozen=True)
class PipelineModel:
    """A tokenizer.json apart from its vocabulary, merges and added tokens."""

    algorithm: str
    pipeline: Mapping[str, Any] = field(repr=False)
    merges: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    byte_level: bool = False


@dataclass(frozen=True)
class WordModel:
    """Whole words, which the stored `segmenter` finds. It can be shown and measured, but not edited."""

    segmenter: bytes = field(repr=False)
    algorithm: str = "word"


@dataclass(frozen=True)
class Conventions:
    """How a language model expects its tokenizer to behave. Tokens are named by text, never by id."""

    family: str | None = None
    #: Such as {"eos_token": "</s>"}.
    roles: Mapping[str, str] = field(default_factory=dict)
    #: What surrounds the texts $A and $B. A PipelineModel has its own post-processor instead.
    single: tuple[str, ...] = ("$A",)
    pair: tuple[str, ...] = ("$A", "$B")
    #: Entries of tokenizer_config.json that pass through, such as chat_template and padding_side.
    config: Mapping[str, Any] = field(default_factory=dict)
    #: What only our classes can do: the fields of runtime.glm_settings.Settings that a family sets.
    behaviour: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Vocabulary:
    """`pieces[i]` has id i. An added token has the id of the piece that spells it, or follows the pieces."""

    pieces: tuple[Piece, ...] = field(repr=False)
    model: SentencePieceModel | RanksModel | PipelineModel | WordModel
    added: tuple[AddedToken, ...] = ()
    conventions: Conventions = Conventions()

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def entries(self) -> tuple[Piece, ...]:
        """One piece for each id, with the added tokens that follow the model as control pieces."""
        after = sorted(token for token in self.added if token.id >= len(self.pieces))
        return self.pieces + tuple(Piece(token.text, 0.0, PieceType.CONTROL) for token in after)

    @cached_property
    def ids(self) -> Mapping[str, int]:
        return {piece.text: index for index, piece in enumerate(self.entries)}

    @property
    def byte_level(self) -> bool:
        model = self.model
        return isinstance(model, RanksModel) or (isinstance(model, PipelineModel) and model.byte_level)

    def readable(self, index: int) -> str:
        """As a person reads it: a byte-level piece becomes text, with \\xNN for part of a character."""
        text, _, kind = self.entries[index]
        if not self.byte_level or kind is not PieceType.NORMAL or max(text, default="") > LAST_BYTE_LETTER:
            return text
        return to_bytes(text).decode(errors="backslashreplace").replace(" ", SPACE)

    def with_pieces(self, pieces: Iterable[Piece], merges: Iterable[tuple[str, str]] = ()) -> "Vocabulary":
        """Append from id `len(self)`. Only a PipelineModel lists merges; the others rank by score or id."""
        model = self.model
        if isinstance(model, PipelineModel):
            model = replace(model, merges=(*model.merges, *merges))
        # Added tokens move into the model, because tokenizers silently renumbers one that sits in a gap.
        return replace(self, pieces=(*self.entries, *pieces), model=model)

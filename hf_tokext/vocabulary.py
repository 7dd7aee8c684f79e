"""The immutable value that every reader returns, every algorithm transforms and the writer takes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from .errors import TokextError
from .runtime.tokenizer.engines import LAST_BYTE_LETTER, to_bytes
from .runtime.tokenizer.engines import SPACE as SPACE
from .runtime.tokenizer.settings import MODEL_FILE
from .runtime.tokenizer.settings import AddedToken as AddedToken

Pair = tuple[str, str]
#: A piece that scores below this merges after every piece that we add. LLaMA's runs of spaces score -1e9.
PARKED = -1e8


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


BYTE_PIECES = tuple(Piece(f"<0x{byte:02X}>", 0.0, PieceType.BYTE) for byte in range(256))


class Model(ABC):
    """What a vocabulary holds besides its pieces. Each kind is a frozen dataclass in a module of formats/.

    Other code asks the model and does not test its kind. A new kind is also listed in formats/readers.py.
    """

    #: The kind's name in a folder's settings and in family data.
    engine: ClassVar[str]
    #: The file of a folder that decides the ids.
    file_name: ClassVar[str] = MODEL_FILE
    #: Which of our tokenizer classes can load it. The first gives the exact ids.
    classes: ClassVar[tuple[str, ...]] = ("exact", "fast")
    #: Whether a BPE piece's score is written to the file, where it ranks the merge.
    ranks_by_score: ClassVar[bool] = False

    algorithm: str
    byte_level: bool = False
    byte_fallback: bool = False
    dummy_prefix: bool = False
    collapses_spaces: bool = False
    #: None where the file does not say.
    splits_digits: bool | None = None
    #: The regular expression that splits text into words, where the model holds it as a setting.
    pattern: str | None = None
    #: The merges in rank order, where the file lists them.
    merges: tuple[Pair, ...] = ()
    #: The normalizer, pre_tokenizer, post_processor, decoder and model options of a source tokenizer.json.
    pipeline: Mapping[str, Any] = {}

    @abstractmethod
    def serialise(self, vocabulary: "Vocabulary") -> bytes:
        """The content of the model file."""

    @abstractmethod
    def canonical_form(self, vocabulary: "Vocabulary") -> dict[str, Any]:
        """The kind's part of the fingerprint. Users store the hashes, so this may never change."""

    @abstractmethod
    def why_inexact(self, vocabulary: "Vocabulary") -> str | None:
        """Why tokenizer.json cannot give the same ids on every supported version, or None if it can."""

    @abstractmethod
    def open_engine(self, vocabulary: "Vocabulary", one_thread: bool) -> Any:
        """The engine of runtime/ that gives the exact ids, or None where tokenizers itself does."""

    def json_parts(self, vocabulary: "Vocabulary") -> dict[str, Any]:
        """The parts of tokenizer.json, by their keys. Any "added_tokens" join the vocabulary's own."""
        raise NotImplementedError(f"{type(self).__name__} has no tokenizer.json")

    def json_size(self, vocabulary: "Vocabulary") -> int:
        """How many pieces the model of tokenizer.json holds."""
        return len(vocabulary.pieces)

    def needed_flags(self) -> list[str]:
        """The flags of tokenizer.json's model that decide ids, and that tokenizers 0.13 ignores."""
        return []

    def unreachable(self, vocabulary: "Vocabulary", texts: dict[int, str]) -> list[int]:
        """The ids of those BPE pieces in `texts` that their own text does not produce."""
        raise NotImplementedError(f"{type(self).__name__} has no BPE")

    def merge_scores(self, vocabulary: "Vocabulary") -> tuple[dict[str, float], float]:
        """The score of each ordinary BPE piece, highest merged first, and the score for the next new one."""
        raise NotImplementedError(f"{type(self).__name__} has no BPE")

    def declared_token(self, token: AddedToken, piece: Piece | None) -> AddedToken | None:
        """How a token that a config declares is matched, or None if the engine matches `piece` itself."""
        if piece and piece.type is PieceType.USER_DEFINED and not token.special:
            return None
        return token._replace(normalized=not token.special)

    def with_byte_fallback(self, vocabulary: "Vocabulary") -> "Vocabulary":
        """The vocabulary with a piece for each byte, unless it can spell every text already."""
        return vocabulary

    def with_pattern(self, pattern: str) -> "Model":
        raise TokextError(f"a {self.engine} model takes no split pattern. Restore the original config.")

    def with_split_patterns(self, change: Callable[[str], str | None]) -> "Model":
        """A copy with each split pattern replaced by `change(pattern)`.

        A result of None removes that step from a pre-tokenizer. A model that needs its one pattern, as
        tiktoken's does, keeps it.
        """
        return self.with_pattern(change(self.pattern) or self.pattern) if self.pattern else self

    def without_dummy_prefix(self) -> "Model":
        """A copy that does not put SentencePiece's leading space before a text."""
        return self

    def with_merges(self, merges: Iterable[Pair]) -> "Model":
        """A copy with this list of merges. A model that ranks by score or by id has none to replace."""
        return self

    def renumbered(self, new_ids: Mapping[int, int]) -> "Model":
        """A copy with every id that it holds mapped by `new_ids`, for use after pieces were removed."""
        return self


@dataclass(frozen=True)
class Conventions:
    """How a language model expects its tokenizer to behave. Tokens are named by text, never by id."""

    family: str | None = None
    #: Such as {"eos_token": "</s>"}.
    roles: Mapping[str, str] = field(default_factory=dict)
    #: What surrounds the texts $A and $B. A source tokenizer.json has its own post-processor instead.
    single: tuple[str, ...] = ("$A",)
    pair: tuple[str, ...] = ("$A", "$B")
    #: Entries of tokenizer_config.json that pass through, such as chat_template and padding_side. If the
    #: source loads without trust_remote_code, "tokenizer_class" names the stock class to try first.
    config: Mapping[str, Any] = field(default_factory=dict)
    #: What only our classes can do: the fields of the runtime's ClassSettings that a family sets.
    behaviour: Mapping[str, Any] = field(default_factory=dict)
    #: What the reader could not carry over from the source, or had to assume. The writer reports it.
    notes: tuple[str, ...] = field(default=(), compare=False)
    #: False if transformers 4.33 could not load the source either. Notes about that version are then omitted.
    read_by_4_33: bool = field(default=True, compare=False)
    #: The load options, such as add_eos_token, that the source's class obeys and the generic class does not.
    load_options: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Vocabulary:
    """`pieces[i]` has id i. An added token has the id of the piece that spells it, or follows the pieces."""

    pieces: tuple[Piece, ...] = field(repr=False)
    model: Model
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
        return self.model.byte_level

    def ordinary_scores(self) -> dict[str, float]:
        return {text: score for text, score, kind in self.pieces if kind == PieceType.NORMAL}

    def readable(self, index: int) -> str:
        """As a person reads it: a byte-level piece becomes text, with \\xNN for part of a character."""
        text, _, kind = self.entries[index]
        if not self.byte_level or kind is not PieceType.NORMAL or max(text, default="") > LAST_BYTE_LETTER:
            return text
        return to_bytes(text).decode(errors="backslashreplace").replace(" ", SPACE)

    def with_pieces(self, pieces: Iterable[Piece], merges: Iterable[Pair] = ()) -> "Vocabulary":
        """Append pieces from id `len(self)`, and their merges where the model lists merges."""
        model = self.model.with_merges((*self.model.merges, *merges))
        # Added tokens move into the model, because tokenizers silently renumbers one that sits in a gap.
        return replace(self, pieces=(*self.entries, *pieces), model=model)

"""`Vocabulary`, the immutable in-memory tokenizer that all commands read, transform and write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypedDict

from .errors import TokextError
from .runtime.tokenizer.engines import LAST_BYTE_LETTER
from .runtime.tokenizer.engines import SPACE as SPACE
from .runtime.tokenizer.engines import to_bytes as to_bytes
from .runtime.tokenizer.engines import to_text as to_text
from .runtime.tokenizer.settings import MODEL_FILE, ClassSettings
from .runtime.tokenizer.settings import AddedToken as AddedToken

Pair = tuple[str, str]
PipelinePart = Literal["normalizer", "pre_tokenizer", "post_processor", "decoder"]
#: LLaMA gives its runs of spaces a score of -1e9, so that they merge last. New pieces are ranked after the
#: ordinary pieces, but before any that score below this limit.
PARKED = -1e8
#: The key of tokenizer_config.json that lists the pieces made for a user's terms, which `prune` keeps.
TERM_PIECES = "term_pieces"


class PieceType(IntEnum):
    """The kinds of piece, numbered as in SentencePiece's model file."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class Piece(NamedTuple):
    """One token of a model. A byte-level piece spells `text` in GPT-2's printable alphabet for bytes."""

    text: str
    score: float = 0.0
    type: PieceType = PieceType.NORMAL


BYTE_PIECES = tuple(Piece(f"<0x{byte:02X}>", 0.0, PieceType.BYTE) for byte in range(256))


class Obstacle(Enum):
    """Why a tokenizer.json cannot give a model's ids on every supported version. The value explains it."""

    UNIGRAM = (
        "tokenizers sums Unigram scores more precisely than SentencePiece, and near-ties fall differently"
    )
    FOLDING = "tokenizers folds some characters and spaces differently from SentencePiece"
    TIES = "pieces with equal scores compete, and a merge list breaks such ties differently"
    CHARACTERS = "some pieces hold a character that is no piece itself, which tokenizers cannot merge"
    UNUSED = "SentencePiece merges through unused pieces and splits them again, which tokenizers cannot"
    LONE_SYMBOL = "a text that is just one user-defined symbol loses its leading space in tokenizers"
    INNER_WORDS = "tokenizers 0.13 ignores an added word or symbol that other pieces follow"
    PREFIX = "tokenizers 0.13 puts a space after every control token"
    WHOLE_WORDS = "tokenizers 0.13 cannot take whole words as tiktoken does"


class Model(ABC):
    """The tokenization algorithm and its settings: everything in a model file but the pieces.

    Each kind is a frozen dataclass in a module of formats/, and is listed in formats/readers.py. Other code
    calls these methods instead of testing which kind it has.
    """

    #: The name by which tokenizer_config.json and the family files refer to this kind of model.
    engine: ClassVar[str]
    #: The name of the file that determines a folder's ids.
    file_name: ClassVar[str] = MODEL_FILE
    #: Which of our tokenizer classes can load this kind of model. The first one gives the exact ids.
    classes: ClassVar[tuple[str, ...]] = ("exact", "fast")
    #: Whether the model file stores a score for each BPE piece, and merges by it, as SentencePiece does.
    ranks_by_score: ClassVar[bool] = False

    algorithm: str
    byte_level: bool = False
    byte_fallback: bool = False
    dummy_prefix: bool = False
    collapses_spaces: bool = False
    #: SentencePiece's split_digits setting, which other model files do not record.
    splits_digits: bool = False
    #: tiktoken's split pattern. It is empty until a family supplies it, and None for other kinds of model.
    pattern: str | None = None
    #: The merges in rank order, where the file lists them.
    merges: tuple[Pair, ...] = ()
    #: The normalizer, pre_tokenizer, post_processor, decoder and model options of a source tokenizer.json.
    pipeline: Mapping[str, Any] = {}

    @property
    def is_bpe(self) -> bool:
        return self.algorithm == "bpe"

    @property
    def is_unigram(self) -> bool:
        return self.algorithm == "unigram"

    @property
    def is_wordpiece(self) -> bool:
        return self.algorithm == "wordpiece"

    @property
    def is_json(self) -> bool:
        """Whether a tokenizer.json is the model itself, and is not merely derived from another file."""
        return bool(self.pipeline)

    @property
    def continuing_prefix(self) -> str:
        """What marks a piece that continues a word, such as WordPiece's "##". Most models have none."""
        default = "##" if self.is_wordpiece else ""
        return self.pipeline.get("model", {}).get("continuing_subword_prefix", default) or ""

    def steps(self, *parts: PipelinePart) -> list[dict[str, Any]]:
        """Lists the steps of these parts of a source tokenizer.json. Other kinds of model have none."""
        return [step for part in parts for step in steps(self.pipeline.get(part))]

    @abstractmethod
    def serialise(self, vocabulary: "Vocabulary") -> bytes:
        """Returns the content of the model file."""

    @abstractmethod
    def canonical_form(self, vocabulary: "Vocabulary") -> dict[str, Any]:
        """Returns the values that the fingerprint hashes. Users store hashes, so these may never change."""

    @abstractmethod
    def why_inexact(self, vocabulary: "Vocabulary") -> Obstacle | None:
        """Says why tokenizer.json cannot give the same ids on every supported version, if it cannot."""

    @abstractmethod
    def open_engine(self, vocabulary: "Vocabulary") -> Any:
        """Returns the encoder from runtime/ that gives the exact ids, or None if tokenizers gives them."""

    def json_parts(self, vocabulary: "Vocabulary") -> dict[str, Any]:
        """Returns the parts of tokenizer.json by key. Any "added_tokens" join the vocabulary's own."""
        raise NotImplementedError(f"{type(self).__name__} has no tokenizer.json")

    def json_size(self, vocabulary: "Vocabulary") -> int:
        """Returns how many pieces the model of tokenizer.json holds."""
        return len(vocabulary.pieces)

    def needed_flags(self) -> list[str]:
        """Returns the flags of tokenizer.json's model that decide ids, and that tokenizers 0.13 ignores."""
        return []

    def unreachable(self, vocabulary: "Vocabulary", texts: dict[int, str]) -> list[int]:
        """Returns the ids of those BPE pieces in `texts` that their own text does not produce."""
        raise NotImplementedError(f"{type(self).__name__} has no BPE")

    def merge_scores(self, vocabulary: "Vocabulary") -> tuple[dict[str, float], float]:
        """Returns each ordinary BPE piece's merge priority, highest first, and the next free priority."""
        raise NotImplementedError(f"{type(self).__name__} has no BPE")

    def declared_token(self, token: AddedToken, piece: Piece | None) -> AddedToken | None:
        """Returns a config's added token with its matching flags, or None if the model itself matches it.

        `piece` is the model's piece at the token's id, if it has one.
        """
        if piece and piece.type is PieceType.USER_DEFINED and not token.special:
            return None
        return token._replace(normalized=not token.special)

    def with_byte_fallback(self, vocabulary: "Vocabulary") -> "Vocabulary":
        """Returns the vocabulary with a piece for each byte, unless it can spell every text already."""
        return vocabulary

    def with_pattern(self, pattern: str) -> "Model":
        raise TokextError(f"a {self.engine} model takes no split pattern. Restore the original config.")

    def with_split_patterns(self, change: Callable[[str], str | None]) -> "Model":
        """Returns a copy with each split pattern replaced by `change(pattern)`.

        A result of None removes that step from a pre-tokenizer. A model that needs its one pattern, as
        tiktoken's does, keeps it.
        """
        return self.with_pattern(change(self.pattern) or self.pattern) if self.pattern else self

    def without_dummy_prefix(self) -> "Model":
        """Returns a copy that does not put SentencePiece's leading space before a text."""
        return self

    def with_merges(self, merges: Iterable[Pair]) -> "Model":
        """Returns a copy with these merges. A model that ranks by score or by id has none to replace."""
        return self

    def renumbered(self, new_ids: Mapping[int, int]) -> "Model":
        """Returns a copy with each id that it holds mapped by `new_ids`, after pieces were removed."""
        return self


class Behaviour(TypedDict, total=False):
    """Settings that only our own tokenizer classes obey. ClassSettings in runtime/ explains each."""

    requires: list[str]
    max_blank: int
    image_tokens: int
    keeps_masks: bool
    positions: Literal["flat", "2d"]
    hidden: list[str]
    aliases: dict[str, str]
    prefix_scheme: str
    nfc: bool
    members: dict[str, str]


@dataclass(frozen=True)
class Origin:
    """A source that loads without trust_remote_code, kept so that a new folder can be compared with it."""

    #: The vocabulary as it was read. Any difference from it counts as a change that the user requested.
    vocabulary: "Vocabulary"
    #: The source's folder, or None if transformers would load another vocabulary from it than we read.
    folder: Path | None
    #: The sizes and times of the source's files, to detect whether they were overwritten after reading.
    stamp: Any
    #: The source's tokenizer_config.json, and the model_type from its config.json.
    config: Mapping[str, Any]
    model_type: object
    #: The added tokens as the source's files declare them, before bos, eos and the like were marked as
    #: special.
    declared: tuple[AddedToken, ...]
    #: Whether transformers 5 finds a tokenizer.json in the source.
    has_json: bool
    #: The keys of the source's config that only its own tokenizer class obeys.
    class_keys: tuple[str, ...]


@dataclass(frozen=True)
class Conventions:
    """How a language model expects its tokenizer to behave. Tokens are named by text, never by id."""

    family: str | None = None
    #: The special token of each role, such as {"eos_token": "</s>"}.
    roles: Mapping[str, str] = field(default_factory=dict)
    #: The templates of one text and of a pair, such as ("<s>", "$A"). A model that is a tokenizer.json
    #: ignores them, and uses its own post-processor.
    single: tuple[str, ...] = ("$A",)
    pair: tuple[str, ...] = ("$A", "$B")
    #: Entries of tokenizer_config.json that pass through, such as chat_template and padding_side. If the
    #: source loads without trust_remote_code, "tokenizer_class" names its class.
    config: Mapping[str, Any] = field(default_factory=dict)
    behaviour: Behaviour = field(default_factory=lambda: Behaviour())
    #: The chat template of a multimodal model's processor, where that has a file of its own for it.
    processor_template: str | None = None
    #: Notes for the user on what could not be carried over from the source, or had to be assumed.
    notes: tuple[str, ...] = field(default=(), compare=False)
    origin: Origin | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer as an immutable value.

    `pieces[i]` has id i. An added token has the id of the piece that spells it, or follows the pieces.
    """

    pieces: tuple[Piece, ...] = field(repr=False)
    model: Model
    added: tuple[AddedToken, ...] = ()
    conventions: Conventions = Conventions()

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def entries(self) -> tuple[Piece, ...]:
        """All tokens in id order: the pieces, then the added tokens beyond them as control pieces."""
        after = sorted(token for token in self.added if token.id >= len(self.pieces))
        return self.pieces + tuple(Piece(token.text, 0.0, PieceType.CONTROL) for token in after)

    @cached_property
    def ids(self) -> Mapping[str, int]:
        return {piece.text: index for index, piece in enumerate(self.entries)}

    @property
    def byte_level(self) -> bool:
        return self.model.byte_level

    @cached_property
    def obstacle(self) -> Obstacle | None:
        """Why a tokenizer.json cannot give the model's ids on all of transformers 4.33 to 5, or None."""
        return self.model.why_inexact(self)

    @property
    def inexact(self) -> Obstacle | None:
        """Why a tokenizer.json cannot give the model's ids even on transformers 4.57 and 5, or None."""
        obstacle = self.obstacle
        return None if obstacle in (Obstacle.INNER_WORDS, Obstacle.PREFIX, Obstacle.WHOLE_WORDS) else obstacle

    def model_bytes(self) -> bytes:
        """Returns the content of the file that decides the ids."""
        return self.model.serialise(self)

    def ordinary_scores(self) -> dict[str, float]:
        return {text: score for text, score, kind in self.pieces if kind == PieceType.NORMAL}

    def words(self) -> set[str]:
        """Returns the tokens, other than control tokens, that are matched before the model splits a text."""
        symbols = {piece.text for piece in self.pieces if piece.type is PieceType.USER_DEFINED}
        return symbols | {token.text for token in self.added if not token.special}

    def readable(self, index: int) -> str:
        """Returns a token for display, with ▁ for a space and \\xNN for a byte of a partial character."""
        text, _, kind = self.entries[index]
        if self.byte_level and kind is PieceType.NORMAL and max(text, default="") <= LAST_BYTE_LETTER:
            text = to_bytes(text).decode(errors="backslashreplace")
        return text.replace(" ", SPACE)

    def with_pieces(self, pieces: Iterable[Piece], merges: Iterable[Pair] = ()) -> "Vocabulary":
        """Appends pieces from id `len(self)`, and their merges where the model lists merges."""
        model = self.model.with_merges((*self.model.merges, *merges))
        # The added tokens become pieces first. tokenizers would otherwise renumber them to follow the new
        # pieces.
        return replace(self, pieces=(*self.entries, *pieces), model=model)


def runtime_settings(vocabulary: Vocabulary) -> ClassSettings:
    model, conventions = vocabulary.model, vocabulary.conventions
    return ClassSettings(
        engine=model.engine,
        family=conventions.family,
        single=list(conventions.single),
        pair=list(conventions.pair),
        pattern=model.pattern,
        dummy_prefix=model.dummy_prefix,
        collapses_spaces=model.collapses_spaces,
        needs=model.needed_flags(),
        **conventions.behaviour,
    )


def to_marked(text: str, prefix: str) -> str:
    """Marks the start of a word with a space: WordPiece's "play" becomes " play", and "##ing" "ing"."""
    return text[len(prefix) :] if text.startswith(prefix) and text != prefix else f" {text}"


def is_text(raw: bytes) -> bool:
    """Says whether the bytes are whole characters, with no part of one at either end."""
    return raw.decode(errors="ignore").encode() == raw


def steps(part: Any) -> Iterator[dict[str, Any]]:
    """Yields the steps of one part of a tokenizer.json, such as its normalizer, flattening any Sequence."""
    if part and part["type"] == "Sequence":
        for inner in next(value for value in part.values() if isinstance(value, list)):
            yield from steps(inner)
    elif part:
        yield part

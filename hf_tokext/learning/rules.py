"""What a new piece may hold, and the protected text whose ids it must leave alone."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import regex

from ..corpus import MAX_DOCUMENT_BYTES, Corpus, CorpusLike, as_corpus
from ..errors import TokextError
from ..formats.encoder import Encoder
from ..vocabulary import SPACE, PieceType, Vocabulary, to_bytes
from .boundaries import Widening
from .evidence import Evidence
from .learner import PieceClass
from .pairs import Ints
from .symbols import Symbols, open_symbols

Protected = Callable[[str], bool]
#: What `protect` can be, other than a corpus.
MODES = ("ascii", "none")


class ProtectedText(NamedTuple):
    """What `protect` names: all pure-ASCII text, some corpora, both or neither."""

    ascii: bool
    corpora: tuple[Corpus, ...] = ()

    @classmethod
    def parse(cls, protect: "CorpusLike | ProtectedText") -> "ProtectedText":
        """Reads the `protect` argument, which is a mode, a corpus, or a list of those."""
        if isinstance(protect, ProtectedText):
            return protect
        items: Any = protect if _is_several(protect) else [protect]
        modes = {item for item in items if _is_mode(item)}
        corpora = tuple(as_corpus(item) for item in items if not _is_mode(item))
        if "none" in modes and (corpora or len(modes) > 1):
            raise TokextError("--protect none contradicts the other --protect. Leave one of them out.")
        return cls("ascii" in modes, corpora)

    def setting(self) -> Any:
        """Returns `protect` as hf_tokext.json records it. Call this after the corpora are read."""
        parts = [*(["ascii"] if self.ascii else []), *(corpus.summary() for corpus in self.corpora)]
        return parts if len(parts) > 1 else next(iter(parts), "none")


def _is_mode(item: object) -> bool:
    return isinstance(item, str) and item in MODES


def _is_several(protect: object) -> bool:
    """Says whether a value lists several things to protect. Plain strings are one corpus's documents.

    "none" is also an ordinary word, so it counts as a mode only beside files.
    """
    if not isinstance(protect, list | tuple):
        return False
    if any(isinstance(item, Corpus) or (_is_mode(item) and item == "ascii") for item in protect):
        return True
    others = (item for item in protect if isinstance(item, str) and not _is_mode(item))
    return any(map(_is_mode, protect)) and all(map(os.path.exists, others))


def unchanged_by_pattern(
    old: Vocabulary, new: Vocabulary, batches: Iterable[list[str]]
) -> Iterator[list[str]]:
    """Yields `batches`, and raises at a document whose ids the new split pattern alone changes."""
    before, after = Encoder(old), Encoder(new)
    for batch in batches:
        for text, old_ids, new_ids in zip(batch, before.encode(batch), after.encode(batch), strict=True):
            if old_ids != new_ids:
                raise TokextError(
                    f"--protect: the wider split pattern alone changes the ids of {text[:40]!r}. "
                    "Take such text out of the protected corpus, or leave out --boundaries."
                )
        yield batch


def protection(base: Vocabulary, batches: Iterable[list[str]], controls: list[str]) -> Protected:
    symbols = open_symbols(base)
    # Callers may or may not cut a text at the control tokens that it spells, so both readings are kept.
    cut = re.compile("|".join(map(re.escape, controls)) or "(?!)")
    encoded = (
        symbols.encode(batch + [part for text in batch if cut.search(text) for part in cut.split(text)])
        for batch in batches
    )
    return (_first_merges if base.model.is_bpe else _substrings)(symbols, encoded)


def _first_merges(symbols: Symbols, encoded: Iterable[Ints]) -> Protected:
    """Returns a test of whether a new BPE piece could form in the protected text.

    The first new merge in a text always joins two of the base's tokens, or makes a piece of a character that
    the base lacks. Forbidding those pieces is enough, since no later merge can happen without one.
    """
    spell = symbols.spell
    forbidden: set[str] = set()
    for part in encoded:
        pairs = (part[:-1].astype(np.int64) << 32 | part[1:])[(part[:-1] >= 0) & (part[1:] >= 0)]
        forbidden.update(spell(pair >> 32) + spell(pair & 0xFFFFFFFF) for pair in np.unique(pairs).tolist())
        forbidden.update(map(spell, np.unique(part[part >= symbols.size]).tolist()))
    return forbidden.__contains__


def _substrings(symbols: Symbols, encoded: Iterable[Ints]) -> Protected:
    """Returns a test of whether a piece's text occurs anywhere in the protected text.

    A Unigram or WordPiece piece can be chosen wherever its text occurs, whatever the old token boundaries.
    """
    text = "".join("".join(symbols.spell(s) if s >= 0 else "\0" for s in part.tolist()) for part in encoded)
    codes = np.frombuffer(text.encode("utf-32-le"), "<i4")
    # Index positions by their first two characters, since a full search for each piece would be too slow.
    starts = codes[:-1].astype(np.int64) << 32 | codes[1:]
    order = np.argsort(starts)
    starts.sort()

    def occurs(piece: str) -> bool:
        low = ord(piece[0]) << 32 | (ord(piece[1]) if len(piece) > 1 else 0)
        first, last = starts.searchsorted([low, low + (1 if len(piece) > 1 else 1 << 32)])
        places = order[first:last]
        for offset, character in enumerate(piece[2:], 2):
            places = places[codes[places + offset] == ord(character)]
        return len(places) > 0

    return occurs


#: The longest piece that is learned, in characters. Longer ones come from boilerplate.
MAX_LENGTH = 32

_DIGIT = re.compile(r"\d")
_PUNCTUATION = regex.compile(r"[\p{P}!-/:-@\[-`{-~]")
# A piece crosses words if it has a space after a non-space, or punctuation beside a letter.
_CROSSES_WORDS = regex.compile(r"\S |\p{P}\p{L}|\p{L}\p{P}")
# The same with combining marks and line breaks, for wider boundaries.
_LEAVES_WORD = regex.compile(r"\S\s|[^\S ]\S|\p{P}[\p{L}\p{M}]|[\p{L}\p{M}]\p{P}")
# Chinese has no spaces, but these two particles nearly always follow the end of a word.
_JOINS_PARTICLE = regex.compile(r"\p{Han}[的了]|[的了]\p{Han}")
_BROKEN = re.compile("[\udc80-\udcff]")


class Refusal(str, Enum):
    """Why a piece cannot be added, and what would allow it."""

    RESERVED = "holds a control token, or a character that no piece can"
    ASCII = "would change the ids of ASCII text; --protect none allows it"
    PROTECTED = "would change the ids of the protected corpus; --protect none allows it"
    DIGITS = "joins a digit, which the base keeps apart; --join-digits allows it"
    PUNCTUATION = "holds punctuation; leave out --no-punctuation to allow it"
    WORDS = "is several words to the base, which never merges across them"
    UNREACHABLE = "is a piece of the base already, but one that the base never produces"
    REPETITION = "is a repetition, which ties with itself in a Unigram model; extend --words adds it"


class Rules:
    """Decides whether a piece, as the vocabulary spells it, may be added to `base`.

    `widening` is the result of `widen` on that base. `evidence` applies only to pieces that are learned.
    """

    def __init__(
        self,
        base: Vocabulary,
        protect: CorpusLike | ProtectedText = "ascii",
        *,
        punctuation: bool = True,
        join_digits: bool = False,
        widening: Widening | None = None,
        evidence: Evidence | None = None,
    ) -> None:
        self._byte_level = base.byte_level
        self.evidence = evidence or Evidence()
        widening = widening or Widening(base, base)
        protect = ProtectedText.parse(protect)
        self.protects_ascii = protect.ascii
        self._protected: Protected | None = None
        if protect.corpora:
            batches: Iterable[list[str]] = chain.from_iterable(
                corpus.batches(max_bytes=MAX_DOCUMENT_BYTES) for corpus in protect.corpora
            )
            if widening.changed:
                batches = unchanged_by_pattern(base, widening.vocabulary, batches)
            self._protected = protection(widening.vocabulary, batches, reserved_texts(base))
        #: For the folder's record of its settings.
        self.settings: dict[str, Any] = {"protect": protect.setting()} | self.evidence.settings()
        if widening.boundaries != "base":
            self.settings["boundaries"] = widening.boundaries
        self._within_words = widening.within_words
        self._crosses = _LEAVES_WORD if base.byte_level and widening.boundaries != "base" else _CROSSES_WORDS
        self._punctuation = punctuation
        self._digits = join_digits or not _keeps_digits_apart(base)
        # tokenizers would decode a piece such as <0x41> as a byte, and SentencePiece refuses a NUL.
        reserved = [] if base.byte_level else ["<0x[0-9a-fA-F]{2}>", "\0"]
        self._reserved = re.compile("|".join([*reserved, *map(re.escape, reserved_texts(base))]) or "(?!)")
        # The Metaspace decoder deletes every space in a text's first token.
        decoders = base.model.steps("decoder")
        self._inner_spaces = not self._within_words and all(step["type"] != "Metaspace" for step in decoders)
        # Where spaces are trimmed, a piece that ends in one could not be made from its own text.
        self._trims = base.model.collapses_spaces

    def surface(self, piece: str) -> str:
        """Returns a piece's text, with a lone surrogate for each byte of an incomplete character."""
        if self._byte_level:
            return to_bytes(piece).decode(errors="surrogateescape")
        return piece.replace(SPACE, " ")

    def refusal(self, piece: str) -> Refusal | None:
        text = self.surface(piece)
        if self._reserved.search(text):
            return Refusal.RESERVED
        if self.protects_ascii and text.isascii():
            return Refusal.ASCII
        if len(text) > 1:
            if not self._digits and _DIGIT.search(text):
                return Refusal.DIGITS
            if not self._punctuation and _PUNCTUATION.search(text):
                return Refusal.PUNCTUATION
            if not self._inner_spaces and " " in text[1:]:
                return Refusal.WORDS
        return Refusal.PROTECTED if self._protected and self._protected(piece) else None

    def straddles_character(self, piece: str) -> bool:
        """Says whether a piece joins part of a character to something outside that character."""
        if not self._byte_level or not _BROKEN.search(self.surface(piece)):
            return False
        return any(byte & 0xC0 != 0x80 for byte in to_bytes(piece)[1:])

    def piece_class(self, piece: str) -> PieceClass:
        text = self.surface(piece)
        if len(text) > MAX_LENGTH or (self._trims and text.endswith(" ")) or self.refusal(piece):
            return PieceClass.FORBIDDEN
        if self.evidence.bars(text) or (self._within_words and _LEAVES_WORD.search(text)):
            return PieceClass.FORBIDDEN
        crosses = self._crosses.search(text) or _JOINS_PARTICLE.search(text)
        return PieceClass.CROSSES_WORDS if crosses else PieceClass.WITHIN_WORD


def reserved_texts(vocabulary: Vocabulary) -> list[str]:
    """Returns the texts of the unknown, control, user-defined and added tokens, the longest first."""
    kinds = (PieceType.UNKNOWN, PieceType.CONTROL, PieceType.USER_DEFINED)
    texts = {piece.text for piece in vocabulary.entries if piece.type in kinds}
    return sorted(texts | {token.text for token in vocabulary.added}, key=lambda text: (-len(text), text))


def _keeps_digits_apart(base: Vocabulary) -> bool:
    if base.model.splits_digits is not None:
        return base.model.splits_digits
    # A byte-level base needs no such rule: its pre-tokenizer splits digits, and no piece crosses a split.
    texts = {piece.text for piece in base.pieces if piece.type == PieceType.NORMAL} - set(
        reserved_texts(base)
    )
    return not base.byte_level and not any(len(text) > 1 and re.search("[0-9]", text) for text in texts)

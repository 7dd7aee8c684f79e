"""Decides which pieces may be added to a base, so that protected text keeps its ids."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import regex

from ..corpus import MAX_DOCUMENT_BYTES, Corpus, CorpusLike, as_corpus
from ..errors import Option, TokextError, with_flags
from ..formats.encoder import Encoder
from ..runtime.segmenters.text_arrays import code_points
from ..text import any_of
from ..vocabulary import SPACE, PieceType, Vocabulary, is_text, to_bytes
from .boundaries import Widening
from .evidence import Evidence
from .learner import PieceClass
from .pairs import Ints
from .symbols import Symbols, open_symbols

#: The keyword values of `protect`. Any other value names a corpus.
MODES = ("ascii", "none")
NO_PROTECTION = Option("protect", "none")


class ProtectedText(NamedTuple):
    """The text whose ids must not change: all pure-ASCII text, some corpora, both or neither."""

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
            raise TokextError(NO_PROTECTION, " contradicts the other text to protect. Leave one of them out.")
        return cls("ascii" in modes, corpora)

    def batches(self) -> Iterator[list[str]]:
        return chain.from_iterable(corpus.batches(max_bytes=MAX_DOCUMENT_BYTES) for corpus in self.corpora)

    def setting(self) -> Any:
        """Returns `protect` as hf_tokext.json records it. Call this after the corpora are read."""
        parts = [*(["ascii"] if self.ascii else []), *(corpus.summary() for corpus in self.corpora)]
        return parts if len(parts) > 1 else next(iter(parts), "none")


def _is_mode(item: object) -> bool:
    return isinstance(item, str) and item in MODES


def _is_several(protect: object) -> bool:
    """Says whether `protect` is a list of modes and corpora, as opposed to one corpus's documents.

    "none" could be a document, so it counts as a mode only if the other strings are names of files.
    """
    if not isinstance(protect, list | tuple):
        return False
    if any(isinstance(item, Corpus) or (_is_mode(item) and item == "ascii") for item in protect):
        return True
    others = (item for item in protect if isinstance(item, str) and not _is_mode(item))
    return any(map(_is_mode, protect)) and all(map(os.path.exists, others))


def _protected_symbols(widening: Widening, protect: ProtectedText, symbols: Symbols) -> Iterator[Ints]:
    """Yields the protected corpora as symbols. Raises if the new split pattern alone changes their ids."""
    encoders = [Encoder(widening.base), Encoder(widening.vocabulary)] if widening.changed else []
    control = any_of(reserved_texts(widening.base))
    for batch in protect.batches():
        for text, *ids in zip(batch, *(encoder.encode(batch) for encoder in encoders), strict=True):
            if ids and ids[0] != ids[1]:
                raise TokextError(
                    f"The wider split pattern alone changes the ids of {text[:40]!r}. Take such text out of "
                    "the protected corpus, or leave out ",
                    Option("boundaries"),
                    ".",
                )
        # A tokenizer may or may not be told to split a text at control tokens, so both cases are protected.
        parts = [part for text in batch if control.search(text) for part in control.split(text)[::2]]
        yield symbols.encode(batch + parts)


def _first_merges(symbols: Symbols, encoded: Iterable[Ints]) -> Callable[[str], bool]:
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


def _substrings(symbols: Symbols, encoded: Iterable[Ints]) -> Callable[[str], bool]:
    """Returns a test of whether a piece's text occurs anywhere in the protected text.

    A Unigram or WordPiece piece can be chosen wherever its text occurs, whatever the old token boundaries.
    """
    text = "".join("".join(symbols.spell(s) if s >= 0 else "\0" for s in part.tolist()) for part in encoded)
    codes = code_points(text)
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


#: The longest piece that is learned, in characters. Longer frequent strings are boilerplate.
MAX_LENGTH = 32

_DIGIT = re.compile(r"\d")
_PUNCTUATION = regex.compile(r"[\p{P}!-/:-@\[-`{-~]")
# A piece crosses words if it has a space after a non-space, or punctuation beside a letter.
_CROSSES_WORDS = regex.compile(r"\S |\p{P}\p{L}|\p{L}\p{P}")
# _CROSSES_WORDS for a widened split pattern, under which pieces can also hold combining marks and line
# breaks.
_LEAVES_WORD = regex.compile(r"\S\s|[^\S ]\S|\p{P}[\p{L}\p{M}]|[\p{L}\p{M}]\p{P}")
# Chinese has no spaces, but there is nearly always a word boundary beside these two particles.
_JOINS_PARTICLE = regex.compile(r"\p{Han}[的了]|[的了]\p{Han}")


class Refusal(Enum):
    """Why a piece or a term cannot be added. Each value completes a sentence that starts with the piece."""

    RESERVED = ("holds a control token, or a character that no piece can",)
    ASCII = ("would change the ids of ASCII text; ", NO_PROTECTION, " allows it")
    PROTECTED = ("would change the ids of the protected corpus; ", NO_PROTECTION, " allows it")
    DIGITS = ("joins a digit, which the base keeps apart; ", Option("join_digits", True), " allows it")
    PUNCTUATION = ("holds punctuation; leave out ", Option("punctuation", False), " to allow it")
    WORDS = ("is several words to the base, which never merges across them",)
    UNREACHABLE = ("is a piece of the base already, but one that the base never produces",)
    REPETITION = ("is a repetition, which ties with itself in a Unigram model; extend --words adds it",)
    CONTROL_LIKE = ("looks like a control token; hf-tokext edit adds one, with --special-token or --token",)
    BROKEN = ("holds part of a character",)
    CUTS_WORDS = (
        "would cut the many longer words that start like its last one; with a corpus and ",
        Option("boundaries", "phrases"),
        ", merges can form it",
    )
    PRESENT = ("is in the base already",)
    SPECIAL = ("is a control token or a byte of the donor",)

    def __str__(self) -> str:
        return with_flags(self.value)


class Rules:
    """Decides whether a piece, as the vocabulary spells it, may be added to `widening.vocabulary`.

    `evidence` applies only to pieces that are learned, not to terms. `settings` is for hf_tokext.json.
    """

    def __init__(
        self,
        widening: Widening,
        protect: ProtectedText,
        evidence: Evidence | None = None,
        *,
        punctuation: bool = True,
        join_digits: bool = False,
    ) -> None:
        base, is_widened = widening.base, widening.boundaries != "base"
        self._byte_level = base.byte_level
        self.protect, self.evidence = protect, evidence or Evidence()
        self._changes_corpora = None
        if protect.corpora:
            symbols = open_symbols(widening.vocabulary)
            find = _first_merges if base.model.is_bpe else _substrings
            self._changes_corpora = find(symbols, _protected_symbols(widening, protect, symbols))
        self.settings: dict[str, Any] = {"protect": protect.setting()} | self.evidence.settings()
        if is_widened:
            self.settings["boundaries"] = widening.boundaries
        self._within_words = widening.within_words
        self._crosses = _LEAVES_WORD if base.byte_level and is_widened else _CROSSES_WORDS
        self._punctuation = punctuation
        self._digits = join_digits or not _keeps_digits_apart(base)
        # tokenizers would decode a piece such as <0x41> as a byte, and SentencePiece refuses a NUL.
        self._reserved = any_of(reserved_texts(base), [] if base.byte_level else ["<0x[0-9a-fA-F]{2}>", "\0"])
        # The Metaspace decoder deletes every space in a text's first token.
        decoders = base.model.steps("decoder")
        self._inner_spaces = not self._within_words and all(step["type"] != "Metaspace" for step in decoders)
        # If the normalizer strips spaces, a piece that ends in one could not be made from its own text.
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
        if self.protect.ascii and text.isascii():
            return Refusal.ASCII
        if len(text) > 1:
            if not self._digits and _DIGIT.search(text):
                return Refusal.DIGITS
            if not self._punctuation and _PUNCTUATION.search(text):
                return Refusal.PUNCTUATION
            if not self._inner_spaces and " " in text[1:]:
                return Refusal.WORDS
        return Refusal.PROTECTED if self._changes_corpora and self._changes_corpora(piece) else None

    def straddles_character(self, piece: str) -> bool:
        """Says whether a piece joins part of a character to something outside that character."""
        raw = to_bytes(piece) if self._byte_level else b""
        return not is_text(raw) and any(byte & 0xC0 != 0x80 for byte in raw[1:])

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


def control_texts(vocabulary: Vocabulary) -> list[str]:
    """Returns `reserved_texts` without the added tokens that are ordinary words."""
    words = {token.text for token in vocabulary.added if not token.special}
    return [text for text in reserved_texts(vocabulary) if text not in words]


def _keeps_digits_apart(base: Vocabulary) -> bool:
    if base.model.engine == "sentencepiece":
        return base.model.splits_digits
    # A byte-level base needs no such rule: its pre-tokenizer splits digits, and no piece crosses a split.
    texts = base.ordinary_scores().keys() - reserved_texts(base)
    return not base.byte_level and not any(len(text) > 1 and re.search("[0-9]", text) for text in texts)

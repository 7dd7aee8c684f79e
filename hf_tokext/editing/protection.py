"""`--protect`: the text that keeps its ids, and the new pieces that could form in a protected corpus."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..corpus import Corpus, CorpusLike, as_corpus
from ..errors import TokextError
from ..formats.encoder import Encoder
from ..learning.pairs import Ints
from ..vocabulary import Vocabulary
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
        """From a mode, a corpus, or a list of those."""
        if isinstance(protect, ProtectedText):
            return protect
        items: Any = protect if _is_several(protect) else [protect]
        modes = {item for item in items if _is_mode(item)}
        corpora = tuple(as_corpus(item) for item in items if not _is_mode(item))
        if "none" in modes and (corpora or len(modes) > 1):
            raise TokextError("--protect none contradicts the other --protect. Leave one of them out.")
        return cls("ascii" in modes, corpora)

    def setting(self) -> Any:
        """The value of `protect` for hf_tokext.json. It is complete only after the corpora are read."""
        parts = [*(["ascii"] if self.ascii else []), *(corpus.summary() for corpus in self.corpora)]
        return parts if len(parts) > 1 else next(iter(parts), "none")


def _is_mode(item: object) -> bool:
    return isinstance(item, str) and item in MODES


def _is_several(protect: object) -> bool:
    """A list of strings is a corpus of documents, unless it names a mode.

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
    return (_first_merges if base.model.algorithm == "bpe" else _substrings)(symbols, encoded)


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

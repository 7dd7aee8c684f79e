"""Counts which tokens, characters and scripts of a vocabulary a corpus uses."""

import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ..corpus import Corpus
from ..corpus.batching import batches
from ..formats.encoder import Encoder
from ..learning.comparison import Sample
from ..progress import Progress
from ..vocabulary import SPACE, PieceType, Vocabulary

#: A script counts as used if it makes up this share of a corpus's letters. Less is a few quoted names.
_USED_SHARE = 0.002
_COMMON, _SYMBOLS = "common", "symbols"
_SCRIPT_ALIASES = {"COMBINING": _COMMON, "IDEOGRAPHIC": "CJK"}


@cache
def script(character: str) -> str:
    """Returns the first word of a letter's Unicode name, such as CJK. Others are "common" or "symbols"."""
    category = unicodedata.category(character)
    if category[0] in "LM" or (category == "Nd" and not character.isascii()):
        name = re.sub("^(FULL|HALF)WIDTH ", "", unicodedata.name(character, _SYMBOLS))
        word = re.split("[ -]", name)[0]
        return _SCRIPT_ALIASES.get(word, word)
    is_common = category[0] in "PZ" or category in ("Sc", "Sm", "Cc", "Cf")
    return _COMMON if is_common or character.isascii() or character == SPACE else _SYMBOLS


class Characters:
    """Tells which pieces are single characters, and which pieces cannot be spelled with those."""

    def __init__(self, base: Vocabulary) -> None:
        self._base = base
        self._prefix = prefix = base.model.continuing_prefix
        texts = [piece.text for piece in base.entries]
        #: Whether each piece continues a word, as WordPiece's "##ing" does.
        self.continues = np.array(
            [bool(prefix) and text.startswith(prefix) and text != prefix for text in texts]
        )
        #: Each piece's text without the "##".
        self.spellings = [
            text[len(prefix) :] if continues else text
            for text, continues in zip(texts, self.continues, strict=True)
        ]
        named = {token.text for token in base.added} | set(base.conventions.roles.values())
        #: Control tokens, added tokens and bytes, which always stay.
        self.reserved = np.array(
            [kind is not PieceType.NORMAL or text in named for text, _, kind in base.entries]
        )
        #: The pieces that are one character, and not reserved.
        self.single = np.array([len(text) <= 1 for text in self.spellings]) & ~self.reserved
        has_unknown = any(piece.type is PieceType.UNKNOWN for piece in base.pieces)
        #: Whether a character's piece may be removed, which needs an unknown token or byte fallback.
        self.can_go = not base.byte_level and (has_unknown or base.model.byte_fallback)
        self._lacks_characters = np.array([self._lacks_character(index) for index in range(len(base))])

    def _lacks_character(self, index: int) -> bool:
        """Says whether the piece contains a character that has no single-character piece, such as "##x"."""
        ids, text = self._base.ids, self.spellings[index]
        if self.reserved[index] or len(text) <= 1:
            return False
        first = self._prefix + text[0] if self.continues[index] else text[0]
        return first not in ids or any(self._prefix + character not in ids for character in text[1:])

    def irreplaceable(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns the ids in a text that must stay, since single characters cannot spell their pieces."""
        lacking = self._lacks_characters[ids]
        if self._base.model.is_wordpiece and lacking.any():
            # WordPiece never backtracks, so a word with such a piece becomes unknown unless all of its pieces
            # stay.
            words = np.cumsum(~self.continues[ids])
            lacking = np.isin(words, words[lacking])
        return ids[lacking]

    def never_produced(self) -> list[int]:
        """Returns the ids of pieces such as "##河", which never occur, since BERT splits off every 河."""
        candidates = np.flatnonzero(self.single & self.continues).tolist()
        if not candidates:
            return []
        doubled = Encoder(self._base).encode([self.spellings[index] * 2 for index in candidates])
        alone = (self._base.ids.get(self.spellings[index]) for index in candidates)
        return [
            index for index, ids, one in zip(candidates, doubled, alone, strict=True) if ids == [one, one]
        ]

    def in_use(self, tokens: NDArray[np.int64]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Returns two masks of character pieces: those that occur, and those of the scripts in use.

        `tokens` has a row of counts for each corpus. ASCII always counts as occurring, and punctuation always
        counts as a script in use.
        """
        seen, used = set(map(chr, range(128))) | {SPACE, ""}, {_COMMON}
        for counts in tokens:
            letters: Counter[str] = Counter()
            for index in np.flatnonzero(counts * ~self.reserved).tolist():
                seen.update(self.spellings[index])
                for character in self.spellings[index]:
                    letters[script(character)] += int(counts[index])
            del letters[_COMMON]
            used.update(name for name, count in letters.items() if count >= _USED_SHARE * letters.total())
        occurring, of_scripts = np.zeros_like(self.single), np.zeros_like(self.single)
        for index in np.flatnonzero(self.single).tolist():
            occurring[index] = self.spellings[index] in seen
            of_scripts[index] = occurring[index] or script(self.spellings[index]) in used
        return occurring, of_scripts


Counts = NDArray[np.int64]
#: Each corpus has its own row of counts. Past this many, corpora share rows, which bounds time and memory.
_MOST_GROUPS = 16
#: A long document is encoded in parts of _PART characters. They overlap, so each word is whole in one.
_PART, _OVERLAP = 1 << 20, 1000
_BATCH = 400_000
#: A corpus's weight is its token count relative to the largest corpus's, but no less than this, so that a
#: language with little text keeps its pieces.
_LEAST_WEIGHT = 0.5
#: A passage is a document, or this many tokens of a longer one.
_PASSAGE = 4096
#: Every tenth document is held out, up to this many documents and tokens of each corpus.
_STRIDE, _HELD_DOCUMENTS, _HELD_TOKENS = 10, 1000, 200_000


@dataclass(frozen=True, eq=False)
class PieceUses:
    """Counts of `tokens` and `passages`, with a row for each corpus and a column for each id."""

    tokens: Counts
    #: In how many passages the token occurs.
    passages: Counts
    #: The tokens without which some word of the corpus might become unknown.
    irreplaceable: NDArray[np.bool_]
    #: How much each corpus counts.
    weights: NDArray[np.float64]
    #: The held-out documents, each as (corpus row, ids, copies). The counts above include them.
    sample: list[tuple[int, Counts, int]]

    def add(self, row: int, ids: Counts, copies: int) -> None:
        """Adds a document's counts, or subtracts them if `copies` is negative. Copies add no passages."""
        for start in range(0, len(ids), _PASSAGE):
            found, counts = np.unique(ids[start : start + _PASSAGE], return_counts=True)
            self.tokens[row, found] += copies * counts
            self.passages[row, found] += 1 if copies > 0 else -1

    def without_sample(self) -> "PieceUses":
        rest = replace(self, tokens=self.tokens.copy(), passages=self.passages.copy(), sample=[])
        for row, ids, copies in self.sample:
            rest.add(row, ids, -copies)
        return rest


def count_usage(
    base: Vocabulary, characters: Characters, corpus: Corpus, examples: Sample, progress: Progress
) -> PieceUses:
    """Counts the corpus in one pass, and meanwhile samples its text into `examples` for the summary."""
    tokens = np.zeros((_MOST_GROUPS, len(base)), np.int64)
    usage = PieceUses(tokens, tokens.copy(), np.zeros(len(base), bool), np.ones(_MOST_GROUPS), [])
    encoder = Encoder(base, added_tokens="words")
    documents, held_tokens = [0] * _MOST_GROUPS, [0] * _MOST_GROUPS
    for batch in batches(_parts(corpus, progress), _BATCH, lambda part: len(part[1])):
        texts = [text for _, text, _ in batch]
        deque(examples.watch(texts), maxlen=0)
        for (row, _, copies), encoded in zip(batch, encoder.encode(texts), strict=True):
            usage.add(row, ids := np.array(encoded, np.int64), copies)
            usage.irreplaceable[characters.irreplaceable(ids)] = True
            documents[row] += 1
            has_room = documents[row] <= _STRIDE * _HELD_DOCUMENTS and held_tokens[row] < _HELD_TOKENS
            if has_room and documents[row] % _STRIDE == 0:
                usage.sample.append((row, ids, copies))
                held_tokens[row] += len(ids)
    rows = min(len(corpus.counts), _MOST_GROUPS)
    if given := corpus.summary().get("weights"):
        weights = np.bincount(np.arange(len(given)) % _MOST_GROUPS, given).astype(float)
    else:
        sizes = usage.tokens[:rows].sum(1)
        weights = np.maximum(sizes / max(sizes.max(), 1), _LEAST_WEIGHT)
    return replace(usage, tokens=usage.tokens[:rows], passages=usage.passages[:rows], weights=weights)


def _parts(corpus: Corpus, progress: Progress) -> Iterator[tuple[int, str, int]]:
    """Yields (corpus row, text, copies). A text that a weight repeats is yielded once, with its copies."""

    def with_rows() -> Iterator[tuple[int, str]]:
        source = 0
        for text in corpus.read(progress):
            while source + 1 < len(corpus.counts) and corpus.counts[source + 1].documents:
                source += 1
            yield source % _MOST_GROUPS, text

    for (row, text), run in groupby(with_rows()):
        copies = sum(1 for _ in run)
        for start in range(0, len(text), _PART):
            yield row, text[max(start - _OVERLAP, 0) : start + _PART], copies

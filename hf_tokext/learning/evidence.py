"""The rules of evidence, which keep a published vocabulary from quoting its training corpus.

`Screen` takes repeated passages and identifiers out of the text before it is counted. Each occurrence of a
piece in what is left then has a different context, and `Evidence` says how many contexts a piece needs.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import regex
from tokenizers import Tokenizer, models

from ..errors import Message, Option, TokextError, with_flags
from ..vocabulary import SPACE
from .screen import Screen, Tally, letters

#: Every piece must occur at least this often in the screened text.
MIN_CONTEXTS = 2
#: A piece must occur in one distinct context for each Han character, and one for every this many other
#: letters.
_LETTERS_A_CONTEXT = 6
#: If this share of the text or more is removed as repeats and identifiers, the user gets a note.
_LARGE_SHARE = 0.2
#: A corpus is refused if removing repeats and identifiers leaves under 5% of its letters, or under 25% and
#: under a million.
_LEAST_SHARE, _SMALL_SHARE, _FEW_LETTERS = 0.05, 0.25, 1_000_000
#: A corpus of fewer letters than this, a few dozen lines, is too short to be refused for its repeats.
_FEWEST_JUDGED = 2_000
#: `recurring` also counts a piece's occurrences inside longer words, but only if the corpus's distinct words
#: have at most this many characters. A larger corpus fills a vocabulary without that help.
_SEARCHED_CHARACTERS = 2_500_000
#: `recurring` compares this many bytes of a stem, and counts up to this many copies of each word.
_SEARCHED_BYTES, _SEARCHED_COPIES = 32, 4
#: Matches what is not part of a piece's stem: the punctuation around it, and a long word's last letter.
_AROUND_STEM = regex.compile(r"^\W+|(?:(?<=\p{Cased}{4})\p{Cased})?\W*$")


class Evidence:
    """The rules that a learned piece must meet.

    Args:
        independent: Whether repeats and identifiers are screened out, and long pieces need more contexts.
        exclude: No piece may hold one of these strings, in any letter case.
    """

    def __init__(self, independent: bool = True, exclude: Iterable[str] = ()) -> None:
        self.independent = independent
        self._excluded = {_folded(text).strip() for text in exclude} - {""}
        self._excluded_lengths = {len(text) for text in self._excluded}
        self._tally = Tally()
        #: Whether the corpus has been seen to hold an excluded string. True if no string is excluded.
        self.bars_something = not self._excluded

    def screen(self) -> Screen | None:
        """Returns a new filter for repeats and identifiers, or None if the rules are turned off."""
        self._tally = Tally()
        return Screen(self._tally) if self.independent else None

    def contexts(self, text: str) -> int:
        """Returns how often a piece with this text must occur, once repeats have been removed."""
        if not self.independent:
            return 1
        han, others = letters(text)
        return max(MIN_CONTEXTS, han - (-others // _LETTERS_A_CONTEXT))

    def recurring(self, words: Mapping[str, int]) -> Callable[[str], bool] | None:
        """Returns a test of whether a piece's stem occurs often enough, counting its uses in longer words.

        In a small corpus, most inflected forms occur only once. Such a form reveals little private
        information if its stem occurs often.
        """
        if not self.independent or sum(map(len, words)) > _SEARCHED_CHARACTERS:
            return None
        text = "".join(f"{word}\0" * min(count, _SEARCHED_COPIES) for word, count in words.items())
        kind = f"S{_SEARCHED_BYTES}"

        @cache
        def suffixes() -> np.ndarray:
            raw = np.frombuffer(text.casefold().encode() + bytes(_SEARCHED_BYTES), np.uint8)
            windows = np.lib.stride_tricks.sliding_window_view(raw, _SEARCHED_BYTES)
            return np.sort(windows[windows[:, 0] & 0xC0 != 0x80].view(kind).ravel())

        def recurs(piece: str) -> bool:
            stem = _AROUND_STEM.sub("", piece).casefold().encode()
            first, last = suffixes().searchsorted(np.array([stem, stem + b"\xff"], kind))
            return last - first >= self.contexts(piece)

        return recurs

    def _warnings(self) -> Iterator[Message]:
        if (share := self._tally.set_aside / (self._tally.letters or 1)) >= _LARGE_SHARE:
            yield (
                f"The rules of evidence set aside {int(share * 100)}% of the text, as repeats or identifiers."
                " If it holds nothing private, and its repeats are meant as frequencies, pass ",
                Option("evidence", False),
                ".",
            )

    def notes(self) -> tuple[str, ...]:
        """Returns a note if a large share of the text was removed as repeats and identifiers."""
        return tuple(map(with_flags, self._warnings()))

    def require_text(self) -> None:
        """Raises if removing repeats left too little text to learn from. Call it inside `explaining`."""
        total, left = self._tally.letters, self._tally.letters - self._tally.set_aside
        if total >= _FEWEST_JUDGED and left < total * (_SMALL_SHARE if left < _FEW_LETTERS else _LEAST_SHARE):
            raise TokextError("Otherwise too little is left to learn from: pass more varied text.")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Prefixes any error with the share of text removed as repeats, which may be its cause."""
        try:
            yield
        except TokextError as error:
            for warning in self._warnings():
                error.args = (*warning, " ", *error.args)
            raise

    def bars(self, text: str) -> bool:
        """Says whether the text holds an excluded string."""
        text = _folded(text) if self._excluded else text
        return any(
            text[start : start + length] in self._excluded
            for length in self._excluded_lengths
            for start in range(len(text) - length + 1)
        )

    def watch(self, texts: Iterable[str]) -> Iterator[str]:
        """Yields the texts, and then raises if there are excluded strings and none of them occurred."""
        finder = Tokenizer(models.WordLevel({"": 0}, ""))
        finder.add_tokens([] if self.bars_something else list(self._excluded))
        for text in texts:
            self.bars_something = self.bars_something or any(finder.encode(_folded(text)).ids)
            yield text
        if not self.bars_something:
            raise TokextError(
                Option("exclude"),
                f": the corpus holds none of its strings, such as {min(self._excluded)[:40]!r}, so it bars "
                "nothing. Put one string on each line, or leave the list out.",
            )

    def check_terms(self, terms: Iterable[str]) -> None:
        """Raises if a term that must be one token holds an excluded string."""
        if term := next(filter(self.bars, terms), None):
            cause = f": {term!r} holds a string of "
            raise TokextError(Option("words"), cause, Option("exclude"), ". Take it off one of the lists.")

    def settings(self) -> dict[str, Any]:
        """Returns the settings for hf_tokext.json. That file is published, so it omits the excluded text."""
        return ({} if self.independent else {"evidence": False}) | (
            {"exclude": len(self._excluded)} if self._excluded else {}
        )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text.replace(SPACE, " ")).casefold()

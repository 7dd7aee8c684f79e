"""What a piece must rest on, so that a published vocabulary does not quote its corpus.

The screen takes repeats and identifiers out of the text before it is counted. Every occurrence of a piece
that is left then stands in a different context, and `Evidence` says how many of those a piece needs.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import regex
from tokenizers import Tokenizer, models

from ..errors import TokextError
from ..vocabulary import SPACE
from .screen import Screen, Tally, letters

#: The fewest contexts for any piece.
MIN_CONTEXTS = 2
#: A piece needs one context for each Han character, and one for so many letters.
_LETTERS_A_CONTEXT = 6
#: From this share of the text, the user is told how much was set aside.
_LARGE_SHARE = 0.2
#: Too little is left under the first share of the text, or under the second if that is so few letters.
_LEAST_SHARE, _SMALL_SHARE, _FEW_LETTERS = 0.05, 0.25, 1_000_000
#: A share of fewer letters than this, a few dozen lines, is no ground for a refusal.
_FEWEST_JUDGED = 2_000
#: Up to this many characters of distinct words, `recurring` searches a corpus. A larger one needs no search,
#: since it fills a vocabulary with frequent pairs.
_SEARCHED_CHARACTERS, _SEARCHED_BYTES, _SEARCHED_COPIES = 2_500_000, 32, 4
#: What a piece adds to its stem: the marks around it, and the last letter of a long word.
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
        #: Whether an excluded string was seen in the corpus, or there is none to look for.
        self.bars_something = not self._excluded

    def screen(self) -> Screen | None:
        """Starts a pass over a corpus, and returns its screen if the rules hold."""
        self._tally = Tally()
        return Screen(self._tally) if self.independent else None

    def contexts(self, text: str) -> int:
        """Returns how often a piece with this text must occur in the screened corpus."""
        if not self.independent:
            return 1
        han, others = letters(text)
        return max(MIN_CONTEXTS, han - (-others // _LETTERS_A_CONTEXT))

    def recurring(self, words: Mapping[str, int]) -> Callable[[str], bool] | None:
        """Returns a test of whether a piece's stem has the piece's contexts, counting those in longer words.

        Most forms of a word occur once in a small corpus, yet quote nothing that other sentences do not.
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

    def notes(self) -> tuple[str, ...]:
        """Says how much of the last pass was set aside, if that is a large share."""
        if (share := self._tally.set_aside / (self._tally.letters or 1)) < _LARGE_SHARE:
            return ()
        return (
            f"The rules of evidence set aside {int(share * 100)}% of the text, as repeats or identifiers. "
            "If it holds nothing private, and its repeats are meant as frequencies, pass --no-evidence.",
        )

    def require_text(self) -> None:
        """Raises if the last pass left too little to learn from."""
        total, left = self._tally.letters, self._tally.letters - self._tally.set_aside
        if total >= _FEWEST_JUDGED and left < total * (_SMALL_SHARE if left < _FEW_LETTERS else _LEAST_SHARE):
            raise TokextError("Otherwise too little is left to learn from: pass more varied text.")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Puts what was set aside before an error, since that may be its cause."""
        try:
            yield
        except TokextError as error:
            error.args = (" ".join([*self.notes(), error.message]),)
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
                f"--exclude: the corpus holds none of its strings, such as {min(self._excluded)[:40]!r}, so "
                "it bars nothing. Put one string on each line, or leave the list out."
            )

    def check_terms(self, terms: Iterable[str]) -> None:
        """Raises if a term that must be one token holds an excluded string."""
        if term := next(filter(self.bars, terms), None):
            raise TokextError(f"--words: {term!r} holds a string of --exclude. Take it off one of the lists.")

    def settings(self) -> dict[str, Any]:
        """Returns the settings for the folder's record, which is public and so omits the excluded strings."""
        return ({} if self.independent else {"evidence": False}) | (
            {"exclude": len(self._excluded)} if self._excluded else {}
        )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text.replace(SPACE, " ")).casefold()

"""Judges a model's answers from their text alone, in any language."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ..text import common_start
from .texts import words

_LOOP = re.compile(r"(\S.+?)\s*\1\s*\1", re.DOTALL)
#: Words are compared by so many first letters, and need so many bytes to count as keywords.
_STEM, _KEYWORD_BYTES = 5, 4
#: The frequency that is assumed for a run of letters which a language's sample lacks.
_UNSEEN = 1e-5


def quoted_share(written: bytes, wanted: bytes) -> float:
    """Returns the share of `wanted` that was written before the first mistake."""
    return common_start(written, wanted) / len(wanted)


def loops(text: str) -> bool:
    """Says whether a string of two characters or more comes three times in a row."""
    return bool(_LOOP.search(text))


def names(text: str, term: str) -> bool:
    """Says whether the text has the term, and never as in `KubKubernetes` or `yourKubernetes`."""
    text, term = text.casefold(), term.casefold()
    # A short start can be a word of its own, as in "an antibody".
    starts = (term[:end] + gap for end in range(1, len(term)) for gap in ("", " ") if not gap or end > 2)
    faults = [rf"(?<![a-z]){re.escape(start)}" for start in starts] + ["[a-z]"] * term[0].isascii()
    return term in text and not any(re.search(fault + re.escape(term), text) for fault in faults)


class Keywords:
    """Tells whether two answers say the same, by their shared words that other texts rarely have."""

    def __init__(self, others: Sequence[str]) -> None:
        spread = Counter(stem for text in others for stem in _stems(text))
        self._common = {stem for stem, count in spread.items() if count > max(2, len(others) / 16)}

    def agree(self, answer: str, reference: str, request: str) -> bool:
        """Says whether the answer has two keywords of the reference. Those of the request do not count."""
        keywords = _stems(reference) - self._common - _stems(request)
        return len(keywords & _stems(answer)) >= min(len(keywords), 2) if keywords else answer == reference


def _stems(text: str) -> set[str]:
    return {word.casefold()[:_STEM] for word in words(text) if len(word.encode()) >= _KEYWORD_BYTES}


class Language:
    """Tells a corpus's language from English, by naive Bayes on letters and runs of three letters."""

    def __init__(self, corpus: Iterable[str], english: Iterable[str]) -> None:
        self._counts = [Counter(run for text in each for run in _runs(text)) for each in (corpus, english)]
        self._totals = [each.total() for each in self._counts]

    def matches(self, text: str) -> bool:
        corpus, english = (
            sum(math.log(counts[run] / total + _UNSEEN) for run in _runs(text))
            for counts, total in zip(self._counts, self._totals, strict=True)
        )
        return corpus > english


def _runs(text: str) -> list[str]:
    padded = [f" {word.casefold()} " for word in words(text) if not word.isdigit()]
    return [
        run for word in padded for at in range(len(word) - 2) for run in (word[at + 1], word[at : at + 3])
    ]

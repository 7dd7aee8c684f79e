"""A user's dictionary: a list of terms, each of which comes out as one word."""

import os
from collections.abc import Iterable, Mapping

from ..corpus.terms import Terms, read_terms
from ..errors import TokextError
from ..runtime.segmenters.lexicon import MAX_WORD

Dictionary = str | os.PathLike[str] | Mapping[str, int] | Iterable[str]


def read_dictionary(dictionary: Dictionary, *, encoding: str = "utf-8-sig") -> dict[str, int]:
    """Each word with its count, which is 1 where none is given."""
    if isinstance(dictionary, str | os.PathLike):
        dictionary = read_terms(dictionary, encoding, "--dictionary")
    if isinstance(dictionary, Terms):
        return dictionary.counts
    counts = dict(dictionary) if isinstance(dictionary, Mapping) else dict.fromkeys(dictionary, 1)
    for word in counts:
        if word != word.strip() or len(word.splitlines()) != 1 or len(word) > MAX_WORD:
            raise TokextError(
                f"dictionary: {word[:40]!r} is no word. Put one on each line, "
                f"with 1 to {MAX_WORD} characters and no space at its ends."
            )
    return counts

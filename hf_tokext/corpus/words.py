"""The terms of `--words`."""

import os
from collections.abc import Iterable

from ..errors import TokextError
from .corpus import Corpus

Words = str | os.PathLike[str] | Iterable[str]


def read_words(words: Words | None, *, encoding: str = "utf-8-sig") -> list[str]:
    """The distinct terms of a file, one on a line, or of a list; in order, without the spaces around them."""
    if words is None:
        return []
    if isinstance(words, str | os.PathLike):
        if not os.path.exists(words):
            raise TokextError(f"--words {words}: no such file.")
        words = Corpus(words, encoding=encoding)
    return list(dict.fromkeys(filter(None, map(str.strip, words))))

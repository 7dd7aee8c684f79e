"""The terms of `--words`."""

import os
from collections.abc import Iterable, Iterator

from ..errors import TokextError
from .rows import Unused
from .text import read_lines, text_encoding

Words = str | os.PathLike[str] | Iterable[str]


def read_words(words: Words | None, *, encoding: str = "utf-8-sig") -> list[str]:
    """The distinct terms of a file, one on a line, or of a list; in order, without the spaces around them."""
    if words is None:
        return []
    is_file = isinstance(words, str | os.PathLike)
    lines = _lines(words, encoding) if isinstance(words, str | os.PathLike) else words
    terms = list(dict.fromkeys(filter(None, map(str.strip, lines))))
    if is_file and not terms:
        raise TokextError(f"--words {words}: the file is empty. Put one term on each line.")
    return terms


def _lines(path: str | os.PathLike[str], encoding: str) -> Iterator[str]:
    # Never as a table: a list that was saved as CSV would lose its first term to the header.
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            for number, line in read_lines(stream, text_encoding(encoding)):
                if isinstance(line, Unused):
                    raise TokextError(f"{path}, line {number}: {line.fault}")
                yield line
    except OSError as error:
        raise TokextError(f"--words {path}: {str(error.strerror).lower()}.") from None

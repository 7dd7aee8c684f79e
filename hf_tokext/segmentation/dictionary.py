"""A user's dictionary, in jieba's format: on each line a word, and perhaps its count and its tag."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from ..errors import TokextError
from ..runtime.word_lexicon import MAX_WORD
from .labelled import numbered_lines

Dictionary = str | os.PathLike[str] | Mapping[str, int] | Iterable[str]

# A tag needs a count or a word in another script before it, or "big data" would be read as "big".
_ENTRY = re.compile(
    r"(?P<word>\S+?)(?:(?:\s+|(?<=\D)[,;，]\s*)(?P<count>[0-9]{1,15})(?:[\s,;]+[A-Za-z]+)?"
    r"|(?<=[^\0-\u024f])[\s,;]+[a-z]{1,5})?"
)


def read_dictionary(dictionary: Dictionary, *, encoding: str = "utf-8-sig") -> dict[str, int]:
    """Each word with its count, which is 1 where none is given."""
    if isinstance(dictionary, str | os.PathLike):
        return _read_file(dictionary, encoding)
    counts = dict(dictionary) if isinstance(dictionary, Mapping) else dict.fromkeys(dictionary, 1)
    for word in counts:
        if word.split() != [word] or len(word) > MAX_WORD:
            raise TokextError(
                f"dictionary: {word[:40]!r} is no word. A word has 1 to {MAX_WORD} characters and no space."
            )
    return counts


def _read_file(path: str | os.PathLike[str], encoding: str) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for number, line in numbered_lines(path, encoding):
        if not line:
            continue
        entry = _ENTRY.fullmatch(line) if len(line) < 2 * MAX_WORD else None
        if not entry or len(entry["word"]) > MAX_WORD:
            raise TokextError(
                f"{path}, line {number}: {line[:40]!r} is not WORD [COUNT] [TAG]. "
                f"Put one word on each line, with no space in it and at most {MAX_WORD} characters."
            )
        counts[entry["word"]] += int(entry["count"] or 1)
    if not counts:
        raise TokextError(f"{path}: no words. Put one on each line.")
    return dict(counts)

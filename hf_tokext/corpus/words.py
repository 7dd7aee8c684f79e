"""Lists of terms: plain, or with counts and tags as THUOCL and jieba keep them."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from ..errors import TokextError
from .text import numbered_lines

Words = str | os.PathLike[str] | Iterable[str]

# The parts of speech of jieba and ICTCLAS.
_TAG = re.compile(
    r"[a-z]g?|n[rstzxwl][a-z]{0,2}|v[dniqfxl]|a[dnl]|u[djlvz]|r[rzy]|mq|df|eng|PER|LOC|ORG|TIME"
)
_TAIL = re.compile(
    r"(?P<term>.*?[^\s,;，])(?:(?:\s+|(?<!\d)\s*[,;，]\s*|[,;](?!\d{3}\b))(?P<count>[0-9]{1,15}))?"
    r"(?:[\s,;]+(?P<tag>[A-Za-z]+))?"
)
_NUMBER = re.compile(r"\d[\d,.]*")
_HEADER = re.compile(r"(?i)\W*(words?|terms?|词语?|词条)\W+(count|freq|frequency|df|词频|频次)\b.*")
#: A longer line is no term with a count, and whoever takes the term states the limit.
_LONG_LINE = 300


class _Entry(NamedTuple):
    """A line, and how sure it is that what follows `term` on it is a count or a tag."""

    number: int
    line: str
    term: str
    frequency: int
    tail: Literal["none", "tabbed", "sure", "likely", "doubtful", "unlikely"]


class Terms(list[str]):
    """Terms that remember their file, so that no output replaces it."""

    def __init__(self, terms: Iterable[str] = (), paths: Iterable[Path] = ()) -> None:
        super().__init__(terms)
        self._paths = list(paths)

    def local_paths(self) -> list[Path]:
        return list(self._paths)


def read_words(words: Words | None, *, encoding: str = "utf-8-sig") -> Terms:
    """The distinct terms, in order, without the spaces around them.

    Args:
        words: A file with a term on each line, and perhaps its count and tag; or the terms themselves.
        encoding: The file's.
    """
    if isinstance(words, str | os.PathLike):
        return Terms(read_terms(words, encoding, "--words"), [Path(os.path.expanduser(words))])
    terms = dict.fromkeys(filter(None, map(str.strip, () if words is None else words)))
    return Terms(terms, words.local_paths() if isinstance(words, Terms) else ())


def read_terms(
    path: str | os.PathLike[str], encoding: str, flag: Literal["--words", "--dictionary"]
) -> dict[str, int]:
    """Each term of a file with its count, which is 1 where none is given.

    "Windows 10" and "云计算 5" have one shape, so the file as a whole decides which a line is.
    """
    place = f"{flag} {path}"
    lines = [(number, line) for number, line in numbered_lines(path, encoding, place) if line.strip(",; ")]
    headers = [index for index, (_, line) in enumerate(lines[:5]) if _HEADER.fullmatch(line)]
    entries = [_entry(place, *row) for row in lines[headers[0] + 1 if headers else 0 :]]
    if not entries:
        raise TokextError(f"{place}: the file is empty. Put one term on each line.")
    has_tail = _tails(entries, expected=flag == "--dictionary")
    counts: Counter[str] = Counter()
    for entry in entries:
        if (split := has_tail.get(entry.tail, True)) is None:
            raise TokextError(
                f"{place}, line {entry.number}: cannot tell whether the term is {entry.line!r} or "
                f"{entry.term!r}. Put a tab and a count after the term, as in {entry.line}<TAB>1."
            )
        counts[entry.term if split else entry.line] += entry.frequency if split else 1
    return dict(counts)


def _entry(place: str, number: int, line: str) -> _Entry:
    if "\t" in line:
        term, *rest = (field.strip() for field in line.split("\t"))
        first, *rest = " ".join(rest).split()
        numbers = [field for field in (first, *rest) if _NUMBER.fullmatch(field)]
        if not _NUMBER.fullmatch(first) and not _TAG.fullmatch(first):
            raise TokextError(
                f"{place}, line {number}: {line[:40]!r} is not TERM [COUNT] [TAG]. Put one term on each line."
            )
        count = numbers[0].replace(",", "").partition(".")[0][:15] if numbers else "1"
        return _Entry(number, line, term, int(count), "tabbed")
    match = _TAIL.fullmatch(line) if len(line) < _LONG_LINE else None
    if not match or not (match["count"] or match["tag"]):
        return _Entry(number, line, line, 1, "none")
    term, count, tag = match.groups("")
    # Scripts that are written without spaces have few terms that end in a space and a number.
    unspaced, known = term[-1] >= "\u0e00", bool(_TAG.fullmatch(tag))
    entry = _Entry(number, line, term, int(count or 1), "doubtful")
    if not count and unspaced and known:
        return entry._replace(tail="likely")
    if not count:
        return entry._replace(tail="unlikely") if unspaced else _Entry(number, line, line, 1, "none")
    if known and (unspaced or tag[0] in "nv" or tag == "eng"):
        return entry._replace(tail="sure")
    if tag and not known:
        return entry._replace(tail="likely" if unspaced and not tag.istitle() else "unlikely")
    return entry._replace(tail="likely") if unspaced else entry


def _tails(entries: list[_Entry], *, expected: bool) -> dict[str, bool | None]:
    """For each unsure kind of tail, whether it is cut off; None where that cannot be told.

    `expected` is for a dictionary, whose format has always been jieba's.
    """
    kinds = Counter(entry.tail for entry in entries)
    usual = (kinds["none"] + kinds["unlikely"]) * 4 <= len(entries)
    if kinds["sure"] or kinds["likely"]:
        return {
            "likely": bool(expected or usual or kinds["sure"]) or None,
            "doubtful": expected or usual or None,
            "unlikely": None,
        }
    if kinds["doubtful"] and usual and not kinds["tabbed"]:
        # A list of word frequencies is long and names each word once. A list of products does not.
        terms = {entry.term for entry in entries if " " not in entry.term}
        counted = len(terms) * 10 >= len(entries) * 9 and (expected or len(entries) >= 20)
        return {"doubtful": counted or None, "unlikely": None}
    return {"doubtful": None if expected and not kinds["tabbed"] else False, "unlikely": False}

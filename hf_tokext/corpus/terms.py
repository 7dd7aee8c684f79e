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
_NUMBER = re.compile(r"[0-9][0-9,]{0,18}(\.[0-9]+([eE]\+?[01]?[0-9])?)?")
_QUOTED = re.compile(r'".+"')
_HALF_QUOTED = re.compile(r'"[^"\t]+\t[^"\t]*"\t|[^"\t]*[^"\t\d]"\t')
_CSV_ROW = re.compile(r'("[^"]+")[,;]"?([0-9]+)"?(?:[,;]"?[A-Za-z]*"?)?')
_TOTAL = re.compile(r"(?i)(total|合计|总计)\t")
_HEADER = re.compile(r"(?i)\W*(words?|terms?|词语?|词条)\W+(count|freq|frequency|df|词频|频次)\b.*")
#: A longer line is not searched for a count. The caller refuses a term that is too long.
_LONG_LINE = 300


class _Entry(NamedTuple):
    """A parsed line. `tail` is how certain it is that the text after `term` is a count or a tag."""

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
        encoding: The file's encoding.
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
    lines = _body(numbered_lines(path, encoding, place))
    _check_columns(place, [(number, line) for number, line in lines if "\t" in line])
    entries = [_entry(*row) for row in lines]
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


def _body(numbered: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
    """Without blank lines and comments, nor the title, header and total that a spreadsheet adds."""
    lines = [row for row in numbered if row[1].strip(",; ") and not row[1].startswith(("# ", "```"))]
    for index, (number, line) in enumerate(lines[:5]):
        if _HEADER.fullmatch(line):
            lines = lines[index + 1 :]
            break
        # A title has no count, and a blank line sets it apart from lines that all have one.
        apart = index + 1 < len(lines) and lines[index + 1][0] > number + 1
        if apart and all(("\t" in text) == (at > index) for at, (_, text) in enumerate(lines)):
            lines = lines[index + 1 :]
            break
    if len(lines) > 2 and _TOTAL.match(lines[-1][1]):
        *counts, total = (_entry(*row).frequency for row in lines)
        return lines[:-1] if sum(counts) == total else lines
    return lines


def _check_columns(place: str, lines: list[tuple[int, str]]) -> None:
    """Raises if most lines have neither a count nor a tag in their second column.

    A few malformed counts are tolerated, because real lists have them.
    """
    seconds = [(number, line, _fields(line)[1]) for number, line in lines]
    odd = [row for row in seconds if not _NUMBER.match(row[2]) and not _TAG.fullmatch(row[2])]
    # A spreadsheet quotes a cell that holds a tab or a line break, which cuts the term in two here.
    cut = [row for row in seconds if _HALF_QUOTED.match(row[1])]
    if cut or len(odd) * 2 > len(lines):
        number, line, _ = (cut or odd)[0]
        raise TokextError(
            f"{place}, line {number}: {line[:40]!r} is not TERM [COUNT] [TAG]. Put one term on each line."
        )


def _fields(line: str) -> list[str]:
    fields = filter(None, map(str.strip, line.split("\t")))
    return [field[1:-1].replace('""', '"') if _QUOTED.fullmatch(field) else field for field in fields]


def _entry(number: int, line: str) -> _Entry:
    if "\t" in line:
        term, *rest = _fields(line)
        count = next((match[0] for field in rest if (match := _NUMBER.match(field))), "1")
        return _Entry(number, line, term, round(float(count.replace(",", ""))), "tabbed")
    if quoted := _CSV_ROW.fullmatch(line):
        return _entry(number, f"{quoted[1]}\t{quoted[2]}")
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
    """For each uncertain kind of tail (a count or tag after a term), whether to cut it; None if ambiguous.

    `expected` says that tails are the norm, as in a dictionary in jieba's format.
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

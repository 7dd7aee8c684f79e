"""Lists of terms: one on a line, in a table's column, or with counts and tags as jieba keeps them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

from ..errors import TokextError
from .records import is_number
from .rows import BLANK, Unused
from .tables import SEPARATORS, TITLE_LINES, find_header, read_table
from .text import file_lines

Words = str | os.PathLike[str] | Iterable[str]
#: A line's number and its cells, without the spaces around them.
_Row = tuple[int, list[str]]
_Item = TypeVar("_Item")

#: The most terms that can become tokens, and the most words of a segmenter's dictionary.
MAX_TERMS, MAX_DICTIONARY_WORDS = 100_000, 2_000_000
#: A longer term, in characters, is a sentence in the wrong file.
MAX_TERM = 100
#: No list of names such as "Windows 10" has this many different ones that all end in a number.
_LONG_LIST = 100
_HEADERS = {"term", "terms", "word", "words", "piece", "text", "词", "词语", "词条", "词汇", "术语"}
_TOTALS = {"total", "合计", "总计"}
_COUNT = re.compile(r"[0-9][0-9,]{0,18}(\.[0-9]+([eE]\+?[01]?[0-9])?)?")
# The parts of speech of jieba and ICTCLAS.
_TAG = r"[a-z]g?|n[rstzxwl][a-z]{0,2}|v[dniqfxl]|a[dnl]|u[djlvz]|r[rzy]|mq|df|eng|PER|LOC|ORG|TIME"
_JIEBA = re.compile(rf"(?P<term>.{{1,{MAX_TERM}}}?)(?: +(?P<count>[0-9]{{1,15}}))?(?: +(?P<tag>{_TAG}))?")
_HAN = re.compile("[\u3400-\u9fff]$")
_CSV_ROW = re.compile(r'^".+"$|^".+"[,;]|[^\d\s][,;] ?\d+([,;]\w*)?$')


class Terms(list[str]):
    """Distinct terms, in order. Those of a file remember it, and what became of its lines."""

    def __init__(self, counts: dict[str, int], path: Path | None, altered: Counter[str]) -> None:
        super().__init__(counts)
        #: The count that the file gives for each term, or 1.
        self.counts = counts
        #: The lines that were left out or shortened, by what happened to them.
        self.altered = altered
        self._path = path

    def local_paths(self) -> list[Path]:
        """Returns the file, so that no output replaces it."""
        return [self._path] if self._path else []

    @property
    def notes(self) -> tuple[str, ...]:
        """A line for the summary, unless every line of the file became a term as it stands."""
        counted = ", ".join(f"{number:,} {what}" for what, number in self.altered.items())
        return (f"{self._path} gave {len(self):,} terms. Of its lines: {counted}.",) if counted else ()


def read_words(words: Words | None, *, encoding: str = "utf-8-sig", flag: str = "--words") -> Terms:
    """The distinct terms, in order, without the spaces around them.

    Args:
        words: A file of terms, or the terms themselves.
        encoding: The file's encoding.
        flag: The option that named them, for messages.
    """
    if isinstance(words, Terms):
        return words
    if isinstance(words, str | os.PathLike):
        return read_terms(words, encoding, flag)
    given = _limited(flag, filter(None, map(str.strip, () if words is None else words)), MAX_TERMS)
    return Terms({_checked(flag, term): 1 for term in given}, None, Counter())


def read_terms(path: str | os.PathLike[str], encoding: str, flag: str) -> Terms:
    """Reads a file of terms by the rules in docs/corpora.md."""
    place, altered, is_dictionary = f"{flag} {path}", Counter[str](), flag == "--dictionary"
    separator = SEPARATORS.get(Path(path).suffix.lower()[1:])
    found = _rows(path, encoding, place, separator, altered)
    rows = _limited(place, found, MAX_DICTIONARY_WORDS if is_dictionary else MAX_TERMS)
    rows, column = _without_header(rows, altered, is_table=bool(separator))
    if (
        rows[2:]
        and rows[-1][1][0].casefold() in _TOTALS
        and sum(_count(c[1:]) for _, c in rows[:-1]) == _count(rows[-1][1][1:])
    ):
        altered["left out as a total"] += 1
        rows.pop()
    if not separator:
        rows = _split_jieba_lines(place, rows, is_dictionary)
    counts: dict[str, int] = {}
    for number, cells in rows:
        term, rest = "".join(cells[column : column + 1]), cells[column + 1 :]
        if not term or term in counts:
            altered["left out as repeats" if term else "left out with no term"] += 1
        elif any(rest) or any(cells[:column]):
            altered["read without a count, tag or other column"] += 1
        if term:
            counts[_checked(f"{place}, line {number}", term)] = counts.get(term, 0) + _count(rest)
    if not counts:
        raise TokextError(f"{place}: the file is empty. Put one term on each line.")
    if all(map(is_number, counts)) and any(cells[1:] and not is_number(cells[1]) for _, cells in rows):
        raise TokextError(
            f"{place}, line {rows[0][0]}: the first column holds only numbers. "
            "Put the terms first, or write `term` above their column."
        )
    return Terms(counts, Path(os.path.expanduser(path)), altered)


def _limited(place: str, items: Iterable[_Item], limit: int) -> list[_Item]:
    if len(taken := list(islice(items, limit + 1))) > limit:
        raise TokextError(f"{place}: over {limit:,} terms, which is the limit. Keep the most frequent.")
    return taken


def _checked(place: str, term: str) -> str:
    if len(term) > MAX_TERM or "\n" in term:
        fault = "a line break" if "\n" in term else f"over {MAX_TERM} characters"
        raise TokextError(f"{place}: {term[:20]!r}... has {fault}. Put one term on each line.")
    return term


def _count(cells: list[str]) -> int:
    found = next(filter(None, map(_COUNT.match, cells)), None)
    return round(float(found[0].replace(",", ""))) if found else 1


def _rows(
    path: str | os.PathLike[str], encoding: str, place: str, separator: str | None, altered: Counter[str]
) -> Iterator[_Row]:
    """Yields the rows that are neither blank, nor a comment, nor a table's title."""
    lines = file_lines(path, encoding, place)
    plain = ((number, line.lstrip().split("\t") if line.strip() else BLANK) for number, line in lines)
    for number, cells in read_table(lines, separator, _HEADERS) if separator else plain:
        if not isinstance(cells, Unused) and not cells[0].startswith(("# ", "```")):
            yield number, [cell.strip() for cell in cells]
        elif not isinstance(cells, Unused):
            altered["left out as comments"] += 1
        elif cells.fault:
            raise TokextError(f"{place}, line {number}: {cells.fault}")
        elif cells is not BLANK:
            altered[f"left out {cells.reason}"] += 1


def _without_header(rows: list[_Row], altered: Counter[str], *, is_table: bool) -> tuple[list[_Row], int]:
    """Returns the rows below a header that names the column of terms, and that column's index."""
    head = [(number, "\t".join(cells)) for number, cells in rows[:TITLE_LINES]]
    if (at := find_header(head, _HEADERS)) is None:
        return rows, 0
    names = [cell.casefold() for cell in rows[at][1]]
    # In a plain list, `term` is a term like any other, unless it stands above lines that all have columns.
    has_columns = is_table or all(len(cells) > 1 for _, cells in rows[at:])
    if not has_columns or _HEADERS.isdisjoint(names) or any(map(is_number, names)) or not rows[at + 1 :]:
        return rows, 0
    altered["left out as a header"] += at + 1
    return rows[at + 1 :], next(index for index, name in enumerate(names) if name in _HEADERS)


def _split_jieba_lines(place: str, rows: list[_Row], is_dictionary: bool) -> list[_Row]:
    """Splits the lines of a plain list as TERM [COUNT] [TAG], if the file plainly is jieba's.

    "波音 747" and "云计算 5" have one shape, so a file that could be either is refused.
    """
    if rows[2:] and len(rows[0][1]) == 1 and all(len(cells) > 1 for _, cells in rows[1:]):
        raise TokextError(
            f"{place}, line {rows[0][0]}: only this line has no tab. "
            "Delete it if it is a title, or put a tab after it."
        )
    tails: dict[int, re.Match[str]] = {}
    for number, cells in rows:
        if _CSV_ROW.search(cells[0][: 3 * MAX_TERM]) and (len(cells) == 1 or cells[0][0] == '"'):
            raise TokextError(
                f"{place}, line {number}: {cells[0][:40]!r} looks like a row of a table. If it is one, "
                "name the file .csv or .tsv. If it is one term, quote it in a .csv file."
            )
        match = _JIEBA.fullmatch(cells[0]) if len(cells) == 1 else None
        if match and (match["count"] or (match["tag"] and _HAN.search(match["term"]))):
            tails[number] = match
    chinese = {number: match for number, match in tails.items() if _HAN.search(match["term"])}
    is_usual = len(tails) * 2 > len(rows)
    is_tagged = any(match["count"] and (match["tag"] or is_dictionary) for match in chinese.values())
    counted = {match["term"] for match in tails.values() if match["count"]}
    if (is_tagged and (is_usual or is_dictionary)) or len(counted) >= max(_LONG_LIST, 0.9 * len(rows)):
        return [(n, list(tails[n].groups("")) if n in tails else cells) for n, cells in rows]
    doubtful = [number for number, match in chinese.items() if match["count"] or len(match["tag"]) > 1]
    for number in tails if is_usual else doubtful:
        line, term = tails[number][0], tails[number]["term"]
        raise TokextError(
            f"{place}, line {number}: cannot tell whether the term is {line!r} or {term!r}. If each line is "
            "one term, name the file .tsv. If not, put a tab between each term and what follows it."
        )
    return rows

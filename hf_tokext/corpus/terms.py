"""Reads lists of terms, excluded strings, control tokens and dictionary words."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

from ..errors import Message, Option, TokextError
from ..text import refuse_surrogates
from .records import folded, is_number
from .rows import BLANK, Unused
from .tables import SEPARATORS, TITLE_LINES, find_header, read_table
from .text import file_lines

Words = str | os.PathLike[str] | Iterable[str]
#: A line's number and its cells, without the spaces around them.
_Row = tuple[int, list[str]]
_Item = TypeVar("_Item")

#: The most terms that can become tokens or be excluded.
MAX_TERMS = 100_000
#: The most characters in a term. A longer line suggests that a corpus was passed as the list.
MAX_TERM = 100
#: The line limits for dictionaries and token files. Their lines may also have a count or a description after
#: the term.
_MAX_LINES = {"dictionary": 2_000_000, "token_file": 1_000_000}
#: If this many different lines of a list end in a number, the numbers are taken for counts, and not for parts
#: of names such as "Windows 10".
_LONG_LIST = 100
_HEADERS = ["term", "terms", "word", "words", "piece", "token", "tokens", "text"]
_HEADERS += ["词", "词语", "词条", "词汇", "术语"]
_COUNT = re.compile(r"[0-9][0-9,]{0,18}(\.[0-9]+([eE]\+?[01]?[0-9])?)?")
# Matches the part-of-speech tags of jieba and ICTCLAS.
_TAG = r"[a-z]g?|n[rstzxwl][a-z]{0,2}|v[dniqfxl]|a[dnl]|u[djlvz]|r[rzy]|mq|df|eng|PER|LOC|ORG|TIME"
_JIEBA = re.compile(rf"(?P<term>.{{1,{MAX_TERM}}}?)(?: +(?P<count>[0-9]{{1,15}}))?(?: +(?P<tag>{_TAG}))?")
_HAN = re.compile("[\u3400-\u9fff]$")
_CSV_ROW = re.compile(r'^".+"$|^".+"[,;]|[^\d\s][,;] ?\d+([,;]\w*)?$|^\d+[,;] ?[^\d\s]')
_SEVERAL_TOKENS = re.compile(r"""[>\]].*[<\[]|(?<![<|])[,;，；、]|^[\[{]["']""")


class Terms(list[str]):
    """A list of distinct terms. If they come from a file, it also records the path and the altered lines."""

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
        """A note on the lines that were left out or shortened, if there were any."""
        counted = ", ".join(f"{number:,} {what}" for what, number in self.altered.items())
        return (f"{self._path} gave {len(self):,} terms. Of its lines: {counted}.",) if counted else ()


def read_words(words: Words | None, *, option: str = "words", column: str | None = None) -> Terms:
    """Returns the distinct terms, in order, without the spaces around them.

    Args:
        words: A file of terms, which is read by the rules in docs/corpora.md, or the terms themselves.
        option: The name of the parameter that gave them.
        column: The header of a table's column of terms, or that column's number if there is no header.
    """
    if isinstance(words, Terms):
        return words
    if not isinstance(words, str | os.PathLike):
        given = _limited(
            Option(option), filter(None, map(str.strip, () if words is None else words)), MAX_TERMS
        )
        return Terms({_checked(term, Option(option)): 1 for term in given}, None, Counter())
    counts: dict[str, int] = {}
    altered = Counter[str]()
    for _, (term, *rest) in _entries(words, option, column, altered):
        if term in counts:
            altered["left out as repeats"] += 1
        elif any(rest):
            altered["read without a count, tag or other column"] += 1
        count = next(filter(None, map(_COUNT.match, rest)), ["1"])[0]
        counts[term] = counts.get(term, 0) + round(float(count.replace(",", "")))
    return Terms(counts, Path(os.path.expanduser(words)), altered)


def read_tokens(path: str | os.PathLike[str], column: str | None = None) -> dict[str, str]:
    """Reads each control token of a file with its description, which is empty where the line has none."""
    described: dict[str, str] = {}
    for number, (token, *rest) in _entries(path, "token_file", column, Counter()):
        if fault := control_token_fault(token):
            raise TokextError(
                Option("token_file", str(path)),
                f", line {number}: {token[:40]!r} {fault}. "
                "Write one token such as <|audio_0|> on each line, and any description after a tab.",
            )
        description = " ".join(cell for cell in rest if cell and not is_number(cell))
        described[token] = description or described.get(token, "")
    return described


def control_token_fault(text: str) -> str | None:
    """Says why a text cannot be a new control token."""
    if _SEVERAL_TOKENS.search(text):
        return "looks like a list, not one token"
    if " " in text or not text.isprintable():
        return "holds a space or a character that does not print"
    if text.isalpha() or is_number(text) or len(text) == 1:
        return "is plain text or a number, which decoding would then drop"
    return None


def _limited(place: Option, items: Iterable[_Item], limit: int) -> list[_Item]:
    if len(taken := list(islice(items, limit + 1))) > limit:
        raise TokextError(place, f": over {limit:,} terms, which is the limit. Keep the most frequent.")
    return taken


def _checked(term: str, *place: str | Option) -> str:
    refuse_surrogates(term)
    if len(term) > MAX_TERM or "\n" in term:
        fault = "a line break" if "\n" in term else f"over {MAX_TERM} characters"
        raise TokextError(*place, f": {term[:20]!r}... has {fault}. Put one term on each line.")
    return term


def _entries(
    path: str | os.PathLike[str], option: str, column: str | None, altered: Counter[str]
) -> Iterator[_Row]:
    """Yields each row that has a term, with the term as its first cell."""
    place, names, index = Option(option, str(path)), [folded(column or "term"), *_HEADERS], 0
    separator = SEPARATORS.get(Path(path).suffix.lower()[1:], "\t" if option == "token_file" else None)
    rows = _limited(place, _rows(path, place, separator, names, altered), _MAX_LINES.get(option, MAX_TERMS))
    at = find_header([(number, "\t".join(cells)) for number, cells in rows[:TITLE_LINES]], names) or 0
    header = [folded(cell) for cell in rows[at][1]] if rows[at + 1 :] else []
    # A first line such as `term` is a header only in a table, or above lines that all have several columns.
    is_table = separator or (names[0] in header and column) or all(len(cells) > 1 for _, cells in rows[at:])
    if is_table and not any(map(is_number, header)) and (known := [name for name in names if name in header]):
        altered["left out as a header"] += at + 1
        rows, index = rows[at + 1 :], header.index(known[0])
    elif column and re.fullmatch("[1-9][0-9]?", column):
        index = int(column) - 1
    elif not separator and (split := _jieba_rows(place, rows)):
        rows = split
    elif rows:
        _require_first_column(place, rows, is_table=bool(separator))
    filled = [(number, cells) for number, cells in rows if any(cells[index : index + 1])]
    if not filled:
        cause = f"column {index + 1} is empty" if rows else "the file is empty"
        raise TokextError(place, f": {cause}. Put one term on each line.")
    if _is_numbering(rows, index) and any(not is_number(cell) for cell in rows[-1][1] if cell):
        raise TokextError(
            place,
            f", line {rows[-1][0]}: column {index + 1} holds only numbers. "
            "Delete any title, and write `term` above the column to read.",
        )
    altered += Counter({"left out with no term": len(rows) - len(filled)})
    for number, cells in filled:
        yield number, [_checked(cells[index], place, f", line {number}"), *cells[index + 1 :], *cells[:index]]


def _rows(
    path: str | os.PathLike[str],
    place: Option,
    separator: str | None,
    names: list[str],
    altered: Counter[str],
) -> Iterator[_Row]:
    """Yields the rows that are neither blank, nor a comment, nor a table's title."""
    lines = file_lines(path, None, place)
    plain = ((number, line.lstrip().split("\t") if line.strip() else BLANK) for number, line in lines)
    for number, cells in read_table(lines, separator, names) if separator else plain:
        if not isinstance(cells, Unused) and not cells[0].startswith(("# ", "```")):
            yield number, [cell.strip() for cell in cells]
        elif not isinstance(cells, Unused):
            altered["left out as comments"] += 1
        elif cells.fault:
            raise TokextError(place, f", line {number}: ", *cells.fault)
        elif cells is not BLANK:
            altered[f"left out {cells.reason}"] += 1


def _require_first_column(place: Option, rows: list[_Row], *, is_table: bool) -> None:
    """Raises an error asking for --list-column, unless the terms are clearly a headerless first column."""
    (number, first), others = rows[0], [cell for _, cells in rows for cell in cells[1:] if cell]
    if place.name in _MAX_LINES:
        is_plain = place.name == "dictionary" or not re.fullmatch(r"[\w ]*", first[0])
    else:
        # A first row that has a count is not a header.
        is_plain = any(first[1:]) and all(map(_COUNT.match, others)) if others else not is_table
    if not is_plain:
        guess = int(any(first[1:]) and _is_numbering(rows, 0))
        raise TokextError(
            place,
            f", line {number}: which column is the list, and is {' | '.join(first)[:60]!r} a header? "
            "If it is, name the column, as in ",
            Option("list_column", first[guess][:40]),
            ". If not, give the column's number, as in ",
            Option("list_column", str(guess + 1)),
            ".",
        )


def _is_numbering(rows: list[_Row], index: int) -> bool:
    """Says whether a column only numbers the rows, or is empty, below a possible header."""
    return all(is_number("".join(cells[index : index + 1]) or "0") for _, cells in rows[1:] or rows)


def _jieba_rows(place: Option, rows: list[_Row]) -> list[_Row] | None:
    """Splits the lines of a plain list as TERM [COUNT] [TAG], if the file is clearly in jieba's format.

    The term "波音 747" looks like the term and count "云计算 5", so a file that could be either is refused.
    """
    is_dictionary = place.name == "dictionary"
    whole: Message = ("name the file .tsv",) if is_dictionary else ("pass ", Option("list_column", "1"))
    tails: dict[int, re.Match[str]] = {}
    for number, cells in rows:
        if _CSV_ROW.search(cells[0][: 3 * MAX_TERM]) and (len(cells) == 1 or cells[0][0] == '"'):
            raise TokextError(
                place,
                f", line {number}: {cells[0][:40]!r} looks like a row of a table. If it is one, "
                "name the file .csv or .tsv. If it is one term, ",
                *whole,
                ".",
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
            place,
            f", line {number}: cannot tell whether the term is {line!r} or {term!r}. "
            "If each line is one term, ",
            *whole,
            ". If not, put a tab between each term and what follows it.",
        )
    return None

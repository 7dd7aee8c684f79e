"""CSV and TSV. A cell stays the text that it is: 007 and NA are not converted."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from ..errors import TokextError
from .columns import KNOWN, choose_columns, find_column
from .records import folded, record_text
from .rows import BLANK, PEEK, Counts, Row, Unused

Record = tuple[int, list[str] | Unused]

_NUMBER = re.compile(r"[\s\d.,eE+%-]*")
_SENTENCE = re.compile(r"[。！？，]|\w \w.*[.!?]$|.{60}")
_POSITION = re.compile(r"column \d+")
_HEADER_CURE = "The first line must name the columns: delete any title above them."
#: How many lines are searched for a header below a title.
_TITLE_LINES = 10


def csv_rows(
    place: str, lines: Iterable[Row], separator: str, wanted: Sequence[str], counts: Counts
) -> Iterator[Row]:
    lines = iter(lines)
    head = list(islice(lines, _TITLE_LINES))
    start = _header_line(head, separator, wanted)
    for number, line in head[:start]:
        yield number, Unused("above the header") if _cells(line, separator) else BLANK
    records = _records(chain(head[start:], lines), separator)
    for number, first in records:
        if isinstance(first, Unused):
            raise TokextError(f"{place}, line {number}: {first.fault}")
        if any(name.strip() for name in first):
            break
    else:
        return
    ahead = list(islice(records, PEEK))
    rows = [row for _, row in ahead if isinstance(row, list)]
    names = [name.strip() or f"column {index}" for index, name in enumerate(first, 1)]
    if _is_header(names, rows, wanted):
        header = ", ".join(name[:40] for name in names[:30])
        # Text under an empty header cell suggests that the first line is a title, so no column is guessed.
        titled = any(not name.strip() and _words(rows, index) for index, name in enumerate(first))
    else:
        header, titled, names = "", False, [f"column {index}" for index in range(1, len(first) + 1)]
        ahead.insert(0, (number, first))
        rows.insert(0, first)
    if header not in counts.headers:
        counts.headers.append(header)
    # Of two columns with one name, the second goes by its position.
    names = [f"column {at + 1}" if name in names[:at] else name for at, name in enumerate(names)]
    texts = {
        name: at
        for at, name in enumerate(names)
        if folded(name) in KNOWN or (not titled and _words(rows, at) * 2 > len(_filled(rows, at)))
    }
    sample = [{name: row[at] for name, at in texts.items() if at < len(row)} for row in rows]
    try:
        columns = choose_columns(place, [dict.fromkeys(names), *sample], wanted, counts)
    except TokextError as error:
        raise TokextError(f"{error} {_HEADER_CURE}") from None
    for number, row in chain(ahead, records):
        if isinstance(row, Unused):
            yield number, row
        elif not any(cell.strip() for cell in row):
            yield number, BLANK
        elif any(cell.strip() for cell in row[len(names) :]):
            fault = f"{len(row)} fields under a header of {len(names)}. Quote text that holds the separator."
            yield number, Unused("with too many fields", f"{fault} {_HEADER_CURE}")
        else:
            yield number, record_text(dict(zip(names, row, strict=False)), columns)


def _header_line(head: list[Row], separator: str, wanted: Sequence[str]) -> int:
    """The index of the first line that names a column of text, if only narrower lines stand above it."""
    known = {*map(folded, wanted)} or KNOWN
    for index, (_, line) in enumerate(head):
        if isinstance(line, Unused):
            break
        delimiter = _dialect(line, separator)["delimiter"]
        if not known.isdisjoint(cells := _cells(line, delimiter)):
            narrower = all(len(_cells(above, delimiter)) < len(cells) for _, above in head[:index])
            return index if narrower and not any(map(_is_number, cells)) else 0
    return 0


def _cells(line: str | Unused, delimiter: str) -> list[str]:
    return [cell for part in str(line).split(delimiter) if (cell := folded(part).strip('"'))]


def _is_header(names: list[str], rows: list[list[str]], wanted: Sequence[str]) -> bool:
    """The first row is a header unless it holds a sentence, or a number above numbers."""
    if wanted:
        named = all(find_column(names, name) for name in wanted)
        return named or not all(_POSITION.fullmatch(folded(name)) for name in wanted)
    # pandas numbers the columns that have no names.
    numbered = [name for name in names if not _POSITION.fullmatch(name)]
    if not KNOWN.isdisjoint(map(folded, names)) or numbered == list(map(str, range(len(numbered)))):
        return True
    return not any(
        _SENTENCE.search(name[:100]) or (_is_number(name) and _words(rows, at) * 2 <= len(_filled(rows, at)))
        for at, name in enumerate(names)
    )


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and any(map(str.isdigit, cell))


def _filled(rows: list[list[str]], index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row) and row[index].strip()]


def _words(rows: list[list[str]], index: int) -> int:
    """How many of a column's cells hold more than a number. A column of numbers often has an n/a."""
    return sum(not _NUMBER.fullmatch(cell) for cell in _filled(rows, index))


def _records(lines: Iterable[Row], separator: str) -> Iterator[Record]:
    lines = iter(lines)
    first = next((row for row in lines if isinstance(row[1], Unused) or row[1].strip()), None)
    if first is None:
        return
    style = _dialect(first[1], separator) if isinstance(first[1], str) else {}
    tabs, width = style.get("delimiter") == "\t", str(first[1]).count("\t") + 1
    lines = chain([first], lines)
    taken: list[Row] = []

    def feed() -> Iterator[str]:
        for row in lines:
            taken.append(row)
            yield row[1] if isinstance(row[1], str) else "\n"

    reader = csv.reader(feed(), strict=True, **style)
    while True:
        taken.clear()
        record: list[str] | Unused
        # The limit is the whole process's, so it is lifted only while a record is parsed.
        limit = csv.field_size_limit(2**31 - 1)
        try:
            record = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            record = Unused("badly quoted", f'bad quoting ({error}). Write a quote inside quotes as "".')
        finally:
            csv.field_size_limit(limit)
        if tabs and (isinstance(record, Unused) or _quotes_span_rows(record, taken, width)):
            # Spreadsheets quote their TSV and most programs do not: this quote is part of the text.
            for number, line in chain(taken, lines):
                yield number, line.removesuffix("\n").split("\t") if isinstance(line, str) else line
            return
        unreadable = ((number, line) for number, line in taken if isinstance(line, Unused))
        yield next(unreadable, (taken[0][0], record))


def _quotes_span_rows(record: list[str], lines: list[Row], width: int) -> bool:
    """Whether a record's quotes are stray characters that made one record out of several TSV rows.

    They are if each line is as wide as the header, and the first cells are all numbers or all text.
    """
    if width == 1 or (len(lines) == 1 and len(record) >= width):
        return False
    rows = [line.split("\t") for _, line in lines if isinstance(line, str) and line.strip()]
    if not rows or any(len(row) != width or not row[0].strip() for row in rows):
        return False
    return len({_is_number(row[0]) for row in rows}) == 1


def _dialect(header: str, separator: str) -> dict[str, Any]:
    if separator == "\t" and "\t" in header:
        return {"delimiter": "\t"}
    try:
        dialect = csv.Sniffer().sniff(header[:4096], ",;\t|")
    except csv.Error:
        # A single column has no separator to find.
        return {"delimiter": separator}
    return {"delimiter": dialect.delimiter, "skipinitialspace": dialect.skipinitialspace}

"""CSV, TSV, Parquet and Arrow. A cell stays the text that it is: 007 and NA are not converted."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

from ..errors import TokextError
from .rows import BLANK, NO_TEXT, PEEK, Row, Unused, choose_column, text_of

_NUMBER = re.compile(r"[\s\d.,eE+%-]*")
_HEADER_CURE = "The first line must name the columns: delete any title above them."


def csv_rows(place: str, lines: Iterable[Row], separator: str, wanted: str | None) -> Iterator[Row]:
    records = _csv_records(lines, separator)
    for number, header in records:
        if isinstance(header, Unused):
            raise TokextError(f"{place}, line {number}: {header.fault}")
        if any(name.strip() for name in header):
            break
    else:
        return
    names = [name.strip() or f"column {index}" for index, name in enumerate(header, 1)]
    ahead = list(islice(records, PEEK))
    rows = [row for _, row in ahead if isinstance(row, list)]
    strings = {name for index, name in enumerate(names) if _holds_text(rows, index)}
    # Words under no name mean that the first line was a title, so no column is the only one of text.
    unnamed = {name for name, given in zip(names, header, strict=True) if not given.strip()}
    if any(_cells(rows, names.index(name), words=True) for name in unnamed):
        strings = set()
    try:
        column = names.index(choose_column(place, names, strings, wanted))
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
            yield number, row[column] if column < len(row) else NO_TEXT


def _cells(rows: list[list[str]], index: int, *, words: bool = False) -> int:
    """How many of a column's cells are filled, or hold more than a number."""
    filled = [row[index] for row in rows if index < len(row) and row[index].strip()]
    return sum(not _NUMBER.fullmatch(cell) for cell in filled) if words else len(filled)


def _holds_text(rows: list[list[str]], index: int) -> bool:
    """Most of it must, since a column of numbers often has an n/a."""
    return _cells(rows, index, words=True) * 2 > _cells(rows, index)


def _csv_records(lines: Iterable[Row], separator: str) -> Iterator[tuple[int, list[str] | Unused]]:
    csv.field_size_limit(2**31 - 1)
    lines = iter(lines)
    first = next((row for row in lines if isinstance(row[1], Unused) or row[1].strip()), None)
    if first is None:
        return
    style = _style(first[1], separator) if isinstance(first[1], str) else {}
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
        try:
            record = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if style.get("delimiter") == "\t":
                # Spreadsheets quote their TSV and most programs do not: this quote is part of the text.
                for number, line in chain(taken, lines):
                    yield number, line.removesuffix("\n").split("\t") if isinstance(line, str) else line
                return
            record = Unused("badly quoted", f'bad quoting ({error}). Write a quote inside quotes as "".')
        unreadable = ((number, line) for number, line in taken if isinstance(line, Unused))
        yield next(unreadable, (taken[0][0], record))


def _style(header: str, separator: str) -> dict[str, Any]:
    try:
        dialect = csv.Sniffer().sniff(header[:4096], ",;\t|")
    except csv.Error:
        # A single column has no separator to find.
        return {"delimiter": separator}
    return {"delimiter": dialect.delimiter, "skipinitialspace": dialect.skipinitialspace}


def parquet_rows(place: str, stream: IO[bytes], wanted: str | None) -> Iterator[Row]:
    import pyarrow.parquet as pq

    # Parquet's index is at its end.
    stream = stream if stream.seekable() else io.BytesIO(stream.read())
    file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    column = _arrow_column(place, file.schema_arrow, wanted)
    yield from _arrow_cells(file.iter_batches(256, columns=[column], use_threads=False), column)


def arrow_rows(place: str, stream: IO[bytes], wanted: str | None) -> Iterator[Row]:
    """A shard of a saved Dataset."""
    import pyarrow as pa

    batches = pa.ipc.open_stream(stream)
    yield from _arrow_cells(batches, _arrow_column(place, batches.schema, wanted))


def _arrow_column(place: str, schema: Any, wanted: str | None) -> str:
    kinds = {field.name: str(getattr(field.type, "value_type", None) or field.type) for field in schema}
    flat = {field.name for field in schema if not field.type.num_fields}
    strings = [name for name in flat if kinds[name] in ("string", "large_string", "string_view")]
    return choose_column(place, schema.names, strings, wanted)


def _arrow_cells(batches: Iterable[Any], column: str) -> Iterator[Row]:
    return enumerate((text_of(cell) for batch in batches for cell in batch.column(column).to_pylist()), 1)

"""Tables: CSV, TSV, Parquet and Arrow. A CSV cell stays text, so 007 and NA are not converted."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any

from ..errors import TokextError
from .records import (
    KNOWN,
    choose_columns,
    find_column,
    folded,
    is_number,
    record_rows,
    table_records,
    top_columns,
)
from .rows import BLANK, PEEK, Counts, Options, RecordReader, Row, Unused, is_filled, peek

#: A row's line number and its cells.
Cells = tuple[int, list[str] | Unused]

SEPARATORS = {"csv": ",", "tsv": "\t"}
#: How many lines are searched for a header below a title.
TITLE_LINES = 10
#: The name of a column that has no header.
POSITION = re.compile(r"column \d+")
_NO_NAME = re.compile(r"[。！？，]|\w \w.*[.!?]$|\w@\w|://|.{60}")
_HEADER_CURE = "The first line must name the columns: delete any title above them."


def find_header(lines: Sequence[Row], names: Collection[str]) -> int | None:
    """Finds the header: the first line with one of `names` as a cell and more cells than any above it."""
    widest = 0
    for index, (_, line) in enumerate(lines):
        cells = [cell for part in re.split("[,;\t|]", str(line)) if (cell := folded(part).strip('"'))]
        if isinstance(line, str) and len(cells) > widest and any(cell in names for cell in cells):
            return index
        widest = max(widest, len(cells))
    return None


def read_table(lines: Iterable[Row], separator: str, names: Collection[str]) -> Iterator[Cells]:
    """Yields the rows of a table. Lines above a header that has one of `names` are a title, and left out.

    If `separator` is ",", the first line decides between a comma, a semicolon, a tab and "|".
    """
    head, lines = peek(lines, TITLE_LINES)
    for number, line in islice(lines, find_header(head, names) or 0):
        yield number, Unused("above the header") if str(line).strip(",; \t\n") else BLANK
    head, lines = peek(lines, 1, is_filled)
    first, spaces = str(head[0][1]) if head else "", False
    if separator == ",":
        # A single column has no separator to find.
        with suppress(csv.Error):
            dialect = csv.Sniffer().sniff(first[:4096], ",;\t|")
            separator, spaces = dialect.delimiter, dialect.skipinitialspace
    for number, cells in _split(lines, first.count("\t"), delimiter=separator, skipinitialspace=spaces):
        yield number, cells if isinstance(cells, Unused) or any(map(str.strip, cells)) else BLANK


def _split(lines: Iterator[Row], tabs: int, **dialect: Any) -> Iterator[Cells]:
    """Splits lines into cells. `tabs` is how many tabs the first line has."""
    taken: list[Row] = []

    def feed() -> Iterator[str]:
        for row in lines:
            taken.append(row)
            yield row[1] if isinstance(row[1], str) else "\n"

    reader = csv.reader(feed(), strict=True, **dialect)
    while True:
        taken.clear()
        cells: list[str] | Unused
        # csv's size limit applies to the whole process, so it is lifted only while a row is parsed.
        limit = csv.field_size_limit(2**31 - 1)
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cells = Unused("badly quoted", (f'bad quoting ({error}). Write a quote inside quotes as "".',))
        finally:
            csv.field_size_limit(limit)
        if dialect["delimiter"] == "\t" and (isinstance(cells, Unused) or _joins_rows(cells, taken, tabs)):
            # Spreadsheets quote TSV cells, and most programs do not. In this file, quotes are plain text.
            for number, line in chain(taken, lines):
                yield number, line.removesuffix("\n").split("\t") if isinstance(line, str) else line
            return
        unreadable = ((number, line) for number, line in taken if isinstance(line, Unused))
        yield next(unreadable, (taken[0][0], cells))


def _joins_rows(cells: list[str], lines: list[Row], tabs: int) -> bool:
    """Says whether treating quotation marks as CSV quoting has wrongly merged TSV lines or cells."""
    if not tabs or (len(lines) == 1 and len(cells) > tabs):
        return False
    rows = [line.split("\t") for _, line in lines if isinstance(line, str) and line.strip()]
    return all(len(row) == tabs + 1 for row in rows) and len({not is_number(row[0]) for row in rows}) == 1


def csv_rows(
    place: str, lines: Iterable[Row], separator: str, options: Options, counts: Counts
) -> Iterator[Row]:
    head, lines = peek(lines, TITLE_LINES)
    names = {*map(folded, options.columns)} or KNOWN
    if (header := find_header(head, names)) is not None:
        separator = "\t" if "\t" in str(head[header][1]) else ","
    table = read_table(lines, separator, names)
    try:
        yield from record_rows(place, _csv_records(table, options.columns, counts), options, counts)
    except TokextError as error:
        raise TokextError(*error.args, " ", _HEADER_CURE) from None


def _csv_records(table: Iterable[Cells], wanted: Sequence[str], counts: Counts) -> Iterator[tuple[int, Any]]:
    names: list[str] = []
    for number, cells in table:
        if isinstance(cells, Unused):
            yield number, cells
            continue
        if not names:
            has_header = _is_header(cells, wanted)
            for position, name in enumerate(map(str.strip, cells), 1):
                names.append(name if has_header and name and name not in names else f"column {position}")
            header = ", ".join(name[:40] for name in names[:30]) if has_header else ""
            counts.headers = list(dict.fromkeys([*counts.headers, header]))
            if has_header:
                continue
        if any(map(str.strip, cells[len(names) :])):
            fault = (
                f"{len(cells)} fields under a header of {len(names)}. Quote text that holds the separator."
            )
            yield number, Unused("with too many fields", (fault, " ", _HEADER_CURE))
        else:
            yield number, dict.fromkeys(names) | dict(zip(names, cells, strict=False))


def _is_header(cells: list[str], wanted: Sequence[str]) -> bool:
    """Says whether the first row is a header. It is not if it holds a number, a sentence or an address."""
    if wanted:
        return not all(POSITION.fullmatch(folded(name)) for name in wanted) or not cells[0].strip()
    names = [name for cell in cells if (name := folded(cell))]
    # pandas numbers the columns that have no names.
    if not KNOWN.isdisjoint(names) or names == list(map(str, range(len(names)))):
        return True
    return not any(is_number(name) or _NO_NAME.search(name[:100]) for name in names)


def arrow_rows(place: str, stream: IO[bytes], kind: str, options: Options, counts: Counts) -> Iterator[Row]:
    """Returns the rows of a Parquet file, or of one shard of a saved Dataset."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if kind == "parquet":
        # Parquet's index is at the end of the file, so an unseekable stream is read into memory.
        stream = stream if stream.seekable() else io.BytesIO(stream.read())
        file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        columns = parquet_columns(place, file, options.columns, counts)
        present = top_columns(columns, file.schema_arrow.names)
        batches = file.iter_batches(256, columns=present, use_threads=False)
    else:
        shard = pa.ipc.open_stream(stream)
        first, batches = peek(shard, 1, len)
        columns = _columns(place, shard.schema, first, options.columns, counts)
    return batch_rows(batches, columns, options.read_record)


def parquet_columns(place: str, file: Any, wanted: Sequence[str], counts: Counts) -> tuple[str, ...]:
    return _columns(place, file.schema_arrow, file.iter_batches(PEEK, use_threads=False), wanted, counts)


def batch_rows(batches: Iterable[Any], columns: Sequence[str], read_record: RecordReader) -> Iterator[Row]:
    tables = (batch.select(top_columns(columns, batch.schema.names)) for batch in batches)
    return enumerate((read_record(record, columns) for table in tables for record in table_records(table)), 1)


def _columns(
    place: str, schema: Any, batches: Iterable[Any], wanted: Sequence[str], counts: Counts
) -> tuple[str, ...]:
    """Chooses the columns by name if possible, since reading `batches` may load whole images."""
    sample = [dict.fromkeys(schema.names)]
    has_list = any("list" in str(field.type) for field in schema)
    if not all(find_column(schema.names, name) for name in wanted or ["text"]) or (has_list and not wanted):
        textual = [field.name for field in schema if re.search("string|json", str(field.type))]
        sample += [row for batch in islice(batches, 1) for row in batch[:PEEK].select(textual).to_pylist()]
    return choose_columns(place, sample, wanted, counts)

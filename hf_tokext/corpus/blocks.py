"""Blocks of a corpus that worker processes read independently, giving the same documents as `Corpus`.

Arrow parses a block, about three times as fast as the row reader of `Corpus`. If the block holds anything
unusual, such as a broken record, the row reader parses it instead, so the two cannot disagree.
"""

import codecs
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from .json_files import parse_line
from .local_files import Part, decompressed, read_errors
from .records import ENCODED, folded, top_columns
from .rows import BLANK, NO_TEXT, Options, Row, RowFilter
from .tables import batch_rows
from .text import read_lines, text_rows

#: The approximate size of the block of a file that a worker reads at once.
BLOCK_BYTES = 1 << 20


class BlockCounts(NamedTuple):
    #: The index of the block's source in the corpus.
    source: int
    documents: int
    bytes: int
    skipped: Counter[str]


class Batch(NamedTuple):
    texts: pa.LargeStringArray
    skipped: Counter[str]
    #: Each text's row number within the block, for error messages. It is empty if Arrow parsed the block.
    numbers: Sequence[int] = ()

    def counts(self, source: int) -> BlockCounts:
        size = self.texts.view(pa.large_binary()).total_values_length
        return BlockCounts(source, len(self.texts), size, self.skipped)


@dataclass(frozen=True)
class Ready:
    """Documents that the main process has read."""

    source: int
    batch: Batch
    part: Part

    @property
    def size(self) -> int:
        return int(self.batch.texts.nbytes)

    def read(self) -> Batch:
        return self.batch

    def place(self, number: int) -> str:
        return self.part.place(number)


@dataclass(frozen=True)
class Lines:
    """The lines of a UTF-8 file that begin within `size` bytes of `start`. With `columns` they are JSON.

    A worker cannot seek in a compressed file, so the main process passes its lines as `data`.
    """

    source: int
    options: Options
    path: Path
    columns: tuple[str, ...]
    start: int
    size: int
    data: bytes | None = None

    def read(self) -> Batch:
        with read_errors(str(self.path)):
            start, data = self._load() if self.data is None else (self.start, self.data)
            data = data if start else data.removeprefix(codecs.BOM_UTF8)
            if batch := _filter_column(self._parse_with_arrow(data), self.options.row_filter):
                return batch
            # The reader strips one byte-order mark. Give it an extra one, so that a U+FEFF at the start of
            # `data`, which is part of the text, survives.
            rows = read_lines(io.BytesIO(codecs.BOM_UTF8 + data), "utf-8-sig")
            if self.columns:
                rows = (
                    (number, self.options.read_record(parse_line(line), self.columns))
                    for number, line in rows
                )
            else:
                rows = text_rows(rows, None)
            return _filter_rows(rows, self.options.row_filter, self.place)

    def _load(self) -> tuple[int, bytes]:
        with self.path.open("rb") as file:
            if self.start:
                file.seek(self.start - 1)
                file.readline(self.size + 1)
            start, end = file.tell(), self.start + self.size
            if start >= end:
                return start, b""
            data = file.read(end - start)
            return start, data if data.endswith(b"\n") else data + file.readline()

    def _parse_with_arrow(self, data: bytes) -> pa.Array | None:
        if self.columns and not _is_plain(self.columns):
            return None
        if not data:
            return pa.array([], pa.large_string())
        whole = pa.LargeStringArray.from_buffers(1, *map(pa.py_buffer, (np.array([0, len(data)]), data)))
        try:
            whole.validate(full=True)
            return _json_column(data, self.columns[0]) if self.columns else _text_lines(data, whole)
        except pa.ArrowException:
            return None

    def place(self, number: int) -> str:
        """Returns the file name and line number for line `number` of this block, for error messages."""
        start, count, last = self._load()[0] if self.data is None else self.start, 0, b""
        with decompressed(self.path) as file:
            while start and (data := file.read(min(start, BLOCK_BYTES))):
                count += data.count(b"\n") + data.count(b"\r") - (last + data).count(b"\r\n")
                start, last = start - len(data), data[-1:]
        return f"{self.path}, line {count + number}"


@dataclass(frozen=True)
class RowGroup:
    """Row group number `index` of a Parquet file."""

    source: int
    options: Options
    path: Path
    columns: tuple[str, ...]
    index: int
    rows_before: int
    size: int

    def read(self) -> Batch:
        with read_errors(str(self.path)), pq.ParquetFile(self.path, pre_buffer=False) as file:
            present = top_columns(self.columns, file.schema_arrow.names)
            table, texts = file.read_row_group(self.index, present, use_threads=False), None
            if _is_plain(self.columns):
                texts = table[0].cast(pa.large_string()).combine_chunks()
                texts.validate(full=True)
            rows = batch_rows(table.to_batches(256), self.columns, self.options.read_record)
            return _filter_column(texts, self.options.row_filter) or _filter_rows(
                rows, self.options.row_filter, self.place
            )

    def place(self, number: int) -> str:
        return f"{self.path}, row {self.rows_before + number}"


Block = Ready | Lines | RowGroup


def _is_plain(columns: tuple[str, ...]) -> bool:
    """Says whether the document is simply one column's string, which needs no joining or decoding."""
    return len(columns) == 1 and "." not in columns[0] and folded(columns[0]) not in ENCODED


def ready_blocks(source: int, part: Part, row_filter: RowFilter) -> Iterator[Ready]:
    while len((batch := _filter_rows(part.rows, row_filter, part.place, BLOCK_BYTES)).texts) or batch.skipped:
        # The block may be pickled for a worker, and an open reader cannot be.
        yield Ready(source, batch, part._replace(rows=iter(())))


def _filter_rows(
    rows: Iterable[Row], row_filter: RowFilter, place: Callable[[int], str], enough: int = 0
) -> Batch:
    """Returns the documents among `rows`. With `enough`, it stops after that many bytes."""
    texts, numbers, total, skipped = [], [], 0, Counter[str]()
    for row in rows:
        if size := row_filter.measure(row, skipped, place):
            texts.append(str(row[1]).encode())
            numbers.append(row[0])
            if 0 < enough <= (total := total + size):
                break
    return Batch(pa.array(texts, pa.large_binary()).view(pa.large_string()), skipped, numbers)


def _filter_column(texts: Any, row_filter: RowFilter) -> Batch | None:
    """Drops the blank texts. Returns None if the slower row-by-row reader must handle the block."""
    if texts is None:
        return None
    sizes = np.diff(np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, texts.offset * 8))
    if sizes.max(initial=0) > row_filter.max_bytes:
        return None
    unused = (sizes == 0) | pc.utf8_is_space(texts).fill_null(True).to_numpy(zero_copy_only=False)
    skipped = Counter({NO_TEXT.reason: texts.null_count, BLANK.reason: int(unused.sum()) - texts.null_count})
    return Batch(texts.filter(~unused) if unused.any() else texts, +skipped)


def _json_column(data: bytes, column: str) -> pa.Array | None:
    # Arrow accepts several JSON values on a line, so make sure that each line is one object.
    raw = np.frombuffer(data, np.uint8)
    starts = np.flatnonzero(raw[:-1] == ord("\n")) + 1
    if raw[0] != ord("{") or (raw[starts] != ord("{")).any():
        return None
    if b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
        return None
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(data) + 1, 2**31 - 1)),
        pyarrow.json.ParseOptions(
            pa.schema([(column, pa.large_string())]), unexpected_field_behavior="ignore"
        ),
    )
    if table.num_rows != len(starts) + 1:
        return None
    texts = table[column].chunk(0) if table[column].num_chunks == 1 else table[column].combine_chunks()
    # Validate the strings, since a JSON escape can produce a lone surrogate.
    texts.validate(full=True)
    return texts


def _text_lines(data: bytes, whole: pa.Array) -> pa.Array | None:
    if b"\0" in data:
        return None
    if b"\r" in data:
        whole = pc.replace_substring(pc.replace_substring(whole, "\r\n", "\n"), "\r", "\n")
    lines = pc.split_pattern(whole, "\n").values
    return lines[:-1] if data.endswith((b"\n", b"\r")) else lines

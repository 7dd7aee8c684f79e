"""A corpus in blocks that workers read on their own, through Arrow, with the documents that `Corpus` gives.

A block that is at all unusual is read again by the ordinary reader, which decides what it holds.
"""

import codecs
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from ..errors import TokextError
from . import long_json
from .corpus import _size
from .json_files import _parse
from .local_files import _COMPRESSIONS, _readable
from .records import ENCODED, folded, record_text
from .rows import BLANK, NO_TEXT, Row, Unused
from .tables import batch_rows
from .text import read_lines, text_rows

#: About the size of a block.
BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Rules:
    """`too_long` says what is wrong with a document of over `max_bytes`."""

    skip_bad: bool
    max_bytes: int = 2**31 - 1
    too_long: str = "a document of over 2 GB. Split it."


class Batch(NamedTuple):
    texts: pa.LargeStringArray
    skipped: Counter[str]


class _Fault(Exception):
    """The number of a row, and what is wrong with it."""


@dataclass(frozen=True)
class Ready:
    """Documents that were read already. `source` is the place of their source in the corpus."""

    source: int
    batch: Batch

    @property
    def size(self) -> int:
        return int(self.batch.texts.nbytes)

    def read(self) -> Batch:
        return self.batch


@dataclass(frozen=True)
class Lines:
    """The lines of a UTF-8 file that start in `size` bytes from `start`: JSON with `columns`, or plain text.

    Those of a compressed file come as `data`, since no worker could seek to them.
    """

    source: int
    rules: Rules
    path: Path
    columns: tuple[str, ...]
    start: int
    size: int
    data: bytes | None = None

    def read(self) -> Batch:
        with _readable(str(self.path)):
            start, data = self._load() if self.data is None else (self.start, self.data)
            data = data if start else data.removeprefix(codecs.BOM_UTF8)
            try:
                return self._read_quickly(data) or self._read_slowly(data)
            except _Fault as fault:
                number, cause = fault.args
                raise TokextError(
                    f"{self.path}, line {self._lines_before(start) + number}: {cause}"
                ) from None

    def _load(self) -> tuple[int, bytes]:
        with self.path.open("rb") as file:
            if self.start:
                file.seek(self.start - 1)
                file.readline(self.size + 1)
            start, end = file.tell(), self.start + self.size
            if start >= end:
                return start, b""
            file.seek(end - 1)
            while (rest := file.readline(BLOCK_BYTES)) and not rest.endswith(b"\n"):
                pass
            end = file.tell()
            file.seek(start)
            return start, file.read(end - start)

    def _read_quickly(self, data: bytes) -> Batch | None:
        if self.columns and not _is_plain(self.columns):
            return None
        if not self.columns or len(data) < 8 * long_json.LONG_BYTES:
            return _sifted(self._parsed(data), self.rules)
        short = self._read_slowly(long_json.shortened(data))
        batch = _sifted(long_json.restored(short.texts, data), self.rules)
        return batch and Batch(batch.texts, batch.skipped + short.skipped)

    def _parsed(self, data: bytes) -> pa.Array | None:
        if not data:
            return pa.array([], pa.large_string())
        whole = pa.LargeStringArray.from_buffers(
            1, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(data)
        )
        try:
            whole.validate(full=True)
            return _json_column(data, self.columns[0]) if self.columns else _text_lines(data, whole)
        except pa.ArrowException:
            return None

    def _read_slowly(self, data: bytes) -> Batch:
        # The reader drops one byte-order mark, and any that the block starts with is text.
        lines = read_lines(io.BytesIO(codecs.BOM_UTF8 + data), "utf-8-sig")
        rows = _json_rows(lines, self.columns) if self.columns else text_rows(lines, None)
        return _kept(rows, self.rules)

    def _lines_before(self, start: int) -> int:
        count, last = 0, b""
        with decompressed(self.path) as file:
            while start and (data := file.read(min(start, BLOCK_BYTES))):
                count += data.count(b"\n") + data.count(b"\r") - (last + data).count(b"\r\n")
                start, last = start - len(data), data[-1:]
        return count


@dataclass(frozen=True)
class RowGroup:
    """One of a Parquet file's, whose first row is `rows_before` + 1."""

    source: int
    rules: Rules
    path: Path
    columns: tuple[str, ...]
    index: int
    rows_before: int
    size: int

    def read(self) -> Batch:
        with _readable(str(self.path)), pq.ParquetFile(self.path, pre_buffer=False) as file:
            present = [name for name in self.columns if name in file.schema_arrow.names]
            table, texts = file.read_row_group(self.index, present, use_threads=False), None
            if _is_plain(self.columns):
                texts = table[0].cast(pa.large_string()).combine_chunks()
                texts.validate(full=True)
            try:
                rows = batch_rows(table.to_batches(256), self.columns)
                return _sifted(texts, self.rules) or _kept(rows, self.rules)
            except _Fault as fault:
                number, cause = fault.args
                raise TokextError(f"{self.path}, row {self.rows_before + number}: {cause}") from None


Block = Ready | Lines | RowGroup


def _is_plain(columns: tuple[str, ...]) -> bool:
    """Whether a string in the column is the document, just as it stands."""
    return len(columns) == 1 and folded(columns[0]) not in ENCODED


@contextmanager
def decompressed(path: Path) -> Iterator[IO[bytes]]:
    with _readable(str(path)), ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        if decompress := _COMPRESSIONS.get(path.suffix.lower()):
            stream = stack.enter_context(io.BufferedReader(decompress(stream)))
        yield stream


def ready_blocks(source: int, name: str, unit: str, rows: Iterable[Row], rules: Rules) -> Iterator[Ready]:
    rows = iter(rows)
    try:
        while len((batch := _kept(rows, rules, BLOCK_BYTES)).texts) or batch.skipped:
            yield Ready(source, batch)
    except _Fault as fault:
        number, cause = fault.args
        raise TokextError(f"{name}, {unit} {number}: {cause}") from None


def _kept(rows: Iterable[Row], rules: Rules, enough: float = float("inf")) -> Batch:
    texts, total, skipped = [], 0, Counter[str]()
    for number, text in rows:
        size = _size(text)
        if isinstance(size, int) and size > rules.max_bytes:
            size = Unused("too long", f"{rules.too_long} --skip-bad leaves it out.")
        if isinstance(size, Unused):
            if size.fault and not rules.skip_bad:
                raise _Fault(number, size.fault)
            skipped[size.reason] += 1
            continue
        texts.append(str(text).encode())
        if (total := total + size) >= enough:
            break
    return Batch(pa.array(texts, pa.large_binary()).view(pa.large_string()), skipped)


def _sifted(texts: Any, rules: Rules) -> Batch | None:
    """Without the rows that hold no text, or None where a row is at fault."""
    if texts is None:
        return None
    sizes = np.diff(np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, texts.offset * 8))
    if sizes.max(initial=0) > rules.max_bytes:
        return None
    unused = (sizes == 0) | pc.utf8_is_space(texts).fill_null(True).to_numpy(zero_copy_only=False)
    skipped = Counter({NO_TEXT.reason: texts.null_count, BLANK.reason: int(unused.sum()) - texts.null_count})
    return Batch(texts.filter(~unused) if unused.any() else texts, +skipped)


def _json_column(data: bytes, column: str) -> pa.Array | None:
    # Arrow takes any run of values, so make sure that each line is one object.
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
    # An escape can spell half of a surrogate pair.
    texts.validate(full=True)
    return texts


def _text_lines(data: bytes, whole: pa.Array) -> pa.Array | None:
    if b"\0" in data:
        return None
    if b"\r" in data:
        whole = pc.replace_substring(pc.replace_substring(whole, "\r\n", "\n"), "\r", "\n")
    lines = pc.split_pattern(whole, "\n").values
    return lines[:-1] if data.endswith((b"\n", b"\r")) else lines


def _json_rows(lines: Iterable[Row], columns: tuple[str, ...]) -> Iterator[Row]:
    for number, line in lines:
        record = _parse(line) if isinstance(line, str) else line
        yield number, record_text(record, columns)

"""Parquet files of one column, a list of int32, in plain uncompressed pages.

Arrow's writer cannot end a page inside a row, so it needs 15 to 20 bytes more for each id of a document,
which takes a long one past a gigabyte. Here the ids are written as they stand in memory. The numbers
below are the field ids and enums of the format's parquet.thrift.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .arrays import Rows, offsets_of, opened

COLUMN = "input_ids"
PAGE_SLOTS = 1 << 22

_MAGIC = b"PAR1"
_I32, _I64, _BINARY, _LIST, _STRUCT = 5, 6, 8, 9, 12
_INT32_TYPE, _LIST_TYPE = 1, 3
_REQUIRED, _REPEATED = 0, 2
_PLAIN, _RLE = 0, 3
_DATA_PAGE = _UNCOMPRESSED = 0

#: A value in Thrift's compact protocol: its type and its bytes.
_Value = tuple[int, bytes]


def write_column(write: Callable[[Any], int], batches: Iterable[Rows]) -> tuple[int, int]:
    """A row group for each batch. Returns how many rows and ids were written."""
    position, groups, rows, tokens = write(_MAGIC), [], 0, 0
    for batch in filter(len, batches):
        ids, offsets = opened(batch)
        size = sum(map(write, _pages(ids, offsets)))
        slots = len(ids) + int((np.diff(offsets) == 0).sum())
        groups.append(_row_group(position, size, len(batch), slots))
        position, rows, tokens = position + size, rows + len(batch), tokens + len(ids)
    schema = [
        _struct({4: _text("schema"), 5: _int(1)}),
        _struct({3: _int(_REQUIRED), 4: _text(COLUMN), 5: _int(1), 6: _int(_LIST_TYPE)}),
        _struct({3: _int(_REPEATED), 4: _text("list"), 5: _int(1)}),
        _struct({1: _int(_INT32_TYPE), 3: _int(_REQUIRED), 4: _text("element")}),
    ]
    fields = {1: _int(1), 2: _list(schema), 3: _int(rows, _I64), 4: _list(groups), 6: _text("hf-tokext")}
    footer = _struct(fields)[1]
    write(footer + struct.pack("<I", len(footer)) + _MAGIC)
    return rows, tokens


def _pages(ids: np.ndarray, offsets: np.ndarray) -> Iterator[Any]:
    """Each id has a slot, as has an empty row. Two bits say if it goes on a row, and if it holds an id."""
    lengths = np.diff(offsets)
    starts = offsets_of(np.maximum(lengths, 1))
    empty, done = starts[:-1][lengths == 0], 0
    for first in range(0, starts[-1], PAGE_SLOTS):
        count = int(min(PAGE_SLOTS, starts[-1] - first))
        begun, void = (slots[(slots >= first) & (slots < first + count)] - first for slots in (starts, empty))
        levels = _levels(count, begun) + _levels(count, void)
        values = ids[done : done + count - len(void)].astype("<i4", copy=False)
        done += len(values)
        size = _int(len(levels) + values.nbytes)
        page = _struct({1: _int(count), 2: _int(_PLAIN), 3: _int(_RLE), 4: _int(_RLE)})
        yield _struct({1: _int(_DATA_PAGE), 2: size, 3: size, 5: page})[1] + levels
        yield values


def _levels(count: int, zeros: np.ndarray) -> bytes:
    """`count` bits that are one but at `zeros`: as one repeated value, or packed."""
    if len(zeros):
        bits = np.ones(count, bool)
        bits[zeros] = False
        packed = np.packbits(bits, bitorder="little").tobytes()
        run = _varint(len(packed) << 1 | 1) + packed
    else:
        run = _varint(count << 1) + b"\1"
    return struct.pack("<I", len(run)) + run


def _row_group(position: int, size: int, rows: int, slots: int) -> _Value:
    column = {
        1: _int(_INT32_TYPE),
        2: _list([_int(_PLAIN), _int(_RLE)]),
        3: _list([_text(COLUMN), _text("list"), _text("element")]),
        4: _int(_UNCOMPRESSED),
        5: _int(slots, _I64),
        6: _int(size, _I64),
        7: _int(size, _I64),
        9: _int(position, _I64),
    }
    chunk = _struct({2: _int(0, _I64), 3: _struct(column)})
    return _struct({1: _list([chunk]), 2: _int(size, _I64), 3: _int(rows, _I64)})


def _varint(number: int) -> bytes:
    return bytes([number & 127 | 128]) + _varint(number >> 7) if number > 127 else bytes([number])


def _int(number: int, kind: int = _I32) -> _Value:
    return kind, _varint(number << 1)


def _text(text: str) -> _Value:
    return _BINARY, _varint(len(text)) + text.encode()


def _list(items: list[_Value]) -> _Value:
    kind = items[0][0] if items else _STRUCT
    head = bytes([len(items) << 4 | kind]) if len(items) < 15 else bytes([0xF0 | kind]) + _varint(len(items))
    return _LIST, head + b"".join(data for _, data in items)


def _struct(fields: dict[int, _Value]) -> _Value:
    steps = zip([0, *fields], fields.items(), strict=False)
    return _STRUCT, b"".join(
        bytes([(n - last) << 4 | kind]) + data for last, (n, (kind, data)) in steps
    ) + b"\0"

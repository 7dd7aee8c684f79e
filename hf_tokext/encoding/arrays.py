"""Texts and rows of ids as Arrow arrays: one run of values, and the offsets that cut it into rows."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Texts: TypeAlias = pa.LargeStringArray
Rows: TypeAlias = pa.LargeListArray


def offsets_of(lengths: Any) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def make_texts(data: Any, offsets: np.ndarray) -> Texts:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def make_rows(ids: np.ndarray, offsets: np.ndarray) -> Rows:
    return Rows.from_arrays(offsets, ids)


def rows_from_lists(rows: Sequence[Sequence[int]]) -> Rows:
    offsets = offsets_of(list(map(len, rows)))
    return make_rows(np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]), offsets)


def rows_from_buffers(rows: Sequence[Any]) -> Rows:
    """From arrays of 32-bit ids."""
    return make_rows(np.frombuffer(b"".join(rows), np.int32), offsets_of(list(map(len, rows))))


def opened(array: Texts | Rows) -> tuple[np.ndarray, np.ndarray]:
    """The bytes or the ids, and their offsets from zero. The values are not copied."""
    offsets = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, array.offset * 8)
    listed = pa.types.is_large_list(array.type)
    values = array.values.to_numpy() if listed else np.frombuffer(array.buffers()[2] or b"", np.uint8)
    return values[offsets[0] : offsets[-1]], offsets - offsets[0]


def text_bytes(texts: Texts) -> int:
    return len(opened(texts)[0])


def framed(rows: Rows, before: bytes, after: bytes) -> Rows:
    """Each row between the same ids. As bytes, Arrow joins them in one pass."""
    if not before and not after:
        return rows
    ids, offsets = opened(rows)
    kind = pa.large_binary()
    ends = [pa.scalar(end, kind) for end in (before, after, b"")]
    joined = pc.binary_join_element_wise(ends[0], make_texts(ids, offsets * 4).view(kind), *ends[1:])
    data, offsets = opened(joined)
    return make_rows(data.view(np.int32), offsets // 4)


def interleaved(chosen: np.ndarray, first: Rows, second: Rows) -> Rows:
    """The rows of `first` where `chosen` is true, and those of `second` elsewhere."""
    places = np.where(chosen, np.cumsum(chosen), len(first) + np.cumsum(~chosen)) - 1
    return pa.concat_arrays([first, second]).take(places)

"""Texts and rows of ids as Arrow arrays: one buffer of values, and the offsets that cut it into rows."""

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


def rows_from_lists(rows: Sequence[Sequence[int]]) -> Rows:
    offsets = offsets_of(list(map(len, rows)))
    return Rows.from_arrays(offsets, np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]))


def rows_from_buffers(rows: Sequence[Any]) -> Rows:
    """Joins arrays of 32-bit ids, one for each row."""
    return Rows.from_arrays(offsets_of(list(map(len, rows))), np.frombuffer(b"".join(rows), np.int32))


def as_numpy(array: Texts | Rows) -> tuple[np.ndarray, np.ndarray]:
    """Returns the bytes or the ids, and their offsets from zero. The values are not copied."""
    offsets = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, array.offset * 8)
    is_list = pa.types.is_large_list(array.type)
    values = array.values.to_numpy() if is_list else np.frombuffer(array.buffers()[2] or b"", np.uint8)
    return values[offsets[0] : offsets[-1]], offsets - offsets[0]


def add_affixes(rows: Rows, before: list[int], after: list[int]) -> Rows:
    """Puts the same ids before and after each row. Arrow joins the rows as strings, in one pass."""
    if not before and not after:
        return rows
    ids, offsets = as_numpy(rows)
    kind = pa.large_binary()
    ends = [pa.scalar(np.array(end, np.int32).tobytes(), kind) for end in (before, after, [])]
    joined = pc.binary_join_element_wise(ends[0], make_texts(ids, offsets * 4).view(kind), *ends[1:])
    data, offsets = as_numpy(joined)
    return Rows.from_arrays(offsets // 4, data.view(np.int32))


def interleaved(chosen: np.ndarray, first: Rows, second: Rows) -> Rows:
    """Returns the rows of `first` where `chosen` is true, and those of `second` elsewhere."""
    places = np.where(chosen, np.cumsum(chosen), len(first) + np.cumsum(~chosen)) - 1
    return pa.concat_arrays([first, second]).take(places)

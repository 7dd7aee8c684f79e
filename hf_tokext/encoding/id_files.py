"""The files that hold ids: Parquet, Megatron's pair, and the raw parts from which rows are packed."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..files.atomic import replacing
from ..files.hashing import file_hash
from .arrays import Rows, as_numpy, offsets_of

_MEGATRON_TYPES = {"uint16": 8, "int32": 4}
_CHUNK_IDS = 1 << 20
# Nothing is nullable, as in the shards of release 0.1.0, since a resumed output may hold both.
_SCHEMA = pa.schema([pa.field("input_ids", pa.large_list(pa.field("element", pa.int32(), False)), False)])
# Splitting the ids into byte streams gives smaller files than plain or dictionary pages, in half the time.
PARQUET_OPTIONS = {
    "compression": "zstd",
    "compression_level": 1,
    "use_byte_stream_split": True,
    "use_dictionary": False,
    "write_statistics": False,
    "store_schema": False,
}


class Written(NamedTuple):
    """A finished file, as the manifest lists it."""

    rows: int
    tokens: int
    bytes: int
    sha256: str


class Part(NamedTuple):
    """A raw file: the ids, then the length of each row as int32."""

    path: Path
    rows: int
    tokens: int


def _describe(path: Path, rows: int, tokens: int) -> Written:
    return Written(rows, tokens, path.stat().st_size, file_hash(path))


def is_intact(path: Path, sha256: str) -> bool:
    return path.is_file() and file_hash(path) == sha256


def id_type(vocabulary_size: int) -> str:
    """The narrowest type that Megatron accepts for these ids."""
    return "uint16" if vocabulary_size <= 1 << 16 else "int32"


def write_parquet(path: Path, batches: Iterable[Rows]) -> Written:
    rows = tokens = 0
    with replacing(path) as file, pq.ParquetWriter(file, _SCHEMA, **PARQUET_OPTIONS) as writer:
        for batch in filter(len, batches):
            writer.write_table(pa.table([batch], schema=_SCHEMA))
            rows, tokens = rows + len(batch), tokens + len(as_numpy(batch)[0])
    return _describe(path, rows, tokens)


def write_raw(path: Path, batches: Iterable[Rows], dtype: str) -> Written:
    lengths, tokens = [], 0
    with replacing(path) as file:
        for batch in batches:
            ids, offsets = as_numpy(batch)
            file.write(ids.astype(dtype, copy=False).data)
            lengths.append(np.diff(offsets).astype("<i4"))
            tokens += len(ids)
        file.writelines(chunk.data for chunk in lengths)
    return _describe(path, sum(map(len, lengths)), tokens)


def write_packed(
    path: Path, parts: Sequence[Part], start: int, rows: int, length: int, dtype: str
) -> Written:
    """Writes `rows` rows of `length` ids, from id number `start` of the joined parts."""
    step = max(_CHUNK_IDS // length, 1)

    def batches() -> Iterator[Rows]:
        for row in range(0, rows, step):
            count = min(step, rows - row)
            ids = np.concatenate(
                list(_ids(parts, start + row * length, count * length, dtype)), dtype=np.int32
            )
            yield Rows.from_arrays(np.arange(count + 1) * length, ids)

    return write_parquet(path, batches())


def write_bin(path: Path, parts: Sequence[Part], rows: int, tokens: int, dtype: str) -> Written:
    with replacing(path) as file:
        file.writelines(ids.data for ids in _ids(parts, 0, tokens, dtype))
    return _describe(path, rows, tokens)


def write_idx(path: Path, parts: Sequence[Part], rows: int, pack: int | None, dtype: str) -> Written:
    """Megatron's index: the sequences' lengths, their byte offsets, then one document for each sequence."""
    width = np.dtype(dtype).itemsize

    def lengths() -> Iterator[np.ndarray]:
        if pack:
            return (np.full(min(_CHUNK_IDS, rows - row), pack, "<i4") for row in range(0, rows, _CHUNK_IDS))
        return (np.fromfile(part.path, "<i4", offset=part.tokens * width) for part in parts)

    with replacing(path) as file:
        file.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, _MEGATRON_TYPES[dtype], rows, rows + 1))
        file.writelines(chunk.data for chunk in lengths())
        position = 0
        for chunk in lengths():
            offsets = position + offsets_of(chunk) * width
            file.write(offsets[:-1].data)
            position = int(offsets[-1])
        for row in range(0, rows + 1, _CHUNK_IDS):
            file.write(np.arange(row, min(row + _CHUNK_IDS, rows + 1), dtype="<i8").data)
    return _describe(path, 0, 0)


def _ids(parts: Sequence[Part], start: int, count: int, dtype: str) -> Iterator[np.ndarray]:
    for part in parts:
        end = min(start + count, part.tokens)
        for place in range(max(start, 0), end, _CHUNK_IDS):
            offset = place * np.dtype(dtype).itemsize
            yield np.fromfile(part.path, dtype, min(_CHUNK_IDS, end - place), offset=offset)
        start -= part.tokens

"""Writes the files of ids: Parquet, Megatron's .bin and .idx, and temporary raw files for packing."""

import hashlib
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..files.reading import file_hash
from .arrays import Rows, as_numpy, offsets_of, rows_from_lists
from .pool import map_in_order

_MEGATRON_TYPES = {"uint16": 8, "int32": 4}
_CHUNK_IDS = 1 << 20
# The schema of release 0.1.0, where nothing is nullable. A resumed output may hold shards that it wrote.
_COLUMN = pa.large_list(pa.field("element", pa.int32(), False))
# Splitting the ids into byte streams gives smaller files than plain or dictionary pages, in half the time.
PARQUET_OPTIONS = {
    "compression": "zstd",
    "compression_level": 1,
    "use_byte_stream_split": True,
    "use_dictionary": False,
    "write_statistics": False,
    "store_schema": False,
}


class IdFile(NamedTuple):
    path: Path
    rows: int
    tokens: int
    bytes: int
    sha256: str

    def entry(self) -> dict[str, Any]:
        """Returns what the manifest and a finished shard's marker file record about this file."""
        return {name: value for name, value in self._asdict().items() if name != "path"}


def _describe(path: Path, rows: int, tokens: int) -> IdFile:
    return IdFile(path, rows, tokens, path.stat().st_size, file_hash(path))


def is_intact(path: Path, sha256: str) -> bool:
    return path.is_file() and file_hash(path) == sha256


def id_type(vocabulary_size: int) -> str:
    """Returns the narrowest type that Megatron accepts for these ids."""
    return "uint16" if vocabulary_size <= 1 << 16 else "int32"


def write_parquet(path: Path, batches: Iterable[Mapping[str, Rows]]) -> IdFile:
    """Writes batches to a Parquet file. They have the same columns, of which one is `input_ids`."""
    rows = tokens = 0
    first = next(batches := iter(batches), {"input_ids": rows_from_lists([])})
    schema = pa.schema([pa.field(name, _COLUMN, False) for name in first])
    with path.open("wb") as file, pq.ParquetWriter(file, schema, **PARQUET_OPTIONS) as writer:
        for batch in chain([first], batches):
            if len(ids := batch["input_ids"]):
                writer.write_table(pa.table(list(batch.values()), schema=schema))
                rows, tokens = rows + len(ids), tokens + len(as_numpy(ids)[0])
    return _describe(path, rows, tokens)


def parquet_batches(paths: Iterable[Path]) -> Iterator[dict[str, Rows]]:
    for path in paths:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(256):
                yield dict(zip(batch.schema.names, batch.columns, strict=True))


def rows_digest(batches: Iterable[Mapping[str, Rows]]) -> str:
    """Hashes every row's columns, however the rows are cut into batches."""
    digest = hashlib.sha256()
    for batch in batches:
        for row in zip(*(column.to_pylist() for column in batch.values()), strict=True):
            digest.update(repr(row).encode())
    return digest.hexdigest()


def write_raw(path: Path, batches: Iterable[Rows], dtype: str) -> IdFile:
    """Writes a raw part: all the ids, and then the length of each row as int32."""
    lengths, tokens = [], 0
    with path.open("wb") as file:
        for batch in batches:
            ids, offsets = as_numpy(batch)
            file.write(ids.astype(dtype, copy=False).data)
            lengths.append(np.diff(offsets).astype("<i4"))
            tokens += len(ids)
        file.writelines(chunk.data for chunk in lengths)
    return _describe(path, sum(map(len, lengths)), tokens)


def _write_packed(
    path: Path, parts: Sequence[IdFile], start: int, rows: int, length: int, dtype: str
) -> IdFile:
    """Writes `rows` rows of `length` ids, from id number `start` of the joined parts."""
    step = max(_CHUNK_IDS // length, 1)

    def batches() -> Iterator[dict[str, Rows]]:
        for row in range(0, rows, step):
            count = min(step, rows - row)
            ids = np.concatenate(
                list(_ids(parts, start + row * length, count * length, dtype)), dtype=np.int32
            )
            yield {"input_ids": Rows.from_arrays(np.arange(count + 1) * length, ids)}

    return write_parquet(path, batches())


def _write_bin(path: Path, parts: Sequence[IdFile], rows: int, tokens: int, dtype: str) -> IdFile:
    with path.open("wb") as file:
        file.writelines(ids.data for ids in _ids(parts, 0, tokens, dtype))
    return _describe(path, rows, tokens)


def _write_idx(path: Path, parts: Sequence[IdFile], rows: int, pack: int | None, dtype: str) -> IdFile:
    """Writes Megatron's index: the lengths, the byte offsets, and one document for each sequence."""
    width = np.dtype(dtype).itemsize

    def lengths() -> Iterator[np.ndarray]:
        if pack:
            return (np.full(min(_CHUNK_IDS, rows - row), pack, "<i4") for row in range(0, rows, _CHUNK_IDS))
        return (np.fromfile(part.path, "<i4", offset=part.tokens * width) for part in parts)

    with path.open("wb") as file:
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


def _ids(parts: Sequence[IdFile], start: int, count: int, dtype: str) -> Iterator[np.ndarray]:
    """Yields `count` ids of the joined parts in chunks, from id number `start`."""
    for part in parts:
        end = min(start + count, part.tokens)
        for place in range(max(start, 0), end, _CHUNK_IDS):
            offset = place * np.dtype(dtype).itemsize
            yield np.fromfile(part.path, dtype, min(_CHUNK_IDS, end - place), offset=offset)
        start -= part.tokens


def part_name(index: int, count: int, suffix: str) -> str:
    """Names a file of ids. The name includes the count, so that a missing file is noticed."""
    width = max(len(str(count)), 5)
    return f"part-{index:0{width}d}-of-{count:0{width}d}{suffix}"


def assemble(
    shards: list[IdFile], stage: Path, format: str, pack: int | None, dtype: str, workers: int
) -> dict[str, IdFile]:
    """Makes the output's files from the finished shards, and returns them by their final names."""
    parts = [shard for shard in shards if shard.rows]
    rows, tokens = sum(part.rows for part in parts), sum(part.tokens for part in parts)
    if pack:
        rows, tokens = tokens // pack, tokens - tokens % pack
    if not rows:
        return {}
    if format == "megatron":
        return {
            "tokens.bin": _write_bin(stage / "bin.part", parts, rows, tokens, dtype),
            "tokens.idx": _write_idx(stage / "idx.part", parts, rows, pack, dtype),
        }
    files = list(map_in_order(_write_packed, _packing(parts, stage, pack, dtype), workers)) if pack else parts
    return {part_name(index, len(files), ".parquet"): file for index, file in enumerate(files)}


def _packing(parts: list[IdFile], stage: Path, length: int, dtype: str) -> Iterator[tuple[Any, ...]]:
    """Yields the arguments of `_write_packed`: one file for each part, with the rows that end in it."""
    pending: list[IdFile] = []
    start = 0
    for index, part in enumerate(parts):
        pending.append(part)
        rows, left = divmod(sum(each.tokens for each in pending) - start, length)
        if rows:
            yield stage / f"packed-{index:06d}.part", pending, start, rows, length, dtype
            pending, start = [part], part.tokens - left

"""The files that hold ids: Parquet, Megatron's pair, and the raw parts from which rows are packed."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..files.atomic import replacing
from .arrays import Rows, make_rows, offsets_of, opened
from .parquet import write_column

_MEGATRON_TYPES = {"uint16": 8, "int32": 4}
_CHUNK_IDS = 1 << 20


class Written(NamedTuple):
    rows: int
    tokens: int
    bytes: int
    sha256: str


class Part(NamedTuple):
    """A raw file: the ids, then the length of each row as int32."""

    path: Path
    rows: int
    tokens: int


class Sink:
    """Counts and hashes what passes through it to a file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._digest = file, sha256()
        self.rows = self.tokens = 0

    def write(self, data: Any) -> int:
        self._digest.update(data)
        return self._file.write(data)

    def written(self) -> Written:
        return Written(self.rows, self.tokens, self._file.tell(), self._digest.hexdigest())


@contextmanager
def _sink(path: Path) -> Iterator[Sink]:
    with replacing(path) as file:
        yield Sink(file)


def checksum(path: Path) -> str | None:
    if not path.is_file():
        return None
    digest = sha256()
    with path.open("rb") as file:
        while data := file.read(1 << 20):
            digest.update(data)
    return digest.hexdigest()


def id_type(vocabulary_size: int) -> str:
    """As Megatron stores ids."""
    return "uint16" if vocabulary_size <= 1 << 16 else "int32"


def write_parquet(path: Path, batches: Iterable[Rows]) -> Written:
    with _sink(path) as sink:
        sink.rows, sink.tokens = write_column(sink.write, batches)
        return sink.written()


def write_raw(path: Path, batches: Iterable[Rows], kind: str) -> Written:
    lengths = []
    with _sink(path) as sink:
        for rows in batches:
            ids, offsets = opened(rows)
            sink.write(ids.astype(kind, copy=False))
            lengths.append(np.diff(offsets).astype("<i4").tobytes())
            sink.rows, sink.tokens = sink.rows + len(rows), sink.tokens + len(ids)
        sink.write(b"".join(lengths))
        return sink.written()


def write_packed(path: Path, parts: Sequence[Part], start: int, rows: int, length: int, kind: str) -> Written:
    """`rows` rows of `length` ids, from id `start` of the parts taken together."""
    step = max(_CHUNK_IDS // length, 1)

    def batches() -> Iterator[Rows]:
        for row in range(0, rows, step):
            count = min(step, rows - row)
            ids = np.concatenate(
                list(_ids(parts, start + row * length, count * length, kind)), dtype=np.int32
            )
            yield make_rows(ids, np.arange(count + 1) * length)

    return write_parquet(path, batches())


def write_bin(path: Path, parts: Sequence[Part], rows: int, tokens: int, kind: str) -> Written:
    with _sink(path) as sink:
        for ids in _ids(parts, 0, tokens, kind):
            sink.write(ids)
        sink.rows, sink.tokens = rows, tokens
        return sink.written()


def write_idx(path: Path, parts: Sequence[Part], rows: int, pack: int | None, kind: str) -> Written:
    """Megatron's index: each sequence's length, then its first byte, then the documents, one a sequence."""
    width = np.dtype(kind).itemsize

    def lengths() -> Iterator[np.ndarray]:
        if pack:
            return (np.full(min(_CHUNK_IDS, rows - row), pack, "<i4") for row in range(0, rows, _CHUNK_IDS))
        return (np.fromfile(part.path, "<i4", offset=part.tokens * width) for part in parts)

    with _sink(path) as sink:
        sink.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, _MEGATRON_TYPES[kind], rows, rows + 1))
        for chunk in lengths():
            sink.write(chunk)
        position = 0
        for chunk in lengths():
            offsets = position + offsets_of(chunk) * width
            sink.write(offsets[:-1])
            position = int(offsets[-1])
        for row in range(0, rows + 1, _CHUNK_IDS):
            sink.write(np.arange(row, min(row + _CHUNK_IDS, rows + 1), dtype="<i8"))
        return sink.written()


def _ids(parts: Sequence[Part], start: int, count: int, kind: str) -> Iterator[np.ndarray]:
    for part in parts:
        end = min(start + count, part.tokens)
        for place in range(max(start, 0), end, _CHUNK_IDS):
            offset = place * np.dtype(kind).itemsize
            yield np.fromfile(part.path, kind, min(_CHUNK_IDS, end - place), offset=offset)
        start -= part.tokens

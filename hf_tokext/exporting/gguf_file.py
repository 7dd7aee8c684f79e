"""Reads the header of a GGUF file, and writes a file whose tensors arrive in parts."""

import math
import mmap
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGUFReader, GGUFValueType, GGUFWriter
from gguf import GGMLQuantizationType as TensorType

from ..checkpoints.weights import mapped
from ..errors import Option, TokextError
from ..progress import Progress

ARCHITECTURE, _ALIGNMENT = "general.architecture", "general.alignment"
LLAMA_CPP = Option("llama_cpp")
_COPIED_BYTES = 1 << 20
# One thread quantises the embedding, one the head, and one copies the other tensors.
_THREADS = 3


class Value(NamedTuple):
    """One entry of the metadata. An array has an `item_type`."""

    value: Any
    type: GGUFValueType
    item_type: GGUFValueType | None = None


def value_of(value: Any) -> Value:
    """Infers the GGUF type that llama.cpp expects: an integer is unsigned, unless it is in an array."""
    kind = GGUFValueType.get_type(value)
    if isinstance(value, bytes):
        return Value(list(value), GGUFValueType.ARRAY, GGUFValueType.UINT8)
    if kind == GGUFValueType.ARRAY:
        return Value(value, kind, GGUFValueType.get_type(value[0]))
    return Value(value, GGUFValueType.UINT32 if kind == GGUFValueType.INT32 else kind)


def size_in_bytes(shape: Sequence[int], kind: TensorType) -> int:
    block_size, block_bytes = GGML_QUANT_SIZES[kind]
    return math.prod(shape) // block_size * block_bytes


class Tensor(NamedTuple):
    """A tensor to write. `shape` is in numpy's order, and `parts` yields its bytes."""

    name: str
    shape: tuple[int, ...]
    type: TensorType
    parts: Callable[[], Iterable[Any]]


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    offset: int
    name: str
    shape: tuple[int, ...]
    type: TensorType

    def rows(self, row_count: int, *, sampled: bool = False) -> np.ndarray:
        """Returns the bytes of each row."""
        shape = (row_count, size_in_bytes(self.shape, self.type) // row_count)
        return mapped(self.path, self.offset, shape, "u1", sampled=sampled)

    def copy(self) -> Tensor:
        return Tensor(self.name, self.shape, self.type, self._parts)

    def _parts(self) -> Iterator[memoryview]:
        size, buffer = size_in_bytes(self.shape, self.type), memoryview(bytearray(_COPIED_BYTES))
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, size, _COPIED_BYTES):
                yield buffer[: file.readinto(buffer[: size - start])]


@dataclass(frozen=True)
class Header:
    path: Path
    metadata: dict[str, Value]
    tensors: dict[str, StoredTensor]

    def get(self, key: str, default: Any = None) -> Any:
        """Returns the value of a key, in which `{arch}` stands for the file's architecture."""
        entry = self.metadata.get(key.format(arch=self.architecture))
        return default if entry is None else entry.value

    @property
    def architecture(self) -> str:
        return str(self.metadata[ARCHITECTURE].value)


def read_header(path: Path) -> Header:
    """Reads a GGUF header. gguf's own reader takes 60 times as long over a large vocabulary's strings."""
    try:
        with path.open("rb") as file:
            if file.read(8) not in (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0"):
                raise TokextError(
                    f"{path}: not a little-endian GGUF file of version 2 or 3. Pass the model's .gguf file; "
                    "in a Git clone, run `git lfs pull` first."
                )
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Parser(data).header(path)
    except OSError as error:
        raise TokextError(f"{path}: {error.strerror}. Check the path and its permissions.") from None
    except (ArithmeticError, KeyError, RecursionError, TypeError, ValueError, struct.error):
        raise TokextError(f"{path}: the file is damaged or cut short. Download it again.") from None


def unknown_to_gguf(path: Path, what: str) -> TokextError:
    cure = "Run `pip install -U gguf`, or pass "
    return TokextError(f"{path}: gguf does not know {what}. {cure}", LLAMA_CPP, " instead.")


class _Parser:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._position = data, 8

    def header(self, path: Path) -> Header:
        tensor_count, entry_count = self._unpack("QQ")
        metadata = {self._strings(1)[0]: self._value(*self._unpack("I")) for _ in range(entry_count)}
        listed: list[Any] = [
            (self._strings(1)[0], self._unpack(f"{self._unpack('I')[0]}Q")[::-1], *self._unpack("IQ"))
            for _ in range(tensor_count)
        ]
        start = GGUFWriter.ggml_pad(self._position, _alignment(metadata))
        tensors = {}
        for name, shape, kind, offset in listed:
            if kind not in GGML_QUANT_SIZES:
                raise unknown_to_gguf(path, f"the type {kind} of {name}")
            if start + offset + size_in_bytes(shape, kind) > len(self._data):
                raise ValueError
            tensors[name] = StoredTensor(path, start + offset, name, shape, TensorType(kind))
        if ARCHITECTURE not in metadata and "split.count" not in metadata:
            raise ValueError
        return Header(path, metadata, tensors)

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._position)
        self._position += struct.calcsize(f"<{layout}")
        return values

    def _strings(self, count: int) -> list[str]:
        data, end, length_at, strings = self._data, self._position, struct.Struct("<Q").unpack_from, []
        for _ in range(count):
            start = end + 8
            end = start + length_at(data, end)[0]
            if end > len(data):
                raise ValueError
            strings.append(data[start:end].decode(errors="replace"))
        self._position = end
        return strings

    def _value(self, kind: int) -> Value:
        if kind != GGUFValueType.ARRAY:
            return Value(self._items(kind, 1)[0], GGUFValueType(kind))
        item_type, count = self._unpack("IQ")
        return Value(self._items(item_type, count), GGUFValueType.ARRAY, GGUFValueType(item_type))

    def _items(self, kind: int, count: int) -> list[Any]:
        if kind == GGUFValueType.STRING:
            return self._strings(count)
        dtype = np.dtype(GGUFReader.gguf_scalar_to_np[GGUFValueType(kind)])
        (content,) = self._unpack(f"{count * dtype.itemsize}s")
        return list(np.frombuffer(content, dtype).tolist())


def _alignment(metadata: Mapping[str, Value]) -> int:
    return int(metadata[_ALIGNMENT].value) if _ALIGNMENT in metadata else GGUF_DEFAULT_ALIGNMENT


def write_gguf(
    path: Path, metadata: Mapping[str, Value], tensors: Sequence[Tensor], progress: Progress
) -> None:
    writer = GGUFWriter(path, metadata[ARCHITECTURE].value)
    writer.data_alignment = _alignment(metadata)
    for key, entry in metadata.items():
        # GGUFWriter has added the architecture already, and cannot write an empty array.
        if key != ARCHITECTURE and entry.value != []:
            writer.add_key_value(key, *entry)
    sizes = [size_in_bytes(tensor.shape, tensor.type) for tensor in tensors]
    for tensor, size in zip(tensors, sizes, strict=True):
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, tensor.type)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()

    padded = (writer.ggml_pad(size, writer.data_alignment) for size in (path.stat().st_size, *sizes))
    *offsets, end = accumulate(padded)
    os.truncate(path, end)
    # Copying waits for the disk and quantising for the processor, so they overlap well.
    progress("Writing the weights", 0, end)
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for done in pool.map(partial(_write_tensor, path), tensors, offsets):
            progress("Writing the weights", done, end)
    finally:
        pool.shutdown(cancel_futures=True)


def _write_tensor(path: Path, tensor: Tensor, offset: int) -> int:
    """Writes the tensor at `offset` in the file, and returns the offset of its end."""
    with path.open("r+b") as file:
        file.seek(offset)
        if sum(map(file.write, tensor.parts())) != size_in_bytes(tensor.shape, tensor.type):
            raise TokextError(f"{tensor.name} changed while it was being read. Run the command again.")
        return file.tell()

"""A shard is a run of blocks. One worker reads it, encodes it and writes it, and notes that it did."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from ..corpus.blocks import Block
from ..errors import TokextError
from ..files.atomic import write_file
from ..files.reading import read_json
from ..runtime.tokenizer.saving import config_bytes
from .array_encoder import ArrayEncoder
from .arrays import Texts, opened
from .id_files import Written, checksum, write_parquet, write_raw

#: A shard is about this share of the corpus, within these bounds in bytes. The workers have no say in it.
SHARDS = 32
MIN_SHARD_BYTES = 3 << 20
MAX_SHARD_BYTES = 64 << 20

_REJECTED = "rejected-"


def grouped(blocks: Iterable[Block], known_size: int) -> Iterator[list[Block]]:
    """Where the corpus outgrows its `known_size`, as a stream does, the shards grow with it."""
    shard: list[Block] = []
    start = end = 0
    for block in blocks:
        shard.append(block)
        end += block.size
        if end - start >= min(max(max(known_size, end) // SHARDS, MIN_SHARD_BYTES), MAX_SHARD_BYTES):
            yield shard
            shard, start = [], end
    if shard:
        yield shard


@dataclass
class Read:
    """What a shard's blocks held: for each its source, documents, bytes and unused rows."""

    counts: list[tuple[int, int, int, Counter[str]]] = field(default_factory=list)
    size: int = 0
    digest: str = ""

    def texts(self, blocks: list[Block]) -> Iterator[Texts]:
        digest = xxh3_128()
        for block in blocks:
            texts, skipped = block.read()
            data, offsets = opened(texts)
            digest.update(offsets.data)
            digest.update(data.data)
            self.counts.append((block.source, len(texts), len(data), skipped))
            self.size += block.size
            yield texts
        self.digest = digest.hexdigest()


def read_only(blocks: list[Block]) -> Read:
    read = Read()
    for _ in read.texts(blocks):
        pass
    return read


@dataclass(frozen=True)
class Shard:
    path: Path
    read: Read
    written: Written
    #: The bytes of text that each engine encoded.
    engines: dict[str, int]
    #: Whether an earlier run had finished it.
    reused: bool


class OtherText(TokextError):
    """A finished shard was made from text that is no longer in its place."""


def rejected_engines(stage: Path) -> set[str]:
    return {path.name.removeprefix(_REJECTED) for path in stage.glob(f"{_REJECTED}*")}


@dataclass(frozen=True)
class ShardWriter:
    """Writes Parquet, or a raw part with ids of `raw_type`."""

    encoder: ArrayEncoder
    stage: Path
    raw_type: str | None

    def __call__(self, index: int, blocks: list[Block]) -> Shard:
        chooser = self.encoder._chooser
        for name in rejected_engines(self.stage) - chooser.rejected:
            chooser.reject(name)
        path, note = self.stage / f"{index:06d}.part", self.stage / f"{index:06d}.json"
        if record := read_json(note):
            read, written = read_only(blocks), Written(**record["written"])
            if read.digest != record["text"]:
                raise OtherText
            if chooser.rejected.isdisjoint(record["engines"]) and checksum(path) == written.sha256:
                return Shard(path, read, written, record["engines"], reused=True)
        shard = self._write(path, blocks)
        while not chooser.rejected.isdisjoint(shard.engines):
            shard = self._write(path, blocks)
        # The other workers, and any later run, learn of a rejection from these.
        for name in chooser.rejected:
            (self.stage / f"{_REJECTED}{name}").touch()
        done: dict[str, Any] = {"text": shard.read.digest, "engines": shard.engines}
        write_file(note, config_bytes({**done, "written": shard.written._asdict()}))
        return shard

    def _write(self, path: Path, blocks: list[Block]) -> Shard:
        used = self.encoder._chooser.used
        used.clear()
        read = Read()
        batches = map(self.encoder, read.texts(blocks))
        written = write_raw(path, batches, self.raw_type) if self.raw_type else write_parquet(path, batches)
        return Shard(path, read, written, dict(used), reused=False)

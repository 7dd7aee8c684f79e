"""A shard is a sequence of blocks. One worker encodes it, writes it, and records that it is finished."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from xxhash import xxh3_128

from ..corpus.blocks import Block
from ..errors import TokextError
from ..files.atomic import write_file
from ..files.reading import read_json
from ..runtime.tokenizer.saving import config_bytes
from .array_encoder import ArrayEncoder
from .arrays import Texts, as_numpy
from .id_files import Written, is_intact, write_parquet, write_raw

#: A corpus is cut into about this many shards, within these sizes, whatever the number of workers.
SHARDS = 32
MIN_SHARD_BYTES = 3 << 20
MAX_SHARD_BYTES = 64 << 20

_REJECTED = "rejected-"


def grouped(blocks: Iterable[Block], known_size: int) -> Iterator[list[Block]]:
    """Groups blocks into shards. Past `known_size` bytes, as in a stream, the shards grow larger."""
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
class ShardText:
    """The hash of a shard's text and, for each block, its source, documents, bytes and skipped rows."""

    counts: list[tuple[int, int, int, Counter[str]]] = field(default_factory=list)
    size: int = 0
    digest: str = ""

    def texts(self, blocks: list[Block]) -> Iterator[Texts]:
        digest = xxh3_128()
        for block in blocks:
            texts, skipped = block.read()
            data, offsets = as_numpy(texts)
            digest.update(offsets.data)
            digest.update(data.data)
            self.counts.append((block.source, len(texts), len(data), skipped))
            self.size += block.size
            yield texts
        self.digest = digest.hexdigest()


def hash_text(blocks: list[Block]) -> ShardText:
    read = ShardText()
    for _ in read.texts(blocks):
        pass
    return read


@dataclass(frozen=True)
class Shard:
    path: Path
    read: ShardText
    written: Written
    #: The bytes of text that each engine encoded.
    engines: dict[str, int]
    #: Whether an earlier run had finished it.
    reused: bool


class CorpusChanged(TokextError):
    """The corpus has changed since a finished shard was encoded."""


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
        chooser.rejected |= rejected_engines(self.stage)
        path, record_file = self.stage / f"{index:06d}.part", self.stage / f"{index:06d}.json"
        if record := read_json(record_file):
            read, written = hash_text(blocks), Written(**record["written"])
            if read.digest != record["text"]:
                raise CorpusChanged
            if chooser.rejected.isdisjoint(record["engines"]) and is_intact(path, written.sha256):
                return Shard(path, read, written, record["engines"], reused=True)
        shard = self._write(path, blocks)
        while not chooser.rejected.isdisjoint(shard.engines):
            shard = self._write(path, blocks)
        # The other workers, and any later run, learn of a rejected engine from these marker files.
        for name in chooser.rejected:
            (self.stage / f"{_REJECTED}{name}").touch()
        record = {"text": shard.read.digest, "engines": shard.engines, "written": shard.written._asdict()}
        write_file(record_file, config_bytes(record))
        return shard

    def _write(self, path: Path, blocks: list[Block]) -> Shard:
        used = self.encoder._chooser.used
        used.clear()
        read = ShardText()
        batches = map(self.encoder, read.texts(blocks))
        written = write_raw(path, batches, self.raw_type) if self.raw_type else write_parquet(path, batches)
        return Shard(path, read, written, dict(used), reused=False)

"""A shard is a sequence of blocks. One worker encodes it, writes it, and records that it is finished."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from xxhash import xxh3_128

from ..chats.tokens import Spellings
from ..corpus.blocks import Batch, Block
from ..errors import TokextError
from ..files.reading import read_json
from ..files.transaction import write_file
from ..runtime.tokenizer.saving import config_bytes
from .array_encoder import ArrayEncoder
from .arrays import Rows, as_numpy
from .chat_rows import MIXED, ChatEncoder, Tally, count_chats
from .fallback import Finder, token_finder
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

    @property
    def documents(self) -> int:
        return sum(documents for _, documents, _, _ in self.counts)

    def batches(self, blocks: list[Block]) -> Iterator[tuple[Block, Batch]]:
        digest = xxh3_128()
        for block in blocks:
            texts, skipped, _ = batch = block.read()
            data, offsets = as_numpy(texts)
            digest.update(offsets.data)
            digest.update(data.data)
            self.counts.append((block.source, len(texts), len(data), skipped))
            self.size += block.size
            yield block, batch
        self.digest = digest.hexdigest()


def hash_text(blocks: list[Block]) -> ShardText:
    read = ShardText()
    for _ in read.batches(blocks):
        pass
    return read


@dataclass(frozen=True)
class Shard:
    path: Path
    read: ShardText
    written: Written
    #: The bytes of text that each engine encoded.
    engines: dict[str, int]
    tally: Tally
    #: Whether an earlier run had finished it.
    reused: bool


class CorpusChanged(TokextError):
    """The corpus has changed since a finished shard was encoded."""


def _place(block: Block, numbers: Sequence[int], index: int) -> str:
    return block.place(numbers[index])


def rejected_engines(stage: Path) -> set[str]:
    return {path.name.removeprefix(_REJECTED) for path in stage.glob(f"{_REJECTED}*")}


class ShardWriter:
    """Encodes shards into `stage`, as Parquet, or as raw parts with ids of `raw_type`.

    `kept_as_text` are the control tokens whose spellings are counted. `chats` is None where chats are text.
    """

    def __init__(
        self,
        encoder: ArrayEncoder,
        chats: ChatEncoder | None,
        kept_as_text: list[str],
        stage: Path,
        raw_type: str | None,
    ) -> None:
        self._encoder, self._chats, self._stage, self._raw_type = encoder, chats, stage, raw_type
        self._kept_as_text = kept_as_text

    def __call__(self, index: int, blocks: list[Block]) -> Shard:
        rejected = self._encoder.chooser.rejected
        rejected |= rejected_engines(self._stage)
        path, record_file = self._stage / f"{index:06d}.part", self._stage / f"{index:06d}.json"
        if record := read_json(record_file):
            read, written = hash_text(blocks), Written(**record["written"])
            tally, is_same = Tally(**record.get("tally", {})), read.digest == record["text"]
            # Chats that an earlier release read have another hash, and may have had other rows.
            if not is_same and not tally.chats:
                raise CorpusChanged
            if is_same and rejected.isdisjoint(record["engines"]) and is_intact(path, written.sha256):
                return Shard(path, read, written, record["engines"], tally, reused=True)
        shard = self._write(path, blocks)
        while not rejected.isdisjoint(shard.engines):
            shard = self._write(path, blocks)
        # The other workers, and any later run, learn of a rejected engine from these marker files.
        for name in rejected:
            (self._stage / f"{_REJECTED}{name}").touch()
        record = {"text": shard.read.digest, "engines": shard.engines, "written": shard.written._asdict()}
        write_file(record_file, config_bytes({**record, "tally": vars(shard.tally)}))
        return shard

    def _write(self, path: Path, blocks: list[Block]) -> Shard:
        used = self._encoder.chooser.used
        used.clear()
        read, tally = ShardText(), Tally()
        batches = self.columns(read, blocks, tally)
        if self._raw_type:
            written = write_raw(path, (batch["input_ids"] for batch in batches), self._raw_type)
        else:
            written = write_parquet(path, batches)
        return Shard(path, read, written, dict(used), tally, reused=False)

    def columns(self, read: ShardText, blocks: list[Block], tally: Tally) -> Iterator[dict[str, Rows]]:
        """Yields the rows of each block, and notes what it met in `read` and `tally`."""
        for block, (texts, _, numbers) in read.batches(blocks):
            if not len(texts):
                continue
            tally.chats += count_chats(texts) if self._chats else 0
            if tally.chats not in (0, read.documents):
                raise TokextError(MIXED)
            if self._chats and tally.chats:
                yield self._chats(texts, partial(_place, block, numbers), tally)
                continue
            find, spellings = self._control_finders
            for text in texts.filter(find(texts)).to_pylist() if self._kept_as_text else ():
                tally.spelled.update(islice(spellings.within(text), 1))
            yield {"input_ids": self._encoder(texts)}

    @cached_property
    def _control_finders(self) -> tuple[Finder, Spellings]:
        """The first quickly picks out the few texts that the second must read."""
        return token_finder(self._kept_as_text), Spellings(self._kept_as_text)

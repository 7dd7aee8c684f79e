"""Encodes one shard of the corpus, and writes a marker file so that a later run can reuse the shard.

A marker holds the hashes of the shard's text and of its file, so a kill at any moment is harmless: a shard
whose marker or file is incomplete is encoded again.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from hashlib import sha256
from itertools import islice
from pathlib import Path

from xxhash import xxh3_128

from ..chats.tokens import Spellings
from ..corpus.blocks import Batch, Block, BlockCounts
from ..corpus.partition import Division
from ..errors import TokextError
from ..files.reading import peek_json
from ..runtime.tokenizer.saving import config_bytes
from ..vocabulary import Vocabulary
from .array_encoder import ArrayEncoder, without_special_tokens
from .arrays import Rows, as_numpy
from .chat_rows import ChatEncoder, Tally, count_chats, refuse_mixture
from .chooser import WrongIds
from .fallback import Finder, token_finder
from .id_files import IdFile, id_type, is_intact, write_parquet, write_raw
from .settings import EncodeSettings

#: A corpus is cut into about this many shards, within the size limits below, whatever the number of workers.
SHARDS = 32
MIN_SHARD_BYTES = 3 << 20
MAX_SHARD_BYTES = 64 << 20

MARKERS = "[0-9]*.json"
_REJECTED = "rejected-"


def grouped(division: Division) -> Iterator[list[Block]]:
    """Groups blocks into shards. The size of a stream is unknown, so its shards grow as it goes on."""
    shard: list[Block] = []
    start = end = 0
    for block in division:
        shard.append(block)
        end += block.size
        if end - start >= min(max(max(division.size, end) // SHARDS, MIN_SHARD_BYTES), MAX_SHARD_BYTES):
            yield shard
            shard, start = [], end
    if shard:
        yield shard


@dataclass
class ShardText:
    """What reading a shard found: each block's counts, the blocks' total size, and the text's hash."""

    counts: list[BlockCounts] = field(default_factory=list)
    size: int = 0
    digest: str = ""

    @property
    def documents(self) -> int:
        return sum(block.documents for block in self.counts)

    def batches(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Batch]]:
        digest = xxh3_128()
        for block in blocks:
            batch = block.read()
            data, offsets = as_numpy(batch.texts)
            digest.update(offsets.data)
            digest.update(data.data)
            self.counts.append(batch.counts(block.source))
            self.size += block.size
            yield block, batch
        self.digest = digest.hexdigest()


def hash_text(blocks: list[Block]) -> ShardText:
    read = ShardText()
    for _ in read.batches(blocks):
        pass
    return read


def joined_digest(digests: Iterable[str]) -> str:
    return sha256("".join(digests).encode()).hexdigest()


@dataclass(frozen=True)
class Shard:
    read: ShardText
    file: IdFile
    #: The bytes of text that each engine encoded.
    engines: dict[str, int]
    tally: Tally
    #: Whether an earlier run had already finished this shard.
    reused: bool


class CorpusChanged(TokextError):
    """The corpus has changed since a finished shard was encoded."""


def _place(block: Block, numbers: Sequence[int], index: int) -> str:
    return block.place(numbers[index])


def rejected_engines(stage: Path) -> set[str]:
    """Names the engines whose wrong ids stopped an earlier run on this output."""
    return {path.name.removeprefix(_REJECTED) for path in stage.glob(f"{_REJECTED}*")}


class ShardWriter:
    """Encodes shards into `stage`: as Parquet, or as raw ids where the documents will be joined."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        settings: EncodeSettings,
        engine: str | None,
        stage: Path,
        skip_bad: bool,
    ) -> None:
        parses = settings.parse_control_tokens
        self._encoder = ArrayEncoder(
            vocabulary,
            special_tokens=settings.special_tokens,
            eos=settings.eos,
            separator=settings.separator,
            parse_control_tokens=parses,
            engine=engine,
        )
        plain = without_special_tokens(self._encoder)
        self._chats = ChatEncoder(vocabulary, plain, settings, skip_bad) if settings.chat else None
        #: The control tokens that stay plain text. The documents that contain one are counted.
        self._kept_as_text = [token.text for token in vocabulary.added if token.special and not parses]
        self._raw_type = id_type(len(vocabulary)) if settings.joins_documents else None
        self._stage = stage

    @cached_property
    def _rejected(self) -> set[str]:
        return rejected_engines(self._stage)

    def refuse_rejected_engine(self) -> None:
        """Refuses an engine that gave wrong ids earlier, since the spot checks could miss that this time."""
        if self._encoder.chooser.name in self._rejected:
            raise self._encoder.chooser.wrong_ids()

    def __call__(self, index: int, blocks: list[Block]) -> Shard:
        path, marker = self._stage / f"{index:06d}.part", self._stage / f"{index:06d}.json"
        if record := peek_json(marker):
            read, file = hash_text(blocks), IdFile(path, **record["written"])
            tally, is_same = Tally(**record.get("tally", {})), read.digest == record["text"]
            # Release 0.2.0 hashed chats differently, and some of its rows differ, so its chat shards are
            # encoded again.
            if not is_same and not tally.chats:
                raise CorpusChanged
            if is_same and self._rejected.isdisjoint(record["engines"]) and is_intact(path, file.sha256):
                return Shard(read, file, record["engines"], tally, reused=True)
        read, tally, engine = ShardText(), Tally(), self._encoder.chooser.name
        try:
            file = self._write(path, self.columns(read, blocks, tally))
        except WrongIds:
            (self._stage / f"{_REJECTED}{engine}").touch()
            raise
        engines = {engine: sum(block.bytes for block in read.counts)}
        record = {"text": read.digest, "engines": engines, "written": file.entry(), "tally": vars(tally)}
        marker.write_bytes(config_bytes(record))
        return Shard(read, file, engines, tally, reused=False)

    def _write(self, path: Path, batches: Iterator[dict[str, Rows]]) -> IdFile:
        if self._raw_type:
            return write_raw(path, (batch["input_ids"] for batch in batches), self._raw_type)
        return write_parquet(path, batches)

    def columns(self, read: ShardText, blocks: Iterable[Block], tally: Tally) -> Iterator[dict[str, Rows]]:
        """Yields the columns of each block's rows, and fills in `read` and `tally` on the way."""
        for block, (texts, _, numbers) in read.batches(blocks):
            if not len(texts):
                continue
            tally.chats += count_chats(texts) if self._chats else 0
            refuse_mixture(tally.chats, read.documents)
            if self._chats and tally.chats:
                yield self._chats(texts, partial(_place, block, numbers), tally)
                continue
            find, spellings = self._control_finders
            for text in texts.filter(find(texts)).to_pylist() if self._kept_as_text else ():
                tally.spelled.update(islice(spellings.within(text), 1))
            yield {"input_ids": self._encoder(texts)}

    @cached_property
    def _control_finders(self) -> tuple[Finder, Spellings]:
        """A fast filter for texts that may spell a control token, and the exact search to run on those."""
        return token_finder(self._kept_as_text), Spellings(self._kept_as_text)

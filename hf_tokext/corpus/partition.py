"""Divides a corpus into blocks, leaving the reading to the worker processes wherever possible."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import TokextError
from . import blocks
from .blocks import Block, BlockCounts, Lines, RowGroup, ready_blocks
from .corpus import Corpus, no_text_error, setup_of
from .json_files import is_one_value, parse_line
from .local_files import COMPRESSIONS, Part, decompressed, file_format, format_of, read_errors, stream_parts
from .records import choose_columns, top_columns
from .rows import PEEK, Counts, broken, is_filled, peek
from .tables import parquet_columns
from .text import read_lines

#: A worker reads a row group whole, so a file with a larger row group is read by the main process.
_MAX_ROW_GROUP = 96 << 20
#: How much of the start or the end of a file is read to identify it, or to learn its line endings.
_SAMPLE_BYTES = 1 << 16
_ARROW_LIMIT = (2**31 - 1, "a document of over 2 GB. Split it")


class Division:
    """Divides a corpus, or one task's share of it, into blocks by byte ranges of its files.

    `limit` is the most bytes that a document may have, and the message for a longer one.
    """

    def __init__(
        self, corpus: Corpus, *, limit: tuple[int, str] | None = None, task: int = 0, tasks: int = 1
    ) -> None:
        self.corpus = corpus
        self._sources, options = setup_of(corpus)
        max_bytes, message = limit or _ARROW_LIMIT
        self.row_filter = replace(
            options.row_filter, max_bytes=max_bytes, too_long=broken("too long", message)
        )
        self._options = replace(options, row_filter=self.row_filter)
        #: With weights or max_documents, earlier documents decide which are kept, so one process must read.
        self._serial = len(options.weights) > 1 or options.max_documents is not None
        self._shared = tasks > 1
        self._files = [source.files for source in self._sources if source.files and not source.once]
        self.rereadable = not any(source.once for source in self._sources)
        if self._shared and (self._serial or len(self._files) < len(self._sources)):
            raise TokextError(
                "Only files, with no weights or max_documents, can be shared out among tasks. "
                "Put one of datatrove's readers before this step instead."
            )
        total = sum(files.size for files in self._files)
        self._start = total * task // tasks
        # The last task also takes any empty files at the very end.
        self._end = total * (task + 1) // tasks if task + 1 < tasks else total + 1
        #: The bytes on disk that this task reads.
        self.size = min(self._end, total) - self._start
        paths = [path for files in self._files for path in files.paths]
        plain = all(format_of(p.name) in ("jsonl", "text") and not _compressed(p) for p in paths)
        #: The approximate sum of the blocks' sizes, if it is known.
        self.total = (
            self.size if plain and len(self._files) == len(self._sources) and not self._serial else None
        )
        self._totals = [Counts(source.name) for source in self._sources]

    def __iter__(self) -> Iterator[Block]:
        self._totals = [Counts(source.name) for source in self._sources]
        if self._serial:
            yield from ready_blocks(
                0, Part("the corpus", "document", enumerate(self.corpus, 1)), self.row_filter
            )
            return
        position = 0
        for index, source in enumerate(self._sources):
            if source.files and not source.once:
                for path, kind in source.files.with_formats(self._options):
                    with read_errors(str(path)):
                        size = path.stat().st_size
                        if position < self._end and position + size >= self._start:
                            yield from self._file(index, path, kind, position, size)
                    position += size
            else:
                for part in source.parts(self._options, self._totals[index]):
                    yield from ready_blocks(index, part, self.row_filter)

    def identity(self) -> dict[str, object]:
        """Returns a quick fingerprint of the corpus: the options, and each file's size, start and end."""
        digest = sha256()
        for path in (path for files in self._files for path in files.paths):
            with read_errors(str(path)):
                size = path.stat().st_size
                digest.update(b"%d:" % size)
                # On a cluster, only the sizes are hashed, so that thousands of tasks do not each open every
                # file.
                if not self._shared:
                    with path.open("rb") as file:
                        digest.update(file.read(_SAMPLE_BYTES))
                        file.seek(max(size - _SAMPLE_BYTES, 0))
                        digest.update(file.read())
        columns = self._options.columns
        return {
            "files": digest.hexdigest(),
            # Existing manifests store a single column as a string, and the default as null, so keep that
            # form.
            "text_column": list(columns) if len(columns) > 1 else next(iter(columns), None),
            "documents": self._options.documents,
            "encoding": self._options.encoding,
            "weights": list(self._options.weights),
            "max_documents": self._options.max_documents,
            "skip_bad": self.row_filter.skip_bad,
        } | ({"corpus_format": self._options.format} if self._options.format else {})

    def record_counts(self, counted: Iterable[BlockCounts], *, may_be_empty: bool) -> None:
        """Adds up the counts of every block into the corpus's `counts`, as a pass over the corpus does."""
        for block in counted:
            counts = self._totals[block.source]
            counts.documents += block.documents
            counts.bytes += block.bytes
            counts.skipped += block.skipped
        if self._serial:
            # Iterating the corpus has counted everything but the documents that were too long.
            self.corpus.counts[0].skipped += self._totals[0].skipped
            return
        self.corpus.counts[:] = self._totals
        for counts in self._totals:
            counts.skipped = Counter(dict(sorted(counts.skipped.items())))
            if not counts.documents and not may_be_empty:
                raise no_text_error(counts)

    def texts(self) -> Iterator[str]:
        """Yields the documents, read and counted in this process. A task's share may be empty."""
        counted = []
        for block in self:
            batch = block.read()
            counted.append(batch.counts(block.source))
            yield from batch.texts.to_pylist()
        self.record_counts(counted, may_be_empty=True)

    def _file(self, source: int, path: Path, kind: str | None, position: int, size: int) -> Iterator[Block]:
        share = range(self._start - position, self._end - position)
        if kind == "parquet" and (groups := self._row_groups(source, path)):
            yield from (group for group in groups if size * group.index // len(groups) in share)
            return
        by_line, columns = self._line_format(path, kind, self._totals[source])
        lines = partial(Lines, source, self._options, path, columns)
        # A file that cannot be divided goes whole to the task whose byte range contains its first byte.
        if by_line and not _compressed(path):
            end = min(share.stop, size)
            for start in range(max(share.start, 0), end, blocks.BLOCK_BYTES):
                yield lines(start, min(blocks.BLOCK_BYTES, end - start))
        elif by_line and 0 in share:
            with decompressed(path) as stream:
                start = 0
                while data := stream.read(blocks.BLOCK_BYTES) + stream.readline():
                    yield lines(start, len(data), data)
                    start += len(data)
        elif 0 in share:
            with path.open("rb") as stream:
                for part in stream_parts(str(path), stream, kind, self._options, self._totals[source]):
                    yield from ready_blocks(source, part, self.row_filter)

    def _line_format(self, path: Path, kind: str | None, counts: Counts) -> tuple[bool, tuple[str, ...]]:
        """Says whether each line is a document that can be read alone, and its columns if it is JSON."""
        options, kind = self._options, file_format(path, kind, self._options)
        if options.encoding != "utf-8-sig" or kind not in ("text", "json", "jsonl"):
            return False, ()
        with decompressed(path) as stream:
            head = stream.read(_SAMPLE_BYTES)
            # If the lines end in a lone CR, splitting at LF would make the whole file one block.
            if b"\r" in head.replace(b"\r\n", b"")[:-1]:
                return False, ()
            if kind == "text":
                return options.documents in (None, "line"), ()
        with decompressed(path) as stream:
            first, lines = peek(read_lines(stream, options.encoding), 2, is_filled)
            if is_one_value(first, by_line=kind == "jsonl"):
                return False, ()
            records = [parse_line(line) for _, line in islice(lines, 1)]
            if not records or not isinstance(records[0], dict):
                return False, ()
            # If the first record has the wanted columns, do not parse further records, which may be huge.
            if not all(records[0].get(name) for name in options.columns or ["text"]):
                records += [parse_line(line) for _, line in islice(lines, PEEK)]
        return True, choose_columns(str(path), records, options.columns, counts)

    def _row_groups(self, source: int, path: Path) -> list[RowGroup]:
        if _compressed(path):
            return []
        with pq.ParquetFile(path) as file:
            columns = parquet_columns(str(path), file, self._options.columns, self._totals[source])
            strings = (pa.string(), pa.large_string())
            present = top_columns(columns, file.schema_arrow.names)
            if any(field.name in present and field.type not in strings for field in file.schema_arrow):
                return []
            places = [place for place, leaf in enumerate(file.schema) if leaf.path in present]
            groups, rows = [], 0
            for index in range(file.num_row_groups):
                group = file.metadata.row_group(index)
                size = sum(group.column(place).total_uncompressed_size for place in places)
                groups.append(RowGroup(source, self._options, path, columns, index, rows, size))
                rows += group.num_rows
        return groups if all(group.size <= _MAX_ROW_GROUP for group in groups) else []


def _compressed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSIONS

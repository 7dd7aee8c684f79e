"""`Corpus`: the documents of any number of sources, mixed by weight, with skipped rows counted."""

import math
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..arguments import checked
from ..errors import Message, TokextError
from ..progress import Progress, silent
from .batching import batches
from .local_files import OTHER_TYPE
from .records import KNOWN, folded, record_text
from .rows import TEXT_COLUMN, Counts, Documents, Format, Options, RowFilter, broken, corpus_option
from .sources import Source
from .text import text_encoding

#: The limit for commands that encode a document in one call, which takes about 60 times its size in memory.
MAX_DOCUMENT_BYTES = 10_000_000

_REPORT_BYTES = 1 << 18
_OPTIONAL_COUNTS = ("repeats", "cut_short")


class Corpus:
    """The documents of `sources`, in order, as strings. Each pass reads them anew and fills in `counts`.

    Args:
        sources: Paths, "-", Hub datasets as "owner/name[:config[:split]]", datasets or iterables of strings.
        text_column: A column or a path such as turns.content, or several to join. By default: text, content,
            the columns of ShareGPT, Alpaca or preference data, or the only one that holds text.
        format: The format of every file, where their names do not tell.
        documents: What one document of a text file is. The default is a line; a paragraph or a file keeps its
            newlines.
        encoding: The encoding of the files, such as gb18030 or utf-16.
        weights (W): Each corpus's share of the text, in their order.
        max_documents: Read only this many documents of each corpus.
        skip_bad: Count a broken record and go on, rather than stop.

    Example:
        >>> len(list(hf_tokext.Corpus("zh.txt", "en.txt", max_documents=5)))
        10
    """

    @checked
    def __init__(
        self,
        *sources: Any,
        text_column: str | Sequence[str] | None = None,
        format: Format | None = None,
        documents: Documents | None = None,
        encoding: str = "utf-8-sig",
        weights: Sequence[float] | None = None,
        max_documents: int | None = None,
        skip_bad: bool = False,
    ) -> None:
        if max_documents is not None and max_documents < 1:
            raise TokextError(corpus_option("max_documents", max_documents), ": pass 1 or more.")
        self._sources = [Source(value) for source in sources for value in _spread(source)]
        if not self._sources:
            raise TokextError("No corpus: name a file, a folder or a dataset.")
        if weights and (len(weights) != len(self._sources) or not all(0 < w < math.inf for w in weights)):
            raise TokextError(
                corpus_option("weights"),
                f": give one number over 0 for each corpus, {len(self._sources)} in all.",
            )
        self._options = Options(
            columns=(text_column,) if isinstance(text_column, str) else tuple(text_column or ()),
            documents=documents,
            encoding=text_encoding(encoding),
            format=format,
            weights=tuple(weights or ()),
            max_documents=max_documents,
            row_filter=RowFilter(skip_bad),
            read_record=record_text,
        )
        #: All corpora of one command that share these options. `text_column` needs to fit only one of them.
        self._peers: list[Corpus] = [self]
        self.counts: list[Counts] = []

    def __iter__(self) -> Iterator[str]:
        return self.read()

    def read(
        self, progress: Progress = silent, stage: str = "Reading", *, repeats: bool = True
    ) -> Iterator[str]:
        """Yields the documents, and calls `progress` with `stage`, the bytes read and their total.

        Without `repeats`, no source is repeated to reach its weight; the others are downsampled instead.
        """
        self._require_records()
        self.counts[:] = [Counts(source.name) for source in self._sources]
        if len(self._options.weights) > 1:
            yield from self._mixed(progress, stage, repeats)
        else:
            for index, counts in enumerate(self.counts):
                yield from self._documents(index, counts, progress, stage)

    def batches(
        self, characters: int = 1 << 20, progress: Progress = silent, *, max_bytes: float = math.inf
    ) -> Iterator[list[str]]:
        """Yields lists of whole documents. A list ends once it holds this many `characters`.

        A document of over `max_bytes` counts as a broken record. `progress` is as for `read`.
        """
        over = f"over {max_bytes / 1e6:g} MB"
        too_long = broken(over, f"a document of {over}, the most that this command takes whole. Split it")
        row_filter = replace(self._options.row_filter, max_bytes=max_bytes, too_long=too_long)
        return batches(with_options(self, row_filter=row_filter).read(progress), characters)

    def local_paths(self) -> list[Path]:
        """Returns every file on this machine that the corpus is read from, so that no output replaces one.

        A folder gives its files. Standard input, Hub datasets and Python objects give none.
        """
        return [path for source in self._sources if source.files for path in source.files.inputs]

    def summary(self) -> dict[str, Any]:
        """Returns the counts of the last pass as JSON that is safe to publish, with no local path or text."""
        # A guessed column's name may be private text, if the first row of a file was no real header.
        public = KNOWN.union(map(folded, self._options.columns))
        sources = [
            {"source": source.label, "documents": counts.documents, "bytes": counts.bytes}
            | ({"columns": names} if (names := [n for n in counts.columns if folded(n) in public]) else {})
            | {name: value for name in _OPTIONAL_COUNTS if (value := getattr(counts, name))}
            | {"skipped": dict(counts.skipped)}
            for source, counts in zip(self._sources, self.counts, strict=False)
        ]
        return {
            "documents": sum(counts.documents for counts in self.counts),
            "bytes": sum(counts.bytes for counts in self.counts),
            "sources": sources,
        } | ({"weights": list(self._options.weights)} if self._options.weights else {})

    def _require_records(self) -> None:
        """Raises before anything is read if no input has columns for `text_column` to choose from."""
        sources = (source for corpus in self._peers for source in corpus._sources)
        if self._options.columns and not any(source.holds_records(self._options) for source in sources):
            raise TokextError(*_no_records_message(self._sources[0].name, self._options.columns))

    def _documents(self, index: int, counts: Counts, progress: Progress, stage: str) -> Iterator[str]:
        source = self._sources[index]
        reported = -_REPORT_BYTES
        for part in source.parts(self._options, counts):
            for row in part.rows:
                if counts.documents == self._options.max_documents:
                    counts.cut_short = True
                    return
                if not (size := self._options.row_filter.measure(row, counts.skipped, part.place)):
                    continue
                counts.documents += 1
                counts.bytes += size
                if counts.bytes - reported >= _REPORT_BYTES:
                    reported = counts.bytes
                    progress(stage, *self._position(index, counts))
                yield str(row[1])
        if not counts.documents:
            raise no_text_error(counts)
        if self._options.columns and not counts.columns and len(self._peers) == len(self._sources) == 1:
            # Only after reading a pipe, a generator or an archive do we know that it held no records.
            raise TokextError(*_no_records_message(source.name, self._options.columns))

    def _position(self, index: int, counts: Counts) -> tuple[int, int | None]:
        files = [source.files for source in self._sources if source.files and not source.once]
        if len(files) < len(self._sources):
            return counts.bytes, None
        return sum(file.size for file in files[:index]) + files[index].position, sum(f.size for f in files)

    def _mixed(self, progress: Progress, stage: str, repeats: bool) -> Iterator[str]:
        """Downsamples or repeats each source to its weight, so that the mix keeps the total size."""
        weights = self._options.weights
        with tempfile.TemporaryFile() as spool:
            sizes = [Counts(source.name) for source in self._sources]
            for index, source in enumerate(self._sources):
                for text in self._documents(index, sizes[index], progress, "Measuring the corpora"):
                    if source.once:
                        pickle.dump(text, spool)
            spool.seek(0)
            scale = sum(size.bytes for size in sizes) / sum(weights)
            if not repeats:
                scale = min(size.bytes / weight for size, weight in zip(sizes, weights, strict=True))
            for index, (counts, size) in enumerate(zip(self.counts, sizes, strict=True)):
                counts.skipped, counts.cut_short = size.skipped, size.cut_short
                counts.columns, counts.headers, counts.unread = size.columns, size.headers, size.unread
                if self._sources[index].once:
                    texts: Iterator[str] = (pickle.load(spool) for _ in range(size.documents))
                else:
                    texts = self._documents(index, Counts(size.name), progress, stage)
                yield from _resampled(texts, scale * weights[index] / size.bytes, counts)


CorpusLike = Corpus | str | os.PathLike[str] | Iterable[Any]


class Setup(NamedTuple):
    sources: list[Source]
    options: Options


def setup_of(corpus: Corpus) -> Setup:
    """Returns the sources and options, for code that reads the files itself. It checks `text_column`."""
    corpus._require_records()
    return Setup(corpus._sources, corpus._options)


def with_peers(corpus: Corpus, peers: list[Corpus]) -> Corpus:
    """Adds `corpus` to `peers`, the corpora of one command."""
    peers.append(corpus)
    corpus._peers = peers
    return corpus


def as_corpus(corpus: CorpusLike, *, documents: Documents | None = None) -> Corpus:
    """Returns an argument of the API as a Corpus. `documents` applies only where the user chose none."""
    if not isinstance(corpus, Corpus):
        return Corpus(corpus, documents=documents)
    return corpus if corpus._options.documents or not documents else with_options(corpus, documents=documents)


def with_options(corpus: Corpus, **changes: Any) -> Corpus:
    """Returns a copy with other `Options`. It shares `counts` with the original corpus."""
    changed = copy(corpus)
    changed._options = replace(corpus._options, **changes)
    return changed


def _spread(source: Any) -> Sequence[Any]:
    """Splits a list of paths or datasets into several sources. A list of strings stays one source."""
    if not isinstance(source, list | tuple) or not source:
        return [source]
    if any(isinstance(item, os.PathLike) or hasattr(item, "column_names") for item in source):
        return source
    if all(isinstance(item, str) and os.path.isfile(os.path.expanduser(item)) for item in source):
        raise TokextError(
            "A list of strings is read as documents, but these name files. Pass Corpus(*names)."
        )
    return [source]


def _no_records_message(name: str, columns: Sequence[str]) -> Message:
    return (
        corpus_option("text_column", columns[0]),
        f": {name} is neither JSON nor a table with that header. For plain text, leave that out. "
        "For records, pass ",
        corpus_option("format"),
        ".",
    )


def no_text_error(counts: Counts) -> TokextError:
    skipped = ", ".join(f"{number:,} {reason}" for reason, number in counts.skipped.items())
    cure: Message = ("Check the file, or ", TEXT_COLUMN, " if it has columns.")
    if OTHER_TYPE.reason in counts.skipped:
        source_code = (corpus_option("documents", "file"), " for a tree of source code.")
        cure = ("Pass ", corpus_option("format"), " to read them all, or ", *source_code)
    elif counts.columns:
        cure = ("Check the file, or pass ", TEXT_COLUMN, f": what was read is {', '.join(counts.columns)}.")
    return TokextError(f"{counts.name}: no text{f' ({skipped})' if skipped else ''}. ", *cure)


def _resampled(texts: Iterable[str], rate: float, counts: Counts) -> Iterator[str]:
    carry = 0.5
    for text in texts:
        whole, carry = divmod(carry + rate, 1)
        copies = int(whole)
        if not copies:
            counts.skipped["thinned for its weight"] += 1
            continue
        counts.documents += copies
        counts.repeats += copies - 1
        counts.bytes += copies * len(text.encode())
        for _ in range(copies):
            yield text

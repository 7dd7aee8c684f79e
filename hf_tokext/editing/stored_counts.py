"""The counting pass in files, one from each task of a cluster, which add up in bounded memory.

Past a limit, only the documents whose text hashes below a threshold are kept. The lowest hashes of a sum are
among the lowest of its parts, so the sample does not depend on how the corpus was divided.
"""

import json
import os
import zipfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from ..corpus import Corpus
from ..corpus import corpus as reading
from ..errors import TokextError
from ..files.output import FileOutput
from ..formats.fingerprint import fingerprint
from ..vocabulary import Vocabulary
from .comparison import Sample
from .counting import SymbolCounts, blocks, count
from .symbols import END, open_symbols

FORMAT = 1
_PATTERN = "counts-*-of-*.npz"
_KEEP_ALL = 1 << 56
#: A task keeps up to this many times its even share of the limit.
_SLACK = 4


@dataclass(frozen=True, eq=False)
class SampledCounts:
    """The symbols of every document whose key is below `threshold`."""

    keys: np.ndarray
    symbols: np.ndarray
    threshold: int


class BoundedSum:
    """A sum that holds about `limit` symbols at most, by lowering its threshold."""

    def __init__(self, limit: int) -> None:
        self._limit, self._size = limit, 0
        self._parts = [SampledCounts(np.zeros(0, np.int64), np.zeros(0, np.int32), _KEEP_ALL)]
        self.threshold = _KEEP_ALL

    def add(self, part: SampledCounts) -> None:
        self._parts.append(part)
        self._size += len(part.symbols)
        self.threshold = min(self.threshold, part.threshold)
        if self._size > 1.25 * self._limit:
            self.kept()

    def kept(self) -> SampledCounts:
        keys = np.concatenate([part.keys for part in self._parts])
        sizes = [np.diff(np.flatnonzero(part.symbols == END), prepend=-1) for part in self._parts]
        order = np.argsort(keys)
        excess = keys[order][np.cumsum(np.concatenate(sizes)[order]) > self._limit]
        self.threshold = min([self.threshold, *excess[:1].tolist()])
        symbols = [
            part.symbols[np.repeat(part.keys < self.threshold, size)]
            for part, size in zip(self._parts, sizes, strict=True)
        ]
        kept = SampledCounts(keys[keys < self.threshold], np.concatenate(symbols), self.threshold)
        self._parts, self._size = [kept], len(kept.symbols)
        return kept


def counts_output(folder: Path, task: int, tasks: int, corpus: Corpus) -> FileOutput:
    # An archive starts with the name of its first entry.
    return FileOutput(
        folder / _name(task, tasks), "CountStep", lambda head: b"record.npy" in head, inputs=[corpus]
    )


def write_counts(
    base: Vocabulary, texts: Iterable[str], corpus: Corpus, output: FileOutput, tasks: int, limit: int
) -> int:
    """Counts one task's `texts` into `output`, and returns how many symbols were kept.

    `corpus` is only asked what was read, after `texts` are exhausted.
    """
    symbols, sample = open_symbols(base, one_thread=True), Sample()
    total = BoundedSum(min(_SLACK * limit // tasks, limit))
    for batch in blocks(sample.watch(texts)):
        # A text that hashes above the threshold is dropped before it is encoded.
        chosen = [(key, text) for text in batch if (key := _key(text)) < total.threshold]
        keys = np.array([key for key, _ in chosen], np.int64)
        total.add(SampledCounts(keys, count(symbols, (text for _, text in chosen)).symbols, total.threshold))
    kept = total.kept()
    record = {
        "format": FORMAT,
        "base": fingerprint(base),
        "limit": limit,
        "bar": kept.threshold,
        "corpus": corpus.summary(),
        "sample": sample.texts[:: min(tasks, len(sample.texts) or 1)],
    }
    with output.open() as file:
        text = np.frombuffer(json.dumps(record).encode(), np.uint8)
        np.savez(file, record=text, keys=kept.keys, symbols=kept.symbols)
    output.publish()
    return len(kept.symbols)


def counts_folder(corpus: Corpus) -> Path | None:
    """The folder of counts that `corpus` names, if it does."""
    files = corpus._sources[0].files
    alone = len(corpus._sources) == 1
    return files.path if alone and files and files.path.is_dir() and any(files.path.glob(_PATTERN)) else None


def read_counts(
    folder: Path, base: Vocabulary, corpus: Corpus, sample: Sample
) -> tuple[SymbolCounts, tuple[str, ...]]:
    """The sum, and notes. As a pass over the text would, it fills `sample` and the counts of `corpus`."""
    found = sorted(path.name for path in folder.glob(_PATTERN))
    tasks = int(found[0].removesuffix(".npz").rpartition("-")[2])
    if odd := sorted({_name(task, tasks) for task in range(tasks)} ^ set(found)):
        cause = "is from another run. Delete it" if odd[0] in found else "is missing. Run the job again"
        raise TokextError(f"{folder}: {odd[0]} {cause}.")
    records = [_record(folder / name) for name in found]
    if any(fingerprint(base, stored) != stored for stored in {record["base"] for record in records}):
        raise TokextError(
            f"{folder}: counted with another tokenizer. Pass that one as the base, "
            "with the --boundaries and --protect of the count, and without --words."
        )
    total = BoundedSum(min(record["limit"] for record in records))
    for name, record in zip(found, records, strict=True):
        keys, symbols = _arrays(folder / name, "keys", "symbols")
        total.add(SampledCounts(keys, symbols, record["bar"]))
    kept = total.kept()
    sources = [source for record in records for source in record["corpus"]["sources"]]
    documents, size = (sum(source[name] for source in sources) for name in ("documents", "bytes"))
    if not documents:
        raise TokextError(f"{folder}: the tasks found no text. Check the corpus that they were given.")
    skipped = sum((Counter(source["skipped"]) for source in sources), Counter())
    corpus.counts[:] = [reading.Counts(os.fspath(folder), documents, size, skipped)]
    corpus.counts[0].note_columns(name for source in sources for name in source.get("columns", ()))
    note = (
        f"The pieces were learned from an even sample: {kept.threshold / _KEEP_ALL * 100:.3g}% of the corpus."
    )
    sample.add(text for record in records for text in record["sample"])
    return SymbolCounts(len(base), kept.symbols), (note,) if kept.threshold < _KEEP_ALL else ()


def _name(task: int, tasks: int) -> str:
    return f"counts-{task:05d}-of-{tasks:05d}.npz"


def _key(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=7).digest(), "big")


def _arrays(path: Path, *names: str) -> Any:
    try:
        with np.load(path) as file:
            return [file[name] for name in names]
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        raise TokextError(f"{path}: cut short or damaged. Run its task again.") from None


def _record(path: Path) -> dict[str, Any]:
    record = json.loads(_arrays(path, "record")[0].tobytes())
    if record.get("format") != FORMAT:
        raise TokextError(f"{path}: not format {FORMAT}, which this release reads. Count again.")
    return record

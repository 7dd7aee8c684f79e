"""Writes the counts of each task of a cluster to a file, and adds those files up for `extend`."""

import json
import os
import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..corpus import Corpus
from ..corpus import corpus as reading
from ..corpus.corpus import setup_of
from ..errors import Message, Option, TokextError
from ..files.output import FileOutput
from ..formats.fingerprint import fingerprint
from ..learning.comparison import Sample
from ..learning.counting import BoundedSum, SymbolCounts, count
from ..learning.symbols import open_symbols
from ..vocabulary import Vocabulary

#: Format 1 left out the words that are one token. Format 2 keeps them, so that repeats can be recognised.
FORMATS = (1, 2)
#: The most tokens that all cluster tasks together may keep. Learning from that many takes about 9 GB.
MAX_TOKENS = 250_000_000
_PATTERN = "counts-*-of-*.npz"
#: Tasks can differ in size, so each may keep up to this many times an equal share of the limit.
_SLACK = 4
_OLD_FORMAT_NOTE = (
    "These counts are from release 0.1.0 and lack the words that are one token, so some repeats, addresses "
    "and keys cannot be recognised in them. Before you publish, count again or check the pieces with ",
    Option("review"),
    ".",
)


def counts_output(folder: Path, task: int, tasks: int, corpus: Corpus) -> FileOutput:
    # An .npz file is a zip archive, which starts with the name of its first entry.
    return FileOutput(
        folder / _name(task, tasks),
        "CountStep",
        lambda head: b"record.npy" in head,
        inputs=[corpus],
        private=True,
    )


def write_counts(
    base: Vocabulary, texts: Iterable[str], corpus: Corpus, output: FileOutput, tasks: int, limit: int
) -> int:
    """Counts one task's `texts` into `output`, and returns how many symbols were kept.

    `corpus` is used only for its summary of what was read, after `texts` are exhausted.
    """
    symbols, sample = open_symbols(base, one_thread=True), Sample()
    kept = count(symbols, sample.watch(texts), limit=min(-(-_SLACK * limit // tasks), limit))
    record = {
        "format": FORMATS[-1],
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
    """Returns the folder of counts that `corpus` names, if it does."""
    first, *others = setup_of(corpus).sources
    folder = first.files.path if first.files and not others else None
    return folder if folder and folder.is_dir() and any(folder.glob(_PATTERN)) else None


def read_counts(
    folder: Path, base: Vocabulary, corpus: Corpus, sample: Sample
) -> tuple[SymbolCounts, list[Message]]:
    """Returns the sum of the stored counts, and notes. It also fills `sample` and `corpus.counts`."""
    found = sorted(path.name for path in folder.glob(_PATTERN))
    tasks = int(found[0].removesuffix(".npz").rpartition("-")[2])
    if odd := sorted({_name(task, tasks) for task in range(tasks)} ^ set(found)):
        cause = "is from another run. Delete it" if odd[0] in found else "is missing. Run the job again"
        raise TokextError(f"{folder}: {odd[0]} {cause}.")
    records = [_record(folder / name) for name in found]
    if any(fingerprint(base, stored) != stored for stored in {record["base"] for record in records}):
        raise TokextError(
            f"{folder}: counted with another tokenizer. Pass that one as the base, with the ",
            Option("boundaries"),
            " and ",
            Option("protect"),
            " of the count, and with no terms.",
        )
    total = BoundedSum(min(record["limit"] for record in records))
    for name, record in zip(found, records, strict=True):
        keys, symbols = _arrays(folder / name, "keys", "symbols")
        total.add(SymbolCounts(keys, symbols, record["bar"]))
    kept = total.kept()
    sources = [source for record in records for source in record["corpus"]["sources"]]
    documents, size = (sum(source[name] for source in sources) for name in ("documents", "bytes"))
    if not documents:
        raise TokextError(f"{folder}: the tasks found no text. Check the corpus that they were given.")
    skipped = sum((Counter(source["skipped"]) for source in sources), Counter())
    corpus.counts[:] = [reading.Counts(os.fspath(folder), documents, size, skipped)]
    corpus.counts[0].note_columns(name for source in sources for name in source.get("columns", ()))
    sample.add(text for record in records for text in record["sample"])
    return kept, [_OLD_FORMAT_NOTE] if any(record["format"] == 1 for record in records) else []


def _name(task: int, tasks: int) -> str:
    return f"counts-{task:05d}-of-{tasks:05d}.npz"


def _arrays(path: Path, *names: str) -> Any:
    try:
        with np.load(path) as file:
            return [file[name] for name in names]
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        raise TokextError(f"{path}: cut short or damaged. Run its task again.") from None


def _record(path: Path) -> dict[str, Any]:
    record = json.loads(_arrays(path, "record")[0].tobytes())
    if record.get("format") not in FORMATS:
        raise TokextError(f"{path}: not format 1 or 2, which this release reads. Count again.")
    return record

"""`--review`: a table of the new pieces, for someone to read before the vocabulary is published."""

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..alignment import meaning_of
from ..errors import Option, TokextError
from ..files.output import FileOutput
from ..formats.encoder import Encoder
from ..learning.counting import BLOCK, blocks
from ..learning.editors import BpeEditor
from ..learning.pairs import Ints
from ..text import printable
from ..vocabulary import Vocabulary

COLUMNS = ("id", "piece", "uses", "documents", "tokens_saved", "example")
#: The table is counted on at most this many characters of the corpus.
REVIEWED_CHARACTERS = 50_000_000
#: An example shows this many characters on each side of its piece.
_CONTEXT = 20
#: A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = tuple("=+-@")


def review_output(path: str | os.PathLike[str], folder: Path, inputs: Iterable[object]) -> FileOutput:
    header = "\t".join(COLUMNS).encode()
    output = FileOutput(path, "extend", lambda head: head.startswith(header), inputs=inputs, private=True)
    if output.path.is_relative_to(folder) or folder.is_relative_to(output.path):
        raise TokextError(
            Option("review", output.name),
            ": it quotes the corpus, so it must not be published. Name a file outside the output folder.",
        )
    return output


def review_table(old: Vocabulary, new: Vocabulary, documents: list[str]) -> bytes:
    """Returns the TSV file, with a row for each piece that `new` adds to `old`."""
    first = len(old)
    uses, spread, using = _usage(new, first, documents)
    texts = list(map(meaning_of(new), range(first, len(new))))
    # A piece that occurs only inside longer new pieces takes its example from one of those.
    for index in reversed(range(len(texts))):
        if index not in using:
            longer = (i for i in range(index + 1, len(texts)) if texts[index] in texts[i])
            using[index] = using.get(next(longer, -1), "")

    file = io.StringIO()
    table = csv.writer(file, "excel-tab", lineterminator="\n")
    table.writerow(COLUMNS)
    for index, before in enumerate(_old_lengths(old, new, texts)):
        piece, example = _cell(new.readable(first + index)), _cell(_example(using[index], texts[index]))
        table.writerow(
            [first + index, piece, uses[index], spread[index], uses[index] * (before - 1), example]
        )
    return file.getvalue().encode()


def _usage(new: Vocabulary, first: int, documents: list[str]) -> tuple[Ints, Ints, dict[int, str]]:
    """Returns each new piece's count of uses, its count of documents, and a passage that uses it."""
    encoder, size = Encoder(new, added_tokens="words"), len(new) - first
    uses, spread, last_document = np.zeros(size, np.int64), np.zeros(size, np.int64), np.full(size, -1)
    numbers = (number for number, text in enumerate(documents) for _ in range(0, len(text), BLOCK))
    using: dict[int, str] = {}
    for batch in blocks(documents):
        for passage, row, number in zip(batch, encoder.encode(batch), numbers, strict=False):
            pieces, counts = np.unique([index - first for index in row if index >= first], return_counts=True)
            if len(pieces):
                using.update(dict.fromkeys(pieces[uses[pieces] == 0].tolist(), passage))
                uses[pieces] += counts
                spread[pieces] += last_document[pieces] != number
                last_document[pieces] = number
    return uses, spread, using


def _old_lengths(old: Vocabulary, new: Vocabulary, texts: list[bytes]) -> list[int]:
    """Returns how many tokens the base needs for the text of each new piece."""
    # Each text starts with a line break, so that SentencePiece's leading space is not counted for the piece.
    rows = Encoder(old).encode(["\n", *("\n" + text.decode(errors="ignore") for text in texts)])
    lengths = [max(len(row) - len(rows[0]), 1) for row in rows[1:]]
    if old.model.is_bpe:
        # Part of a word or character cannot be encoded alone, so run the BPE merges on it directly.
        model, terms = BpeEditor(old), {token.id for token in new.added}
        for place, piece in enumerate(new.entries[len(old) :]):
            if len(old) + place not in terms:
                parts = model.cut(piece.text)
                lengths[place] = sum(1 if part in model.scores else len(part.encode()) for part in parts)
    return lengths


def _example(document: str, piece: bytes) -> str:
    raw, piece = document.encode(), piece.strip() or piece
    # The normalizer may have lowercased the piece. If it changed more than that, show the document's start.
    start = raw.find(piece) if piece in raw else max(raw.lower().find(piece), 0)
    first, last = (len(raw[:end].decode(errors="ignore")) for end in (start, start + len(piece)))
    return document[max(first - _CONTEXT, 0) : last + _CONTEXT]


def _cell(text: str) -> str:
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text

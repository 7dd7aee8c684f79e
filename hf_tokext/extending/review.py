"""`--review`: a table of the new pieces, for someone to read before the vocabulary is published."""

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..errors import TokextError
from ..files.output import FileOutput
from ..formats.encoder import Encoder
from ..learning.counting import BLOCK, blocks
from ..learning.editors import BpeEditor
from ..learning.pairs import Ints
from ..text import printable
from ..vocabulary import SPACE, Vocabulary, to_bytes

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
            f"--review {output.name}: it quotes the corpus, so it must not be published with the tokenizer. "
            "Name a file outside the output folder."
        )
    return output


def review_table(old: Vocabulary, new: Vocabulary, documents: list[str]) -> bytes:
    """Returns the TSV file, with a row for each piece that `new` adds to `old`."""
    first = len(old)
    uses, spread, using = _usage(new, first, documents)
    terms = {token.id for token in new.added}
    texts = [_surface(new, index, is_term=index in terms) for index in range(first, len(new))]
    # A step toward longer pieces may never be used itself, and takes its example from one of those.
    for index in reversed(range(len(texts))):
        if index not in using:
            longer = (
                using[i] for i in range(index + 1, len(texts)) if i in using and texts[index] in texts[i]
            )
            using[index] = next(longer, "")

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
    """Finds the uses, the documents and one passage of each piece from id `first` on."""
    encoder, size = Encoder(new, controls=False), len(new) - first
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


def _surface(vocabulary: Vocabulary, index: int, *, is_term: bool) -> bytes:
    """Returns the bytes of the text that a token stands for."""
    text = vocabulary.entries[index].text
    if vocabulary.model.is_wordpiece:
        return text.removeprefix(vocabulary.model.continuing_prefix).encode()
    return to_bytes(text) if vocabulary.byte_level and not is_term else text.replace(SPACE, " ").encode()


def _old_lengths(old: Vocabulary, new: Vocabulary, texts: list[bytes]) -> list[int]:
    """Returns how many tokens the base needs for the text of each new piece."""
    # After a line break, a text gets no leading space that it lacks.
    rows = Encoder(old).encode(["\n", *("\n" + text.decode(errors="ignore") for text in texts)])
    lengths = [max(len(row) - len(rows[0]), 1) for row in rows[1:]]
    if old.model.is_bpe:
        # Merging is exact, also for a part of a word or of a character, which cannot be encoded alone.
        model, terms = BpeEditor(old), {token.id for token in new.added}
        for place, piece in enumerate(new.entries[len(old) :]):
            if len(old) + place not in terms:
                parts = model.cut(piece.text)
                lengths[place] = sum(1 if part in model.scores else len(part.encode()) for part in parts)
    return lengths


def _example(document: str, piece: bytes) -> str:
    raw, piece = document.encode(), piece.strip() or piece
    # The base may have changed the letter case. If it changed more, the document's start must do.
    start = raw.find(piece) if piece in raw else max(raw.lower().find(piece), 0)
    first, last = (len(raw[:end].decode(errors="ignore")) for end in (start, start + len(piece)))
    return document[max(first - _CONTEXT, 0) : last + _CONTEXT]


def _cell(text: str) -> str:
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text

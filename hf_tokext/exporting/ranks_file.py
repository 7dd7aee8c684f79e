"""Writes a byte-level BPE as tiktoken's ranks, and checks the file with tiktoken itself."""

import os
import unicodedata
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from ..errors import TokextError
from ..files.output import FileOutput
from ..formats.encoder import Encoder
from ..formats.exactness import probes
from ..formats.llama_cpp import split_patterns
from ..formats.ranks import GAP, RanksModel
from ..summaries import WrittenResult, note_lines, plural
from ..vocabulary import Vocabulary
from .algorithms import composes_nfc

_PROBED_PIECES = 20_000


@dataclass(frozen=True)
class RanksExport(WrittenResult):
    """The result of `export` to a .tiktoken file, with the other arguments of `tiktoken.Encoding`."""

    path: Path
    #: The ranks in the file.
    size: int
    pattern: str
    special_tokens: Mapping[str, int]
    #: The texts on which tiktoken gave the folder's ids.
    compared_texts: int
    notes: tuple[str, ...]

    def _summary(self) -> Iterator[str]:
        yield f"pat_str = {self.pattern!r}"
        yield f"special_tokens = {dict(self.special_tokens)!r}"
        yield f"With those, tiktoken gives the folder's ids on {plural(self.compared_texts, 'text')}."
        yield from note_lines(self.notes)
        yield f"Wrote {self.path}: {plural(self.size, 'rank')}."


def export_ranks(
    vocabulary: Vocabulary,
    output: str | os.PathLike[str],
    batches: Iterable[list[str]],
    inputs: Iterable[object],
) -> RanksExport:
    """Writes the ranks, if tiktoken gives the vocabulary's ids on probes and on the `batches` of text."""
    import tiktoken

    patterns = split_patterns(vocabulary) if vocabulary.byte_level else None
    if not patterns or len(patterns) > 1:
        raise TokextError(
            "tiktoken holds only a byte-level BPE with one split pattern. Load the folder itself."
        )
    special = {token.text: token.id for token in vocabulary.added}
    pieces = tuple(GAP if piece.text in special else piece for piece in vocabulary.pieces)
    content = RanksModel(patterns[0]).serialise(replace(vocabulary, pieces=pieces))
    ranks = {b64decode(piece): int(rank) for piece, rank in map(bytes.split, content.splitlines())}
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise TokextError(
            f"it has no token for the byte {missing[0]:#04x}, which tiktoken needs. Load the folder itself."
        )
    # Nothing in a ranks file can show that we wrote it, so only an identical file is replaced.
    target: FileOutput = FileOutput(
        output, "export", lambda _: target.path.read_bytes() == content, inputs=inputs
    )
    with target:
        engine = tiktoken.Encoding("", pat_str=patterns[0], mergeable_ranks=ranks, special_tokens=special)
        encoder, compared = Encoder(vocabulary, added_tokens="all"), 0
        composes = composes_nfc(vocabulary)
        for batch in chain([probes(vocabulary, most_pieces=_PROBED_PIECES)], batches):
            for text, ids in zip(batch, encoder.encode(batch), strict=True):
                given = unicodedata.normalize("NFC", text) if composes else text
                if engine.encode(given, allowed_special="all") != ids:
                    raise TokextError(f"tiktoken gives other ids for {text[:40]!r}. Load the folder itself.")
            compared += len(batch)
        target.write(content)
    note = "The folder composes text to Unicode's NFC, and tiktoken does not. Compose it first."
    return RanksExport(target.shown, len(ranks), patterns[0], special, compared, (note,) if composes else ())

"""Compares the ids that llama-tokenize gives from a GGUF file with the folder's own."""

import json
import string
import subprocess
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..alignment import meaning_of
from ..errors import TokextError
from ..formats.encoder import Encoder
from ..formats.exactness import probes
from ..vocabulary import SPACE, PieceType
from .algorithms import Algorithm
from .tokenizer_metadata import TokenizerMetadata

PROGRAM = "llama-tokenize"
_PROBED_PIECES, _PROBED_TOKENS = 4000, 300
_AROUND_SYMBOLS = ("*", "a*b * c", "好的** */data", "1*2 *.\n*\n", "(*) *好")
# llama.cpp's time grows with the square of the number of control tokens in a prompt.
_TEXTS_IN_A_RUN = 4000
#: Two lists of ids are in step again where so many agree. That place is sought among the next few tokens.
_AGREEING, _FARTHEST = 3, 200


def differing_spans(ours: list[int], theirs: list[int]) -> Iterator[tuple[slice, slice]]:
    """Yields each place at which two tokenizations of one text differ, as a slice of each."""
    a = b = 0
    while a < len(ours) or b < len(theirs):
        if a < len(ours) and b < len(theirs) and ours[a] == theirs[b]:
            a, b = a + 1, b + 1
            continue
        skips = (
            (a + count, b + total - count) for total in range(1, _FARTHEST) for count in range(total + 1)
        )
        in_step = ((x, y) for x, y in skips if ours[x : x + _AGREEING] == theirs[y : y + _AGREEING])
        ends = next(in_step, (len(ours), len(theirs)))
        yield slice(a, ends[0]), slice(b, ends[1])
        a, b = ends


class LlamaComparison:
    """Compares ids with llama-tokenize. Each run loads the vocabulary, so one prompt has many texts.

    A control token stands between them, since both sides encode what lies between two of those on its own.
    """

    def __init__(
        self, program: str, file: Path, encoder: Encoder, metadata: TokenizerMetadata, algorithm: Algorithm
    ) -> None:
        self._program, self._file, self._encoder, self._metadata = program, file, encoder, metadata
        self._algorithm = algorithm
        types = metadata.get("token_type")
        added = [t for t in encoder.vocabulary.added if t.id < len(types) and types[t.id] != PieceType.NORMAL]
        self._added = [token for token in added if token.text not in metadata.inexact_tokens]
        self._separator = next((t for t in self._added if types[t.id] == PieceType.CONTROL), None)
        self._terms = {token.id for token in added if not token.special}
        self._meaning = meaning_of(encoder.vocabulary)
        self.texts = self.tokens = 0
        #: The places where two terms overlap and llama.cpp takes the other. tokenizers takes the left one.
        self.overlaps = 0
        #: The texts that get other ids because they are not in NFC, or hold a symbol that llama.cpp misreads.
        self.uncomposed = self.misread = 0

    def compare_probes(self) -> None:
        """Compares the texts of `check`, and each ASCII symbol and added token among words and spaces."""
        texts = probes(self._encoder.vocabulary, most_pieces=_PROBED_PIECES)
        texts += [form.replace("*", symbol) for symbol in string.punctuation for form in _AROUND_SYMBOLS]
        texts = [text for text in texts if not any(token in text for token in self._metadata.inexact_tokens)]
        sample = self._added[:: len(self._added) // _PROBED_TOKENS + 1]
        self.compare([*texts, *(f"a{token.text}b {token.text}\n中" for token in sample)])
        self.overlaps = self.uncomposed = self.misread = 0

    def compare(self, texts: list[str]) -> None:
        """Compares texts as they are. It counts the differences of a known cause, and raises for others."""
        for start in range(0, len(texts), _TEXTS_IN_A_RUN):
            self._compare_in_one_run(texts[start : start + _TEXTS_IN_A_RUN])
        self.texts += len(texts)

    def _compare_in_one_run(self, texts: list[str]) -> None:
        glue, between = (self._separator.text, [self._separator.id]) if self._separator else ("", [])
        texts = texts if self._separator else ["\n".join(texts)]
        before, after = self._metadata.ends
        found = self._run("".join(text + glue for text in texts))
        self.tokens += len(found) - len(between) * len(texts)
        rows = [row + between for row in self._encoder.encode(texts)]
        # llama-tokenize appends the closing token only if it also prepends an opening one.
        rows[0] = before + rows[0]
        rows[-1] += after if before else []
        separators = (place + 1 for place, index in enumerate(found) if [index] == between)
        start = 0
        for text, ours in zip(texts, rows, strict=True):
            ends = [next(separators, len(found)) for index in ours if [index] == between]
            end = len(found) if ours is rows[-1] else ends[-1]
            if ours != found[start:end]:
                self._explain(text, ours, found[start:end])
            start = end

    def _explain(self, text: str, ours: list[int], theirs: list[int]) -> None:
        if self._algorithm.needs_nfc and not unicodedata.is_normalized("NFC", text):
            self.uncomposed += 1
            return
        is_misread = False
        for a, b in differing_spans(ours, theirs):
            nearby = b"".join(map(self._meaning, ours[max(a.start - 1, 0) : a.stop + 1])).decode(
                errors="ignore"
            )
            terms = [[index for index in ids if index in self._terms] for ids in (ours[a], theirs[b])]
            if all(terms) and terms[0] != terms[1]:
                self.overlaps += 1
            elif any(symbol in (text if symbol == SPACE else nearby) for symbol in self._algorithm.reserved):
                is_misread = True
            else:
                start = max(a.start - 2, 0), max(b.start - 2, 0)
                raise self._difference(ours[start[0] : a.start + 4], theirs[start[1] : b.start + 4])
        self.misread += is_misread

    def _run(self, prompt: str) -> list[int]:
        command = [self._program, "--model", str(self._file), "--stdin", "--ids", "--no-escape"]
        try:
            run = subprocess.run(command, input=prompt.encode(), capture_output=True)
            if run.returncode == 0:
                return list(json.loads(run.stdout))
            cause = _last_error(run.stderr.decode(errors="replace").splitlines())
        except (OSError, TypeError, ValueError) as error:
            cause = str(error)
        raise TokextError(
            f"{self._program} failed on the new file ({cause}), so nothing was written. Update llama.cpp."
        )

    def _difference(self, wanted: list[int], found: list[int]) -> TokextError:
        ours, theirs = [*self._spelled(wanted)], [*self._spelled(found)]
        advice = " ".join(self._algorithm.notes)
        return TokextError(
            f"llama.cpp gives other ids than the folder, so nothing was written. The folder cuts {ours}, and "
            f"llama.cpp {theirs}. {advice + ' ' if advice else ''}Try a newer llama.cpp, or serve this model "
            "with transformers or vLLM."
        )

    def _spelled(self, ids: Iterable[int]) -> Iterator[str]:
        vocabulary = self._encoder.vocabulary
        return (vocabulary.readable(index) if 0 <= index < len(vocabulary) else str(index) for index in ids)


def _last_error(lines: list[str]) -> str:
    errors = [line for line in lines if "error" in line.lower() or "what()" in line]
    return next(iter(errors or lines[::-1]), "no message").strip()

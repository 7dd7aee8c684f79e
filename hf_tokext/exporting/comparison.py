"""Compares the ids that llama-tokenize gives from a GGUF file with the folder's own."""

import json
import shutil
import string
import subprocess
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..alignment import meaning_of
from ..errors import TokextError
from ..formats.exactness import probes
from ..progress import Progress
from ..vocabulary import SPACE, PieceType
from .algorithms import composes_nfc
from .tokenizer_metadata import TokenizerMetadata

PROGRAM = "llama-tokenize"
_PROBED_PIECES, _PROBED_TOKENS = 4000, 300
_AROUND_SYMBOLS = ("*", "a*b * c", "好的** */data", "1*2 *.\n*\n", "(*) *好")
# llama.cpp's time grows with the square of the number of control tokens in a prompt.
_TEXTS_IN_A_RUN = 4000
#: After two tokenizations diverge, they count as aligned again where 3 ids in a row agree, within 200 tokens.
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

    A control token separates the texts, so that both tokenizers encode each one as if it stood alone.
    """

    def __init__(self, file: Path, metadata: TokenizerMetadata) -> None:
        self._program, self._file, self._metadata = shutil.which(PROGRAM), file, metadata
        self._vocabulary = vocabulary = metadata.encoder.vocabulary
        types = metadata.get("token_type")
        added = [t for t in vocabulary.added if t.id < len(types) and types[t.id] != PieceType.NORMAL]
        self._added = [token for token in added if token.text not in metadata.inexact_tokens]
        self._separator = next((t for t in self._added if types[t.id] == PieceType.CONTROL), None)
        self._terms = {token.id for token in added if not token.special}
        self._meaning = meaning_of(vocabulary)
        #: The number of texts on which llama.cpp gave the same ids, and the number of tokens compared.
        self.texts = self.tokens = 0
        #: The number of places where two added tokens overlap. llama.cpp takes the longer, and tokenizers the
        #: left one.
        self.overlaps = 0
        # The texts that get other ids because they are not in NFC, or hold a symbol that llama.cpp misreads.
        self._uncomposed = self._misread = 0

    def run(self, batches: Iterable[list[str]], progress: Progress) -> list[str]:
        """Compares test texts and a corpus. Returns notes on the known differences, and raises for others."""
        notes = []
        if self._program:
            progress("Comparing the ids", 0, None)
            self._compare(self._probes())
            self.overlaps = self._uncomposed = self._misread = 0
            for batch in batches:
                self._compare(batch)
            self.texts -= self._uncomposed + self._misread
        else:
            notes.append(f"The file was not compared with the folder: {PROGRAM} is not on the path.")
        if self._misread:
            symbols = " or ".join(self._metadata.algorithm.misread)
            notes.append(f"{symbols} gives other ids in {self._misread:,} of the corpus's documents.")
        if composes_nfc(self._vocabulary):
            found = f" The corpus gets other ids there in {self._uncomposed:,} of its documents."
            notes.append(
                "The folder composes text to Unicode's NFC, and llama.cpp does not, for the base model "
                f"either.{found if self._uncomposed else ''} Compose prompts before you send them."
            )
        return notes

    def _probes(self) -> list[str]:
        """Returns the texts of `check`, and each ASCII symbol and added token among words and spaces."""
        texts = probes(self._vocabulary, most_pieces=_PROBED_PIECES)
        texts += [form.replace("*", symbol) for symbol in string.punctuation for form in _AROUND_SYMBOLS]
        texts = [text for text in texts if not any(token in text for token in self._metadata.inexact_tokens)]
        sample = self._added[:: len(self._added) // _PROBED_TOKENS + 1]
        return [*texts, *(f"a{token.text}b {token.text}\n中" for token in sample)]

    def _compare(self, texts: list[str]) -> None:
        for start in range(0, len(texts), _TEXTS_IN_A_RUN):
            self._compare_in_one_run(texts[start : start + _TEXTS_IN_A_RUN])
        self.texts += len(texts)

    def _compare_in_one_run(self, texts: list[str]) -> None:
        glue, between = (self._separator.text, [self._separator.id]) if self._separator else ("", [])
        texts = texts if self._separator else ["\n".join(texts)]
        before, after = self._metadata.ends
        found = self._llama_ids("".join(text + glue for text in texts))
        self.tokens += len(found) - len(between) * len(texts)
        rows = [row + between for row in self._metadata.encoder.encode(texts)]
        # llama-tokenize appends eos only if it also prepends bos.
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
        if composes_nfc(self._vocabulary) and not unicodedata.is_normalized("NFC", text):
            self._uncomposed += 1
            return
        is_misread = False
        for a, b in differing_spans(ours, theirs):
            nearby = b"".join(map(self._meaning, ours[max(a.start - 1, 0) : a.stop + 1]))
            terms = [[index for index in ids if index in self._terms] for ids in (ours[a], theirs[b])]
            symbols = self._metadata.algorithm.misread
            if all(terms) and terms[0] != terms[1]:
                self.overlaps += 1
            elif any(each in text if each == SPACE else each.encode() in nearby for each in symbols):
                is_misread = True
            else:
                advice = "".join(f"{note} " for note in self._metadata.algorithm.notes)
                raise TokextError(
                    "llama.cpp gives other ids than the folder, so nothing was written. The folder cuts "
                    f"{self._pieces(ours, a.start)}, and llama.cpp {self._pieces(theirs, b.start)}. {advice}"
                    "Try a newer llama.cpp, or serve this model with transformers or vLLM."
                )
        self._misread += is_misread

    def _llama_ids(self, prompt: str) -> list[int]:
        command = [str(self._program), "--model", str(self._file), "--stdin", "--ids", "--no-escape"]
        try:
            run = subprocess.run(command, input=prompt.encode(), capture_output=True)
            if run.returncode == 0:
                return list(json.loads(run.stdout))
            lines = run.stderr.decode(errors="replace").splitlines()
            errors = [line for line in lines if "error" in line.lower() or "what()" in line]
            cause = next(iter(errors or lines[::-1]), "no message").strip()
        except (OSError, TypeError, ValueError) as error:
            cause = str(error)
        raise TokextError(
            f"{self._program} failed on the new file ({cause}), so nothing was written. Update llama.cpp."
        )

    def _pieces(self, ids: list[int], place: int) -> list[str]:
        """Returns the tokens around `place`, for an error message."""
        vocabulary, near = self._vocabulary, ids[max(place - 2, 0) : place + 4]
        return [vocabulary.readable(index) if 0 <= index < len(vocabulary) else str(index) for index in near]

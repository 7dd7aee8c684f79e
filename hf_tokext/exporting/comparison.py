"""Compares the ids that llama-tokenize gives from a GGUF file with the folder's own."""

import json
import string
import subprocess
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from ..errors import TokextError
from ..formats.encoder import Encoder
from ..formats.exactness import probes
from ..text import common_start
from ..vocabulary import SPACE, PieceType
from .algorithms import Algorithm
from .tokenizer_metadata import TokenizerMetadata

PROGRAM = "llama-tokenize"
_PROBED_PIECES, _PROBED_TOKENS = 4000, 300
_AROUND_SYMBOLS = ("*", "a*b * c", "好的** */data", "1*2 *.\n*\n", "(*) *好")
# llama.cpp's time grows with the square of the number of control tokens in a prompt.
_TEXTS_IN_A_RUN = 4000


class _AddedTerms:
    """Added terms. Where two overlap in a text, tokenizers takes the left one, and llama.cpp the longer."""

    def __init__(self, terms: set[str]) -> None:
        self._terms = terms
        self._starts = {term[:end] for term in terms for end in range(1, len(term))}
        self.can_overlap = any(term[at:] in self._starts for term in terms for at in range(1, len(term)))

    def apart(self, text: str) -> str:
        """Returns the text with a line break after each term that another one overlaps."""
        cuts, end = [0], 0
        for start in range(len(text)):
            longest = self._longest_end(text, start)
            if start >= end:
                end = longest
            elif longest > end > cuts[-1]:
                cuts.append(end)
        return "\n".join(text[a:b] for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True))

    def _longest_end(self, text: str, start: int) -> int:
        longest = 0
        for stop in range(start + 1, len(text) + 1):
            longest = stop if text[start:stop] in self._terms else longest
            if text[start:stop] not in self._starts:
                break
        return longest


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
        words = (token.text for token in added if not token.special)
        self.terms = _AddedTerms({text for text in words if text.strip()[:1] not in ("", "<", SPACE)})
        self.texts = self.tokens = 0
        #: How many texts had to be composed to NFC for llama.cpp.
        self.composed = 0

    def compare_probes(self) -> None:
        """Compares the texts of `check`, and each ASCII symbol and added token among words and spaces."""
        texts = probes(self._encoder.vocabulary, most_pieces=_PROBED_PIECES)
        texts += [form.replace("*", symbol) for symbol in string.punctuation for form in _AROUND_SYMBOLS]
        texts = [text for text in texts if not any(token in text for token in self._metadata.inexact_tokens)]
        sample = self._added[:: len(self._added) // _PROBED_TOKENS + 1]
        self.compare([*texts, *(f"a{token.text}b {token.text}\n中" for token in sample)])
        self.composed = 0

    def compare(self, texts: list[str]) -> None:
        left_out = dict.fromkeys(map(ord, self._algorithm.reserved))
        texts = [text.translate(left_out) for text in texts]
        texts = list(map(self.terms.apart, texts)) if self.terms.can_overlap else texts
        for start in range(0, len(texts), _TEXTS_IN_A_RUN):
            self._compare_in_one_run(texts[start : start + _TEXTS_IN_A_RUN])
        self.texts += len(texts)

    def _compare_in_one_run(self, texts: list[str]) -> None:
        glue, between = (self._separator.text, [self._separator.id]) if self._separator else ("", [])
        texts = texts if self._separator else ["\n".join(texts)]
        rows = self._encoder.encode(texts)
        if self._algorithm.needs_nfc:
            self.composed += sum(not unicodedata.is_normalized("NFC", text) for text in texts)
            texts = [unicodedata.normalize("NFC", text) for text in texts]
        before, after = self._metadata.ends
        found = self._run("".join(text + glue for text in texts))
        # llama-tokenize appends the closing token only if it also prepends an opening one.
        rows = [before, *(row + between for row in rows), after if before else []]
        if found != list(chain.from_iterable(rows)):
            raise self._difference(rows, found)
        self.tokens += len(found) - len(between) * len(texts)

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

    def _difference(self, rows: list[list[int]], found: list[int]) -> TokextError:
        wanted = list(chain.from_iterable(rows))
        place = common_start(wanted, found)
        ours, theirs = ([*self._spelled(ids[max(place - 2, 0) : place + 4])] for ids in (wanted, found))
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

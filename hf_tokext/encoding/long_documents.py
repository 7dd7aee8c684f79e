"""Cuts a long document at places that no BPE piece can cross, so that an engine's memory stays bounded."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..errors import TokextError
from ..formats.encoder import Encoder
from ..learning.boundaries import has_phrases
from ..vocabulary import SPACE, to_text

#: About the size of a part.
PART_BYTES = 1 << 17
#: The most that an engine is given at once: a Unigram document, or BPE text with no safe place to cut.
MAX_WHOLE_BYTES = 4_000_000

_CONTEXT = 200
_SEARCH_BYTES = 4096
_WORD_END = re.compile(r"\w(?!\w)")
_PHRASE_END = re.compile(r"[\d\n]")
_MAX_TESTS = 20


class DocumentCutter:
    """Cuts a long document into parts that give the same ids as the whole.

    Each part after the first repeats the character before the cut, and that character's ids are dropped. So
    whatever a tokenizer does at the start of a text, such as adding a space, affects only the dropped ids.
    """

    def __init__(self, exact: Encoder) -> None:
        self._exact = exact
        self._byte_level = exact.vocabulary.byte_level
        # The split pattern of `--boundaries phrases` ends a long phrase after a fixed number of words, and a
        # cut inside it would move that end. So a cut needs a digit or a newline, which ends a phrase, nearby
        # on each side.
        self._has_phrases = has_phrases(exact.vocabulary)

    def parts(self, data: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """Yields the bytes of each part, and how many of its first ids to drop."""
        start, dropped = 0, 0
        for target in range(PART_BYTES, len(data) - PART_BYTES // 2, PART_BYTES):
            _refuse_long(data[start:target])
            if found := self._cut_near(data, target):
                overlap, cut, count = found
                yield data[start:cut], dropped
                start, dropped = overlap, count
        _refuse_long(data[start:])
        yield data[start:], dropped

    def _cut_near(self, data: np.ndarray, start: int) -> tuple[int, int, int] | None:
        """Returns where the repeated character starts, where the cut is, and how many ids the repeat has."""
        while data[start] & 0xC0 == 0x80:
            start += 1
        text = data[start : start + _SEARCH_BYTES].tobytes().decode(errors="ignore")
        inner = range(_CONTEXT, len(text) - _CONTEXT)
        word_ends = [match.end() for match in _WORD_END.finditer(text) if match.end() in inner]
        tests, tried = 0, set()
        for place in (*word_ends, *inner):
            if self._has_phrases and not (
                _PHRASE_END.search(text, 0, place) and _PHRASE_END.search(text, place)
            ):
                continue
            left, right = text[place - _CONTEXT : place], text[place : place + _CONTEXT]
            if (left, right) in tried or not self._no_piece_crosses(left, right):
                tried.add((left, right))
                continue
            # A normaliser or a split pattern may still act across the cut, so test the cut with the reference
            # encoder.
            whole, first, repeat, second = self._exact.encode(
                [left + right, left, left[-1], left[-1] + right]
            )
            if second[: len(repeat)] == repeat and first + second[len(repeat) :] == whole:
                cut = start + len(text[:place].encode())
                return cut - len(left[-1].encode()), cut, len(repeat)
            if (tests := tests + 1) == _MAX_TESTS:
                break
        return None

    def _no_piece_crosses(self, left: str, right: str) -> bool:
        # A split pattern measures a run of whitespace from its end, and groups digits from their start.
        if left[-1].isspace() or (self._byte_level and left[-1].isnumeric() and right[0].isnumeric()):
            return False
        before, after = self._as_piece(left), self._as_piece(right)[:1]
        tails = [before[start:] for start in range(len(before))] + [self._as_piece(" " + left[-1])]
        return not any(self._starts_a_piece(tail + after) for tail in reversed(tails))

    def _as_piece(self, text: str) -> str:
        return to_text(text.encode()) if self._byte_level else text.replace(" ", SPACE)

    def _starts_a_piece(self, text: str) -> bool:
        place = bisect_left(self._pieces, text)
        return place < len(self._pieces) and self._pieces[place].startswith(text)

    @cached_property
    def _pieces(self) -> list[str]:
        vocabulary = self._exact.vocabulary
        added = [self._as_piece(token.text) for token in vocabulary.added]
        return sorted([*(piece.text for piece in vocabulary.pieces), *added])


def _refuse_long(data: np.ndarray) -> None:
    if len(data) > MAX_WHOLE_BYTES:
        opening = data[MAX_WHOLE_BYTES // 2 :][:30].tobytes().decode(errors="ignore")
        raise TokextError(
            f"a document runs on for over {MAX_WHOLE_BYTES // 10**6} MB with no place to cut it "
            f"(around {opening!r}). Remove or shorten it."
        )

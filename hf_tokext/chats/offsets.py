"""Maps the character spans of answers to tokens, without offset mappings, which many tokenizers lack.

The number of tokens before a position is found by encoding the text up to it. To keep the time linear, only a
window is encoded: from the last control token, whose index in the row is known, or else from a little before
the previous position.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..text import any_of, common_start
from .answers import Passage

#: The label of a token that gets no loss.
IGNORED = -100
#: A window starts this many characters before the previous answer boundary, as context for the tokenizer.
_CONTEXT = 64
#: A window's token count is trusted if this many tokens before the previous answer boundary match those of
#: the previous window.
_COMPARED = 4

Encode = Callable[[list[str]], list[np.ndarray]]


class _Window(NamedTuple):
    """The `text` that is encoded to count the tokens before the character at `place`."""

    place: int
    #: The last control token before `place`: its character offset, and the number of tokens before it.
    anchor: int
    tokens: int
    text: str
    #: The part of `text` before the previous window's `place`, or None if `text` starts at the anchor.
    overlap: str | None


class Offsets:
    """Encodes rendered chats and labels their answers. `anchors` are the control tokens that they contain."""

    def __init__(self, anchors: Collection[str], ids: Mapping[str, int]) -> None:
        self._ids, self._find = ids, any_of(anchors).finditer
        self._is_anchor = np.zeros(max(ids.values()) + 2, bool)
        self._is_anchor[[ids[token] for token in anchors]] = True

    def rows(self, passages: list[Passage], encode: Encode) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the ids and labels of each rendered text. All texts are encoded together, in two batches."""
        rows = encode([passage.text for passage in passages])
        windows = [list(self._windows(passage, ids)) for passage, ids in zip(passages, rows, strict=True)]
        texts = list({text: None for each in windows for window in each for text in window[3:] if text})
        known = {"": [], **{text: ids.tolist() for text, ids in zip(texts, encode(texts), strict=True)}}
        for passage, ids, each in zip(passages, rows, windows, strict=True):
            labels = np.full(len(ids), IGNORED, np.int32)
            counts = self._counts(passage.text, ids, each, known, encode)
            for span, (settled, _), (_, end) in zip(passage.spans, counts, counts, strict=True):
                # A row's first token has no context to be predicted from, so it gets no label.
                start, end = max(settled, 1), min(end, len(ids) - 1)
                labels[start:end] = ids[start:end]
                labels[end] = self._ids[span.stop]
            yield ids, labels

    def _windows(self, passage: Passage, ids: np.ndarray) -> Iterator[_Window]:
        text, matches = passage.text, list(self._find(passage.text))
        counts = np.flatnonzero(self._is_anchor.take(ids, mode="clip"))
        starts = [0, *(match.start() for match in matches)]
        # Control tokens give known positions in the ids only if the tokenizer matched every one in the text.
        if ids[counts].tolist() != [self._ids[match[0]] for match in matches]:
            starts = [0]
        before, previous = [0, *counts.tolist()], 0
        for place in (place for span in passage.spans for place in span[:2]):
            nearest = bisect_right(starts, place) - 1
            anchor = starts[nearest]
            if (start := previous - _CONTEXT) > anchor:
                yield _Window(place, anchor, before[nearest], text[start:place], text[start:previous])
            else:
                yield _Window(place, anchor, before[nearest], text[anchor:place], None)
            previous = place

    def _counts(
        self,
        text: str,
        ids: np.ndarray,
        windows: list[_Window],
        known: Mapping[str, list[int]],
        encode: Encode,
    ) -> Iterator[tuple[int, int]]:
        """Yields the token count before each answer boundary, without and with a token that straddles it."""
        row, total, tail = ids.tolist(), 0, list[int]()
        for window in windows:
            overlap = known[window.overlap or ""]
            if window.overlap is None:
                tail = known[window.text]
                total = window.tokens + len(tail)
            elif overlap[-_COMPARED:] == tail[-_COMPARED:]:
                total += len(known[window.text]) - len(overlap)
                # Drop the window's first tokens, which were encoded without their context.
                tail = known[window.text][max(len(overlap) - _COMPARED, 0) :]
            else:
                # In a long run of one character, the token boundaries depend on more context than the window
                # has.
                tail = encode([text[window.anchor : window.place]])[0].tolist()
                total = window.tokens + len(tail)
            own = row[total - len(tail) : total]
            yield total if own == tail else total - len(tail) + common_start(own, tail), total

"""Segmenters that tag each character as the Beginning, Middle or End of a word, or as a Single one."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from .crf_features import features
from .segmenter import Segmenter
from .text_arrays import BLANK, Text, rows_of, shifted

B, M, E, S = range(4)
#: Scores are stored as integer thousandths, so that their sums are the same in any batch and on any machine.
UNIT = 1000
_BARRED = -(1 << 30)


def viterbi(text: Text, scores: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Returns word starts on the Viterbi path. `scores` are the emissions, and `steps` the transitions."""
    must = text.must | text.blank
    never = (text.never | text.unbroken) & ~must
    ends, goes_on = shifted(must, 1, True), shifted(never, 1)
    barred = np.stack([never | ends, must | ends, must | goes_on, never | goes_on])
    columns = np.where(barred, _BARRED, scores.T).tolist()
    (_, bm, be, _), (_, mm, me, _), (eb, _, _, es), (sb, _, _, ss) = steps.tolist()

    b, m, e, s = _BARRED, _BARRED, _BARRED, 0
    # Each tag has only two possible predecessors, so each back-pointer takes one bit.
    choices = bytearray()
    for score_b, score_m, score_e, score_s in zip(*columns):
        choice = 0
        to_b, to_m, to_e, to_s = e + eb, b + bm, b + be, e + es
        if s + sb > to_b:
            to_b, choice = s + sb, 1
        if m + mm > to_m:
            to_m, choice = m + mm, choice + 2
        if m + me > to_e:
            to_e, choice = m + me, choice + 4
        if s + ss > to_s:
            to_s, choice = s + ss, choice + 8
        b, m, e, s = to_b + score_b, to_m + score_m, to_e + score_e, to_s + score_s
        choices.append(choice)

    tag, tags, first_before = E if e > s else S, bytearray(), (E, B, B, E)
    for choice in reversed(choices):
        tags.append(tag)
        tag = first_before[tag] + (choice >> tag & 1)
    path = np.frombuffer(tags, np.uint8)[::-1]
    return (path == B) | (path == S)


class HMM(Segmenter):
    """An HMM whose tags emit a character and the previous one's class. Unseen ones use their class."""

    method = "hmm"

    def starts(self, text: Text) -> np.ndarray:
        rows = rows_of(self.arrays["characters"], text.folded)
        scores = np.where(rows[:, None] > 0, self.arrays["seen"][rows - 1], self.arrays["unseen"][text.kinds])
        scores += self.arrays["changes"][shifted(text.kinds, -1, BLANK), text.kinds]
        return viterbi(text, scores, self.arrays["steps"])


class _Index:
    """A faster `rows_of` for keys that are hashes, whose top bits index a table of starting points."""

    def __init__(self, known: np.ndarray) -> None:
        bits = len(known).bit_length() + 2
        self._shift = np.uint64(64 - bits)
        self._known = np.append(known, np.uint64(2**64 - 1))
        prefixes = np.arange(1 << bits, dtype=np.uint64)
        self._first = np.searchsorted(known >> self._shift, prefixes).astype(np.int32)

    def rows(self, keys: np.ndarray) -> np.ndarray:
        places = self._first.take((keys >> self._shift).view(np.int64))
        early = np.flatnonzero(self._known.take(places) < keys)
        while len(early):
            places[early] += 1
            early = early[self._known.take(places[early]) < keys[early]]
        return (places + 1) * (self._known.take(places) == keys)


class CRF(Segmenter):
    """Applies the weights that CRFsuite learned. CRFsuite itself takes features as strings, which is slow."""

    method = "crf"

    @property
    def packages(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("rjieba",) if self.settings["jieba"] else ()

    @cached_property
    def _indexes(self) -> dict[str, _Index]:
        return {name: _Index(keys) for name, keys in self.arrays.items() if name.endswith(".keys")}

    def starts(self, text: Text) -> np.ndarray:
        scores = np.zeros((len(text), 4), np.int32)
        for name, keys in features(text, self.lexicon, jieba=self.settings["jieba"]):
            scores += self.arrays[f"{name}.weights"].take(self._indexes[f"{name}.keys"].rows(keys), axis=0)
        return viterbi(text, scores, self.arrays["steps"])

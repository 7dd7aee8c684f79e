"""Which engine runs: the fastest on this text, for as long as it agrees with the exact class."""

import random
from collections import Counter
from time import thread_time

import numpy as np
import pyarrow as pa

from ..evaluation.agreement import probes
from .arrays import Rows, Texts, opened
from .detours import Engine
from .engines import EXACT, listed
from .exact import Exact

#: The bytes of each round of a trial. An engine that takes over _FIELD times the best is out.
_ROUNDS = (8 << 10, 96 << 10)
_FIELD = 2
_EXCERPT = 2048
#: The time spent on later trials, and on comparisons, as shares of the time spent encoding.
_TRIAL_SHARE = 0.01
_CHECK_SHARE = 0.02
_CHECK_BYTES = 4096
_PROBED_PIECES = 400


class Chooser:
    """`used` has the bytes that each engine encoded. The `rejected` differed from the exact class."""

    def __init__(self, exact: Exact, engines: dict[str, Engine]) -> None:
        self._exact = listed(exact.encode)
        self._engines = dict(engines)
        self.used: Counter[str] = Counter()
        self.rejected: set[str] = set()
        self.name = next(iter(engines), EXACT)
        self._random = random.Random(0)
        self._trial_debt = self._check_debt = self._pace = 0.0
        self._compare(pa.array(probes(exact.vocabulary, most_pieces=_PROBED_PIECES), pa.large_string()))

    def reject(self, name: str) -> None:
        self.rejected.add(name)
        self._engines.pop(name, None)
        if name == self.name:
            self.name, self._trial_debt, self._check_debt = next(iter(self._engines), EXACT), 0.0, 0.0

    def encode(self, texts: Texts) -> Rows:
        rows = self._encode(texts)
        self.used[self.name] += len(opened(texts)[0])
        return rows

    def _encode(self, texts: Texts) -> Rows:
        if self._trial_debt <= 0 and len(self._engines) > 1:
            start = thread_time()
            self._trial(texts)
            self._trial_debt, self._pace = thread_time() - start, 0.0
        if self.name == EXACT:
            return self._exact(texts)
        start = thread_time()
        rows = self._engines[self.name](texts)
        spent = thread_time() - start
        pace = spent / (texts.nbytes or 1)
        self._pace = self._pace or pace
        # An engine that has slowed down has met other text, on which another may be faster.
        self._trial_debt -= spent * _TRIAL_SHARE * (10 if pace > _FIELD * self._pace else 1)
        self._check_debt -= spent * _CHECK_SHARE
        if self._check_debt <= 0 and not self._agrees(texts, rows):
            self.reject(self.name)
            return self._encode(texts)
        return rows

    def _agrees(self, texts: Texts, rows: Rows) -> bool:
        """On a run of texts from a random place."""
        start = thread_time()
        offsets = opened(texts)[1]
        first = self._random.randrange(len(texts))
        size = max(offsets[-1] * -self._check_debt, _CHECK_BYTES)
        count = max(int(np.searchsorted(offsets, offsets[first] + size)) - first, 1)
        agrees = self._exact(texts.slice(first, count)).equals(rows.slice(first, count))
        self._check_debt += thread_time() - start
        return bool(agrees)

    def _trial(self, texts: Texts) -> None:
        field = list(self._engines)
        for size in _ROUNDS:
            seconds = self._compare(self._excerpts(texts, size), field)
            field = [name for name in seconds if seconds[name] <= _FIELD * min(seconds.values())]
            if len(field) < 2:
                break
        if field:
            self.name = min(field, key=seconds.__getitem__)

    def _excerpts(self, texts: Texts, size: int) -> Texts:
        """From all over the batch, so that a cache gains no more than it will on the rest."""
        data, offsets = opened(texts)
        excerpts: list[str] = []
        size = min(size, len(data) // 4)
        while size > 0:
            row = int(np.searchsorted(offsets, self._random.randrange(len(data)), "right")) - 1
            start = self._random.randint(offsets[row], max(offsets[row + 1] - _EXCERPT, offsets[row]))
            excerpt = data[start : min(start + _EXCERPT, offsets[row + 1])]
            excerpts.append(excerpt.tobytes().decode(errors="ignore"))
            size -= len(excerpt)
        return pa.array(excerpts or [""], pa.large_string())

    def _compare(self, texts: Texts, names: list[str] | None = None) -> dict[str, float]:
        """The seconds of each engine that is right. The exact class is asked alone, or where they part."""
        seconds, answers = {}, {}
        for name in names or list(self._engines):
            start = thread_time()
            answers[name] = self._engines[name](texts)
            seconds[name] = thread_time() - start
        if names is None or not all(rows.equals(answers[names[0]]) for rows in answers.values()):
            expected = self._exact(texts)
            for name, rows in answers.items():
                if not rows.equals(expected):
                    self.reject(name)
                    del seconds[name]
        return seconds

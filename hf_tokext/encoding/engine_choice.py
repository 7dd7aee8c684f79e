"""Which engine runs: the fastest on this text, for as long as it agrees with the exact class.

A trial on a sample at the start would misjudge every engine that has a cache, and the text may change. So one
engine leads, and the others take turns on a slice of its batches. Their ids are kept, so a trial costs only
the time by which a rival is slower: a close one gets large slices, and a slow one small and rare ones.
"""

import random
from collections import Counter
from time import process_time

import numpy as np
import pyarrow as pa

from ..formats.exactness import probes
from .arrays import Rows, Texts, opened, text_bytes
from .engines import EXACT, listed
from .exact import Exact
from .fallback import Engine

#: The time that trials may lose, and that comparisons may take, as shares of the time spent encoding.
TRIAL_SHARE = 0.015
CHECK_SHARE = 0.01
#: A smaller slice says more about the processor's cold caches than about the engine.
MIN_SLICE_BYTES = 16 << 10
#: A rival takes the lead when it needs less than this share of the leader's time.
_MARGIN = 0.9
#: How many times slower than the leader an untried rival is taken to be.
_UNTRIED = 4.0
_CHECK_BYTES = 4096
_PROBED_PIECES = 400


class Chooser:
    """`engines` come in the order of their promise, and the first one that is left leads.

    `used` has the bytes that each engine encoded. The `rejected` differed from the exact class.
    """

    def __init__(self, exact: Exact, engines: dict[str, Engine]) -> None:
        self._exact = listed(exact.encode)
        self._engines = engines
        self._order = list(engines)
        self.used: Counter[str] = Counter()
        self.rejected: set[str] = set()
        self._random = random.Random(0)
        self._slowness = dict.fromkeys(engines, _UNTRIED)
        #: The leader's seconds for a byte, and the seconds that trials and comparisons have earned.
        self._pace = self._last_pace = self._trial_credit = self._check_credit = 0.0
        traps = pa.array(probes(exact.vocabulary, most_pieces=_PROBED_PIECES), pa.large_string())
        expected = self._exact(traps)
        for name, engine in engines.items():
            if not engine(traps).equals(expected):
                self.reject(name)

    def reject(self, name: str) -> None:
        self.rejected.add(name)
        self._order = [other for other in self._order if other != name]

    def encode(self, texts: Texts) -> Rows:
        while self._order:
            if (rows := self._attempt(texts)) is not None:
                return rows
        self.used[EXACT] += text_bytes(texts)
        return self._exact(texts)

    def _attempt(self, texts: Texts) -> Rows | None:
        """None where an engine was found wrong."""
        leader, count = self._order[0], self._slice(texts)
        rows, pace = self._run(leader, texts[count:])
        # One slow batch, as when an engine empties its cache, must not cost it the lead.
        self._pace, self._last_pace = min(pace, self._last_pace or pace), pace
        self._trial_credit += self._pace * text_bytes(texts) * TRIAL_SHARE
        if rows is None or not count:
            return rows
        rival = self._order[1]
        first, pace = self._run(rival, texts[:count])
        if first is None:
            return None
        self._trial_credit -= max(pace - self._pace, 0) * text_bytes(texts[:count])
        self._slowness[rival], self._slowness[leader] = pace / self._pace, self._pace / pace
        if self._slowness[rival] < _MARGIN:
            self._order[:2] = rival, leader
            self._last_pace = pace
        else:
            self._order.append(self._order.pop(1))
        return pa.concat_arrays([first, rows])

    def _slice(self, texts: Texts) -> int:
        """How many of the first texts the next rival can be given."""
        if len(self._order) < 2 or not self._pace:
            return 0
        offsets = opened(texts)[1]
        loss = self._pace * max(self._slowness[self._order[1]] - 1, 0.1)
        count = int(np.searchsorted(offsets, min(self._trial_credit / loss, offsets[-1] / 2), "right")) - 1
        return count if count > 0 and offsets[count] >= MIN_SLICE_BYTES else 0

    def _run(self, name: str, texts: Texts) -> tuple[Rows | None, float]:
        start = process_time()
        rows = self._engines[name](texts)
        # A coarse clock may not have moved.
        seconds = max(process_time() - start, 1e-6)
        pace = seconds / max(text_bytes(texts), 1)
        self._check_credit += seconds * CHECK_SHARE
        if self._check_credit > 0 and not self._agrees(texts, rows):
            self.reject(name)
            return None, pace
        self.used[name] += text_bytes(texts)
        return rows, pace

    def _agrees(self, texts: Texts, rows: Rows) -> bool:
        """On a few texts from a random place. Short ones are favoured, so that more places are seen."""
        start = process_time()
        offsets = opened(texts)[1]
        places = self._random.choices(range(len(texts)), k=3)
        first = min(places, key=lambda row: offsets[row + 1] - offsets[row])
        last = max(int(np.searchsorted(offsets, offsets[first] + _CHECK_BYTES, "right")) - 1, first + 1)
        agrees = self._exact(texts[first:last]).equals(rows[first:last])
        self._check_credit -= process_time() - start
        return bool(agrees)

"""Runs the first engine of a fixed order, for as long as it agrees with the exact class."""

import random
from collections import Counter
from time import process_time

import numpy as np
import pyarrow as pa

from ..formats.encoder import Encoder
from ..formats.exactness import probes
from .arrays import Rows, Texts, as_numpy, text_bytes
from .engines import EXACT, list_engine
from .fallback import Engine

#: The time that comparisons with the exact class may take, as a share of the time spent encoding.
CHECK_SHARE = 0.01
_CHECK_BYTES = 4096
_PROBED_PIECES = 400


class Chooser:
    """`engines` come fastest first. Each must match the exact class on probes, then on samples of its work.

    `used` has the bytes that each engine encoded, and `rejected` the engines that differed.
    """

    def __init__(self, exact: Encoder, engines: dict[str, Engine]) -> None:
        self._exact, self._engines = list_engine(exact.encode), engines
        self._random = random.Random(0)
        self._seconds_for_checks = 0.0
        texts = pa.array(probes(exact.vocabulary, most_pieces=_PROBED_PIECES), pa.large_string())
        expected = self._exact(texts)
        self.rejected = {name for name, engine in engines.items() if not engine(texts).equals(expected)}
        self.used: Counter[str] = Counter()

    def encode(self, texts: Texts) -> Rows:
        for name, engine in self._engines.items():
            if name in self.rejected:
                continue
            start = process_time()
            rows = engine(texts)
            # The minimum is for a coarse clock, which may not have moved.
            self._seconds_for_checks += max(process_time() - start, 1e-6) * CHECK_SHARE
            if self._seconds_for_checks <= 0 or self._agrees(texts, rows):
                self.used[name] += text_bytes(texts)
                return rows
            self.rejected.add(name)
        self.used[EXACT] += text_bytes(texts)
        return self._exact(texts)

    def _agrees(self, texts: Texts, rows: Rows) -> bool:
        """Compares a few texts at a random place. Short ones are favoured, so that more places are seen."""
        start = process_time()
        offsets = as_numpy(texts)[1]
        places = self._random.choices(range(len(texts)), k=3)
        first = min(places, key=lambda row: offsets[row + 1] - offsets[row])
        last = max(int(np.searchsorted(offsets, offsets[first] + _CHECK_BYTES, "right")) - 1, first + 1)
        agrees = self._exact(texts[first:last]).equals(rows[first:last])
        self._seconds_for_checks -= process_time() - start
        return bool(agrees)

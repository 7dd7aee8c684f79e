"""Chooses the fastest encoding library that gives the reference ids, and spot-checks it during the run."""

import random
from importlib.util import find_spec
from time import process_time

import numpy as np
import pyarrow as pa

from ..errors import Option, TokextError, require
from ..formats.encoder import Encoder
from ..formats.exactness import probes
from .arrays import Rows, Texts, as_numpy
from .engines import OPTIONAL, Unsupported, engine_makers
from .fallback import Engine, fallback_finder, list_engine, with_fallback

#: The time that spot checks against the reference encoder may take, as a share of the time spent encoding.
CHECK_SHARE = 0.01
_CHECK_BYTES = 4096
_PROBED_PIECES = 400


class WrongIds(TokextError):
    """Raised if a fast library's ids differ from the reference encoder's during a run."""


class Chooser:
    """Runs the `wanted` engine, or else the first that is installed and passes a test on difficult texts."""

    def __init__(self, exact: Encoder, wanted: str | None) -> None:
        self._encoder, self._exact = exact, list_engine(exact.encode)
        self._random, self._seconds_for_checks = random.Random(0), 0.0
        self._makers = engine_makers(exact, self._exact)
        names = [name for name in self._makers if name not in OPTIONAL or find_spec(name)]
        if wanted is not None and wanted not in self._makers:
            fault = ": no such engine is exact for this vocabulary. Leave it out, or pass one of: "
            raise TokextError(Option("engine", wanted), fault, ", ".join(self._makers), ".")
        if wanted in OPTIONAL:
            require(wanted, extra=wanted, purpose="That engine")
        for name in [wanted] if wanted else names:
            try:
                self.name, self._engine = name, self._open(name)
                break
            except Unsupported as error:
                if wanted:
                    raise TokextError(Option("engine", wanted), f": {error}. Leave it out.") from None

    def _open(self, name: str) -> Engine:
        if (engine := self._makers[name]()) is self._exact:
            return engine
        engine = with_fallback(fallback_finder(self._encoder), self._exact, engine)
        texts = pa.array(probes(self._encoder.vocabulary, most_pieces=_PROBED_PIECES), pa.large_string())
        if not engine(texts).equals(self._exact(texts)):
            raise Unsupported("it gives other ids than the exact class for this vocabulary")
        return engine

    def encode(self, texts: Texts) -> Rows:
        start = process_time()
        rows = self._engine(texts)
        # The lower bound allows for a coarse clock, which may not have advanced.
        self._seconds_for_checks += max(process_time() - start, 1e-6) * CHECK_SHARE
        if self._engine is not self._exact and self._seconds_for_checks > 0 and not self._agrees(texts, rows):
            raise self.wrong_ids()
        return rows

    def wrong_ids(self) -> WrongIds:
        """Returns the error for a mismatch, which suggests the next engine that needs no optional package."""
        names = list(self._makers)
        other = next(name for name in names[names.index(self.name) + 1 :] if name not in OPTIONAL)
        fault = (
            f"the engine {self.name} gave other ids than the exact class, so none of its ids can be trusted."
        )
        return WrongIds(f"{fault} Run again with ", Option("engine", other), ".")

    def _agrees(self, texts: Texts, rows: Rows) -> bool:
        """Checks a few texts at a random place. It favours short ones, so that more places get checked."""
        start = process_time()
        offsets = as_numpy(texts)[1]
        places = self._random.choices(range(len(texts)), k=3)
        first = min(places, key=lambda row: offsets[row + 1] - offsets[row])
        last = max(int(np.searchsorted(offsets, offsets[first] + _CHECK_BYTES, "right")) - 1, first + 1)
        agrees = self._exact(texts[first:last]).equals(rows[first:last])
        self._seconds_for_checks -= process_time() - start
        return bool(agrees)

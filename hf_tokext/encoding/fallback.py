"""Keeps fast engines exact: it spares them the texts that they could get wrong, and drops one that errs."""

import random
from collections import Counter
from collections.abc import Callable, Iterable
from time import process_time
from unicodedata import category, ucd_3_2_0

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..formats.encoder import Encoder
from ..formats.exactness import probes
from ..vocabulary import SPACE
from .arrays import Rows, Texts, as_numpy, interleaved, rows_from_lists, text_bytes

Engine = Callable[[Texts], Rows]
#: For each text, whether it needs the fallback engine.
Finder = Callable[[Texts], np.ndarray]

#: The name of the exact class's own code. It is the last resort, and builds a Python list for each text.
EXACT = "exact"
#: The time that comparisons with the exact class may take, as a share of the time spent encoding.
CHECK_SHARE = 0.01
_CHECK_BYTES = 4096
_PROBED_PIECES = 400
#: RE2 refuses a pattern that spells out many more tokens than this.
_MAX_SPELLED = 2000
_FEW_LEADS = 3
_UNSEEN, _AGREED, _DISPUTED = range(3)
_CODE_POINTS = 0x110000


def list_engine(encode: Callable[[list[str]], list[list[int]]]) -> Engine:
    return lambda texts: rows_from_lists(encode(texts.to_pylist()))


def with_fallback(find: Finder, fallback: Engine, fast: Engine) -> Engine:
    def encode(texts: Texts) -> Rows:
        found = find(texts)
        if not found.any():
            return fast(texts)
        if found.all():
            return fallback(texts)
        return interleaved(found, fallback(texts.filter(found)), fast(texts.filter(~found)))

    return encode


def token_finder(tokens: Iterable[str]) -> Finder:
    """Finds the texts that may hold one of `tokens`, with or without the spaces around it."""
    cores = {token.strip(" " + SPACE) or token for token in tokens}
    while len(cores) > _MAX_SPELLED and (longest := max(map(len, cores))) > 1:
        cores = {core[: longest * 2 // 3] for core in cores}
    pattern = "|".join(
        "".join(f"[ {SPACE}]" if letter in " " + SPACE else f"\\x{{{ord(letter):x}}}" for letter in core)
        for core in sorted(cores)
    )
    starts = {core.encode()[:2] for core in cores}
    leads = {start[0] for start in starts}
    has_spaces = any(letter in " " + SPACE for core in cores for letter in core[:2])
    is_narrow = len(leads) <= _FEW_LEADS and not has_spaces and all(len(start) == 2 for start in starts)
    seconds = np.zeros(256, bool)
    seconds[[start[-1] for start in starts]] = True

    def find(texts: Texts) -> np.ndarray:
        # Looking for the tokens' first two bytes is many times faster than the regular expression.
        data = as_numpy(texts)[0]
        if is_narrow and not any(seconds[data[1:][data[:-1] == lead]].any() for lead in leads):
            return np.zeros(len(texts), bool)
        return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)

    return find


class NewCharacters:
    """Finds the texts with a character that two engines classify differently.

    Each engine has its own Unicode tables, so a recent character may be a letter to only one of them.
    Every character newer than Unicode 3.2 is tried on both engines when it is first seen. An engine that
    `normalizes` may also compose or reorder recent marks differently, which no trial of one character shows.
    """

    def __init__(self, first: Engine, second: Engine, *, normalizes: bool = False) -> None:
        self._engines, self._normalizes = (first, second), normalizes
        self._status = np.full(_CODE_POINTS, _UNSEEN, np.uint8)

    def __call__(self, texts: Texts) -> np.ndarray:
        data, offsets = as_numpy(texts)
        points = np.frombuffer(data[data >= 0x80].tobytes().decode().encode("utf-32-le"), np.uint32)
        found = np.zeros(len(texts), bool)
        if (self._status.take(points) != _AGREED).any():
            self._compare(np.unique(points[self._status[points] == _UNSEEN]))
            # Each character in `points` has one UTF-8 lead byte in `data`.
            disputed = np.flatnonzero(data >= 0xC2)[self._status[points] == _DISPUTED]
            found[np.searchsorted(offsets, disputed, "right") - 1] = True
        return found

    def _compare(self, points: np.ndarray) -> None:
        self._status[points] = _AGREED
        if new := [c for c in map(chr, points.tolist()) if ucd_3_2_0.category(c) == "Cn"]:
            probes = pa.array([f"a{c}'s{c}1234{c}.a  {c}" for c in new], pa.large_string())
            first, second = (engine(probes).to_pylist() for engine in self._engines)
            self._status[[ord(c) for c, a, b in zip(new, first, second, strict=True) if a != b]] = _DISPUTED
            if self._normalizes:
                self._status[[ord(c) for c in new if category(c) in ("Mn", "Mc", "Lm", "Cn")]] = _DISPUTED


class Chooser:
    """Runs the first of `engines` that agrees with the exact class.

    Each must match it on probes, and then on samples of its work. `used` has the bytes that each engine
    encoded, and `rejected` the engines that differed.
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

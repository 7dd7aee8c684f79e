"""Finds the few texts that a fast engine could get wrong, and sends them to an exact one."""

from collections.abc import Callable, Iterable
from unicodedata import ucd_3_2_0

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..vocabulary import SPACE
from .arrays import Rows, Texts, as_numpy, interleaved

Engine = Callable[[Texts], Rows]
#: For each text, whether it needs the fallback engine.
Finder = Callable[[Texts], np.ndarray]

_UNSEEN, _AGREED, _DISPUTED = range(3)
_CODE_POINTS = 0x110000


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
    pattern = "|".join(
        "".join(f"[ {SPACE}]" if letter in " " + SPACE else f"\\x{{{ord(letter):x}}}" for letter in core)
        for core in sorted(cores)
    )
    leads = {core.encode()[0] for core in cores}

    def find(texts: Texts) -> np.ndarray:
        # If all tokens start with the same byte, looking for it is ten times faster than the regex.
        if len(leads) == 1 and not leads & set(f" {SPACE}".encode()) and min(leads) not in as_numpy(texts)[0]:
            return np.zeros(len(texts), bool)
        return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)

    return find


class NewCharacters:
    """Finds the texts with a character that two engines classify differently.

    Each engine has its own Unicode tables, so a recent character may be a letter to only one of them.
    Every character newer than Unicode 3.2 is tried on both engines when it is first seen.
    """

    def __init__(self, first: Engine, second: Engine) -> None:
        self._engines = first, second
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

"""The few texts that a fast engine could get wrong are found beforehand, and go to one that cannot."""

from collections.abc import Callable, Iterable
from unicodedata import ucd_3_2_0

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..vocabulary import SPACE
from .arrays import Rows, Texts, interleaved, opened

Engine = Callable[[Texts], Rows]
#: For each text, whether it needs the detour.
Finder = Callable[[Texts], np.ndarray]

_UNSEEN, _AGREED, _DISPUTED = range(3)
_CODE_POINTS = 0x110000


def detour(find: Finder, careful: Engine, fast: Engine) -> Engine:
    def encode(texts: Texts) -> Rows:
        found = find(texts)
        if not found.any():
            return fast(texts)
        if found.all():
            return careful(texts)
        return interleaved(found, careful(texts.filter(found)), fast(texts.filter(~found)))

    return encode


def spelling(tokens: Iterable[str]) -> Finder:
    """Finds the texts that may hold one of `tokens`, with or without the spaces around it."""
    cores = {token.strip(" " + SPACE) or token for token in tokens}
    pattern = "|".join(
        "".join(f"[ {SPACE}]" if letter in " " + SPACE else f"\\x{{{ord(letter):x}}}" for letter in core)
        for core in sorted(cores)
    )
    leads = {core.encode()[0] for core in cores}

    def find(texts: Texts) -> np.ndarray:
        # Ten times faster than the search, where all tokens start alike.
        if len(leads) == 1 and not leads & set(f" {SPACE}".encode()) and min(leads) not in opened(texts)[0]:
            return np.zeros(len(texts), bool)
        return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)

    return find


class NewCharacters:
    """Finds the texts with a character that two engines class differently.

    Each brings its own Unicode tables, so a character of a recent release is a letter to only one of them.
    Each one that is younger than Unicode 3.2 is put to both when it is first met.
    """

    def __init__(self, first: Engine, second: Engine) -> None:
        self._engines = first, second
        self._standing = np.full(_CODE_POINTS, _UNSEEN, np.uint8)

    def __call__(self, texts: Texts) -> np.ndarray:
        data, offsets = opened(texts)
        # Lead bytes, but for those of U+4000 to U+9FFF, a range that has long been full.
        places = np.flatnonzero(data >= 0xC2)
        places = places[data[places] - np.uint8(0xE4) > 5]
        points = _code_points(data, places)
        self._ask(np.unique(points[self._standing[points] == _UNSEEN]))
        found = np.zeros(len(texts), bool)
        found[np.searchsorted(offsets, places[self._standing[points] == _DISPUTED], "right") - 1] = True
        return found

    def _ask(self, points: np.ndarray) -> None:
        self._standing[points] = _AGREED
        if new := [c for c in map(chr, points.tolist()) if ucd_3_2_0.category(c) == "Cn"]:
            probes = pa.array([f"a{c}'s{c}1234{c}.a  {c}" for c in new], pa.large_string())
            first, second = (engine(probes).to_pylist() for engine in self._engines)
            self._standing[[ord(c) for c, a, b in zip(new, first, second, strict=True) if a != b]] = _DISPUTED


def _code_points(data: np.ndarray, leads: np.ndarray) -> np.ndarray:
    """Of the UTF-8 characters, none of them ASCII, that start at `leads`."""
    first = data[leads].astype(np.int32)
    length = 2 + (first >= 0xE0) + (first >= 0xF0)
    points = first & (0x7F >> length)
    for step in (1, 2, 3):
        points = points << 6 | data.take(leads + step, mode="clip") & 0x3F
    return points >> 6 * (4 - length)

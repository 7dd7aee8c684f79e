"""Finds the individual texts that a fast library could get wrong, and sends them to the reference encoder."""

import re
from collections.abc import Callable, Iterable
from unicodedata import category, ucd_3_2_0

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..formats.encoder import Encoder
from ..runtime.tokenizer.engines import MAX_WHITESPACE_RUN
from ..runtime.tokenizer.settings import BREAK
from ..vocabulary import SPACE
from .arrays import Rows, Texts, as_numpy, interleaved, rows_from_lists

Engine = Callable[[Texts], Rows]
#: For each text, whether it needs the fallback engine.
Finder = Callable[[Texts], np.ndarray]

#: Arrow's regex engine, RE2, refuses a pattern with many more tokens than this. Beyond it, only the tokens'
#: prefixes are searched for.
_MAX_SPELLED = 2000
#: The prefilter makes one pass over the text for each distinct first byte of the tokens, so it helps only up
#: to this many.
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


def fallback_finder(exact: Encoder) -> Finder:
    """Finds the texts that a fast library cannot encode alone, such as those with an added token."""
    vocabulary = exact.vocabulary
    tokens = [token for token in vocabulary.added if exact.added_tokens == "all" or not token.special]
    spells = token_finder([BREAK, *(token.text for token in tokens)])
    # A `normalized` token is matched after the normaliser, so a search of the raw text could miss it.
    normalizes = vocabulary.model.steps("normalizer")
    if normalizes and any(token.normalized and not re.fullmatch("[ -~]*", token.text) for token in tokens):
        return lambda texts: np.ones(len(texts), bool)
    if not vocabulary.byte_level:
        return spells
    # The reference encoder refuses a very long run of whitespace, so it gets every text long enough to hold
    # one.
    return lambda texts: spells(texts) | (np.diff(as_numpy(texts)[1]) > MAX_WHITESPACE_RUN)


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
    Every character newer than Unicode 3.2 is tried on both engines when it is first seen. If the vocabulary
    `normalizes`, every recent combining mark counts as disputed, since its effect depends on its neighbours.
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

"""Text as arrays of code points and character kinds, with the word boundaries that every segmenter obeys."""

from __future__ import annotations

from functools import cached_property
from unicodedata import normalize

import numpy as np
import regex

# The kinds of character. Trained models store their numbers, so a change to the list is a new file format.
_KINDS = {
    "blank": r"[\s\x1c-\x1f]",
    "mark": r"[\p{M}\p{Emoji_Modifier}\u200c\u200d\U000e0020-\U000e007f]",
    "flag": r"\p{Regional_Indicator}",
    "numeral": "[〇零一二两兩三四五六七八九十百千万萬亿億]",
    "han": r"\p{Han}",
    "hiragana": r"\p{Hiragana}",
    "katakana": r"[\p{Katakana}ーｰﾞﾟ]",
    "symbol": r"[^\p{L}\p{Nd}]",
    "digit": r"\p{Nd}",
    **{name: rf"\p{{{name}}}" for name in ("Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")},
    # The remaining kinds of character belong to scripts that put spaces between words.
    "upper": r"(?=\p{Latin})\p{Lu}",
    "lower": r"\p{Latin}",
    **{name: rf"\p{{{name}}}" for name in ("Greek", "Cyrillic", "Arabic", "Hebrew", "Devanagari")},
    "other": ".",
}
_KIND = regex.compile("|".join(f"({pattern})" for pattern in _KINDS.values()))
BLANK, MARK, FLAG, NUMERAL, HAN, SYMBOL, DIGIT, UPPER, LOWER = (
    list(_KINDS).index(name) + 1
    for name in ("blank", "mark", "flag", "numeral", "han", "symbol", "digit", "upper", "lower")
)
KINDS = len(_KINDS) + 1
_STAND_INS = {BLANK: " ", DIGIT: "0", UPPER: "A", LOWER: "a"}
_FLAGS = regex.compile(r"\p{Regional_Indicator}{2}")
_JOINER = 0x200D

# These tables are filled on demand, since classifying every code point takes seconds.
_kinds = np.zeros(0x110000, np.uint8)
_folded = np.zeros(0x110000, np.uint32)


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def shifted(values: np.ndarray, by: int, edge: int = 0) -> np.ndarray:
    """Returns the array shifted, so that each position holds the value `by` positions further on."""
    result = np.full_like(values, edge)
    if by > 0:
        result[:-by] = values[by:]
    else:
        result[-by:] = values[: max(len(values) + by, 0)]
    return result


def mixed(*columns: np.ndarray) -> np.ndarray:
    """Returns a 64-bit hash of each row."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys += column.astype(np.uint64, copy=False) + np.uint64(1)
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return keys


def rows_of(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns where each key is in the sorted array `known`, counted from 1. An unknown key gets 0."""
    if not len(known):
        return np.zeros(len(keys), np.int64)
    places = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    return np.where(known[places] == keys, places + 1, 0)


class Text:
    """A text as arrays. `must` is True where a word has to start, and `never` where none may. `must` wins."""

    def __init__(self, string: str) -> None:
        self.string = string
        self.points = code_points(string)
        for point in np.unique(self.points[_kinds[self.points] == 0]).tolist():
            kind = _KIND.match(chr(point)).lastindex  # type: ignore[union-attr]
            plain = _STAND_INS.get(kind or 0) or normalize("NFKC", chr(point))
            _folded[point] = ord(plain) if len(plain) == 1 else point
            _kinds[point] = kind
        self.kinds = _kinds[self.points]
        self.blank = self.kinds == BLANK
        after_blank = shifted(self.blank, -1, True)
        self.must = self.blank != after_blank
        self.must[:1] = True
        self.never = self.blank | (self.kinds == MARK)
        self.never |= (shifted(self.points, -1) == _JOINER) & (self.kinds == SYMBOL)
        if FLAG in self.kinds:
            self.never[[match.start() + 1 for match in _FLAGS.finditer(string)]] = True
        self.never &= ~self.must

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def folded(self) -> np.ndarray:
        """The code points after NFKC, with every digit as 0, and every Latin letter as A or a."""
        return _folded[self.points]

    @cached_property
    def kinds_before(self) -> np.ndarray:
        """For each position, the kind of the nearest earlier character that is not a combining mark."""
        bases = np.maximum.accumulate(np.where(self.kinds == MARK, 0, np.arange(len(self))))
        return shifted(self.kinds[bases], -1, BLANK)

    @cached_property
    def unbroken(self) -> np.ndarray:
        """True where a character continues a number, or a word of a script that is written with spaces."""
        kinds, before, after = self.kinds, self.kinds_before, shifted(self.kinds, 1)
        inside = (kinds == before) & ((kinds >= UPPER) | (kinds == DIGIT))
        inside |= (before == UPPER) & (kinds == LOWER)
        point = (self.points == ord(".")) & (before == DIGIT) & (after == DIGIT)
        return inside | point | shifted(point, -1)

    @cached_property
    def alphanumeric(self) -> np.ndarray:
        """True where `unbroken` is, and also inside words such as iPhone15, 10,000 and don't."""
        latin = (self.kinds == UPPER) | (self.kinds == LOWER)
        digit = self.kinds == DIGIT
        before = self.kinds_before
        latin_before = (before == UPPER) | (before == LOWER)
        joins = ((self.points == ord("'")) | (self.points == ord("’"))) & latin_before & shifted(latin, 1)
        thousands = shifted(digit, 1) & shifted(digit, 2) & shifted(digit, 3) & ~shifted(digit, 4)
        joins |= (self.points == ord(",")) & (before == DIGIT) & thousands
        inside = (latin | digit) & (latin_before | (before == DIGIT))
        return self.unbroken | inside | joins | shifted(joins, -1)

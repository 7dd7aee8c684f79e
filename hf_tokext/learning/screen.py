"""Removes identifiers (e-mail addresses, keys, long numbers) and repeated passages from training text.

The patterns here match a text's "shape", in which each character is replaced by one byte for its Unicode
class, so that they work in every script. A word is a run of letters and digits, or one character of a script
without spaces. A "stretch" is a run of words with REPEAT_LENGTH letters, and one starts at every word.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import regex
from numpy.typing import NDArray

from ..runtime.segmenters.text_arrays import code_points
from .pairs import Ints, runs

Mask = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
#: A set of word ranges, as three arrays: each range's first word, the word after its last, and its hash.
Ranges = tuple[Ints, Ints, Hashes]

#: A run of words with this many letters counts as a repeat if it has occurred before, even in another
#: sentence.
REPEAT_LENGTH = 36
#: A Han character, kana or Hangul syllable counts as this many letters.
HAN_LENGTH = 2.5
#: Words of up to four letters and numbers of up to three digits are too short to identify anyone.
SHORT_WORD, SHORT_NUMBER = 4, 3
#: The table of text already seen is cleared after this many hashes, which is about 50 MB of Chinese. A
#: repeated passage then counts once more, but in so much text a piece needs far more occurrences than that.
_REMEMBERED = 1 << 24
#: The low bits of a hash are replaced by its index in the batch, since sort is far faster than argsort.
#: A batch has fewer than 2 ** _PLACE_BITS hashes.
_PLACE_BITS = 23
#: The base of the polynomial hash, and its inverse modulo 2 ** 64.
_BASE = 0x9E3779B97F4A7C15
_INVERSE = pow(_BASE, -1, 1 << 64)
#: The byte that separates the documents of a batch. It never occurs in UTF-8.
SEPARATOR = b"\xff"
_SEPARATOR = SEPARATOR.decode(errors="surrogateescape")

#: Each class of character, under the byte that stands for it in the patterns below. Any other character
#: stands for its ASCII form, or else for a comma.
_CLASSES = {
    "\n": regex.compile(rf"[\n\r\x85\u2028\u2029{_SEPARATOR}]"),
    "\t": regex.compile(r"\t|(?![.!?])\p{Sentence_Terminal}"),
    "0": regex.compile(r"[\p{Numeric_Type=Decimal}\p{Numeric_Type=Digit}]"),
    "1": regex.compile("[〇零一二三四五六七八九幺壹贰叁肆伍陆柒捌玖]"),
    "2": regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー]"),
    "3": regex.compile(r"\p{Line_Break=Complex_Context}"),  # Thai and its neighbours
    "4": regex.compile(r"(?![A-Za-zＡ-Ｚａ-ｚ\p{Variation_Selector}])[\p{L}\p{Mn}\p{Mc}]"),
}
_SHAPES = np.zeros(0x110000, np.uint8)
_HAN = rb"[12]"

#: A long number has this many digits, with any punctuation or spaces between them, or five in a row.
_LONG_DIGITS = 7
_LONG_NUMBER = re.compile(rb"[01](?:(?:[^A-Za-z0-4\n]{0,7}[01]){%d,}|0{4,})" % (_LONG_DIGITS - 1))
# The patterns for e-mail addresses allow spaces around punctuation, because WordPiece inserts them.
_DOMAIN = re.compile(rb"@ ?[A-Za-z04]+(?:(?: ?[.\t-] ?|--)[A-Za-z04]+)+")
_REVERSED_MAILBOX = re.compile(rb" ?[A-Za-z04]*(?: ?[._%+-]+ ?[A-Za-z04]+)*")
_KEY = re.compile(
    # A secret key has letters between two groups of digits, or is 16 characters long with letters and a
    # digit.
    rb"[^0]*0+[^A-Za-z0]*[A-Za-z][^0]*0|(?=.{16})(?=.*?0).*?[A-Za-z]"
    # A string is also a key if it changes case at random, or has 12 capitals or 16 small letters in a row.
    rb"|(?=.{16})(?:.*?(?:[a-z][A-Z][A-Z]|[A-Z][a-z][A-Z])){2}|.*?(?:(?:[A-Z]-?){12}|(?<![A-Za-z])[a-z]{16})"
)
_SHORTEST_KEY = 10
#: Only this many characters of a key, or before an @, are matched, which bounds the time of a match.
_LOOKED_AT = 128


@cache
def _shape(character: str) -> int:
    plain = unicodedata.normalize("NFKC", character)
    other = plain if len(plain) == 1 and " " <= plain <= "~" else ","
    return ord(next((shape for shape, members in _CLASSES.items() if members.match(character)), other))


@cache
def _table(pattern: bytes) -> bytes:
    """Returns a table for `bytes.translate`, with 1 for each class byte that the pattern matches."""
    return bytes(bool(re.match(pattern, bytes([byte]))) for byte in range(256))


def _marks(shape: bytes, pattern: bytes) -> Mask:
    return np.frombuffer(shape.translate(_table(pattern)), bool)


def letters(text: str) -> tuple[int, int]:
    """Counts a text's Han characters, kana and Hangul syllables, and its other letters and digits."""
    shape = bytes(map(_shape, text))
    return shape.translate(_table(_HAN)).count(1), shape.translate(_table(rb"[A-Za-z034]")).count(1)


class _Words:
    """The words of a text: where each `starts` and `ends`, and its hash."""

    def __init__(self, text: str) -> None:
        points = code_points(text)
        new = np.unique(points[_SHAPES[points] == 0])
        _SHAPES[new] = [_shape(chr(point)) for point in new.tolist()]
        self.shape, self.separators = _SHAPES[points].tobytes(), points == ord(_SEPARATOR)
        spaced = _marks(self.shape, rb"[A-Za-z04]")
        self.inside, continues = spaced | _marks(self.shape, rb"[123]"), spaced & np.roll(spaced, 1)
        self.starts = np.flatnonzero(self.inside & ~continues)
        self.ends = np.flatnonzero(self.inside & ~np.roll(continues, -1)) + 1
        self.hashes = _hashed(points, self.starts, self.ends)
        self.lengths = (self.ends - self.starts) * np.where(
            _marks(self.shape, _HAN)[self.starts], HAN_LENGTH, 1
        )
        digits, capitals, hexadecimal = (
            np.add.reduceat(_marks(self.shape, pattern), self.starts, dtype=np.int32)
            for pattern in (b"0", b"[A-Z]", b"[A-Fa-f]")
        )
        self.short = spaced[self.starts] & (self.lengths <= SHORT_WORD) & (digits <= SHORT_NUMBER)
        odd_case = (capitals > 1) & (capitals < self.lengths) & (capitals * 3 >= self.lengths)
        #: Marks numbers, times and ids. Two copies of a record often differ only in these.
        self.varying = (digits > 0) | (hexadecimal == self.lengths) | odd_case

    def touched(self, spans: Iterator[tuple[int, int]]) -> tuple[Ints, Ints]:
        """Returns the first word of each span of characters, and the word after its last."""
        starts, ends = np.array(list(spans), np.int64).reshape(-1, 2).T
        return np.searchsorted(self.ends, starts, "right"), np.searchsorted(self.starts, ends)

    def within(self, first: Ints, stop: Ints) -> Mask:
        return _covered(first, stop, len(self.starts))

    def stretches(self) -> Ranges:
        """Finds every run of words with REPEAT_LENGTH letters. Its hash ignores numbers and ids."""
        fixed = np.flatnonzero(~self.varying)
        lengths = np.cumsum(self.lengths[fixed])
        last = np.searchsorted(lengths, lengths - self.lengths[fixed] + REPEAT_LENGTH)
        documents = np.append(np.cumsum(self.separators, dtype=np.int32)[self.starts[fixed]], -1)
        first = np.flatnonzero(documents[last] == documents[:-1])
        around, stop = np.concatenate([[-1], fixed, [len(self.starts)]]), last[first] + 1
        return around[first] + 1, around[stop + 1], _hashed(self.hashes[fixed], first, stop)

    def numbers(self) -> Ranges:
        """Finds each long number and its long parts, since a phone number may run into a date beside it."""
        first, stop = self.touched(match.span() for match in _LONG_NUMBER.finditer(self.shape))
        inner, digits = np.flatnonzero(self.within(first, stop)), np.cumsum(self.ends - self.starts)
        ends = np.searchsorted(digits, digits[inner] - (self.ends - self.starts)[inner] + _LONG_DIGITS) + 1
        own = np.searchsorted(first, inner, "right") - 1
        is_part = (ends <= stop[own]) & (ends - inner < (stop - first)[own])
        first, stop = np.concatenate([first, inner[is_part]]), np.concatenate([stop, ends[is_part]])
        order = np.argsort(first, kind="stable")
        return first[order], stop[order], _hashed(self.hashes, first[order], stop[order])

    def sentences(self) -> Ranges:
        """Finds each sentence. Its hash ignores numbers and ids, and short words if long ones dominate."""
        shape = self.shape.replace(b". ", b"\t ").replace(b"! ", b"\t ").replace(b"? ", b"\t ")
        first, sizes = runs(np.cumsum(_marks(shape, rb"[\t\n]"), dtype=np.int32)[self.starts])
        balance = np.add.reduceat(np.where(self.short, -self.lengths, self.lengths) * ~self.varying, first)
        telling = ~self.varying & ~(self.short & np.repeat(balance > 0, sizes))
        # A sentence that has only numbers and ids is hashed by those.
        telling |= np.repeat(~np.logical_or.reduceat(telling, first), sizes)
        before = np.concatenate([[0], np.cumsum(telling)])
        return first, first + sizes, _hashed(self.hashes[telling], before[first], before[first + sizes])


@dataclass
class Tally:
    """Counts a corpus's `letters` outside short words, and how many were `set_aside` as repeats or keys."""

    letters: int = 0
    set_aside: int = 0


class Screen:
    """Removes repeats and identifiers from a corpus, batch by batch, and counts them in a `Tally`."""

    def __init__(self, tally: Tally) -> None:
        self._seen, self._tally = np.zeros(0, np.uint64), tally

    def parts(self, text: str) -> Ints:
        """Splits a text into numbered parts, and returns each character's part, or 0 if it is removed.

        No piece may cross from one part into another. A short word inside a repeat is kept as a separate
        part, so it counts only toward its own frequency. So is each group of digits in the first occurrence
        of a long number.
        """
        words = _Words(f"{_SEPARATOR}{text}{_SEPARATOR}")
        numbers = words.numbers()
        stretch, sentence, number = self._repeats(words, words.stretches(), words.sentences(), numbers)
        dropped = number | words.within(*words.touched(_identifiers(words.shape)))
        dropped |= (stretch | sentence) & ~words.short
        self._tally.letters += int(words.lengths[~words.short].sum())
        self._tally.set_aside += int(words.lengths[dropped & ~words.short].sum())

        in_number, cuts = words.within(*numbers[:2]), words.separators.copy()
        alone = stretch | sentence | in_number | dropped
        starts, ends = words.starts[alone], words.ends[alone]
        # A word's part includes the space before it. For the shortest words it includes any sign, as in +45.
        leads = _marks(words.shape, b" ")[starts - 1] | (ends - starts <= SHORT_NUMBER)
        cuts[starts - (leads & ~words.inside[starts - 1])] = cuts[ends] = True
        for word in np.flatnonzero(in_number & (words.lengths > SHORT_WORD)).tolist():
            cuts[words.starts[word] + SHORT_NUMBER : words.ends[word] : SHORT_NUMBER] = True
        parts = np.cumsum(cuts, dtype=np.int32)
        kept = ~_covered(parts[words.starts[dropped]], parts[words.ends[dropped] - 1] + 1, parts[-1] + 1)
        return (parts * (kept[parts] & ~words.separators))[1:-1]

    def passages(self, texts: list[str]) -> list[str]:
        """Returns the parts of a batch of texts that pieces may come from."""
        parts = self.parts(text := _SEPARATOR.join(texts))
        edges = [*runs(parts)[0].tolist(), len(text)]
        return [text[start:end] for start, end in pairwise(edges) if parts[start]]

    def _repeats(self, words: _Words, *kinds: Ranges) -> Iterator[Mask]:
        """Yields a mask for each kind of word range, of the words in ranges that occurred before."""
        # Each kind of range gets its own salt, so that the same words, hashed as a sentence and as a run of
        # REPEAT_LENGTH letters, do not count as a repeat of themselves.
        hashes = [kind[2] ^ np.uint64(number << _PLACE_BITS) for number, kind in enumerate(kinds)]
        known = np.split(self._known(np.concatenate(hashes)), np.cumsum(list(map(len, hashes))))
        return (words.within(a[again], b[again]) for (a, b, _), again in zip(kinds, known, strict=False))

    def _known(self, hashes: Hashes) -> Mask:
        """Marks the hashes that came earlier in this batch, or in an earlier one."""
        if len(self._seen) > _REMEMBERED:
            self._seen = self._seen[:0]
        bits = np.uint64(_PLACE_BITS)
        keys = np.sort(hashes >> bits << bits | np.arange(len(hashes), dtype=np.uint64))
        hashes = keys >> bits
        places = np.searchsorted(self._seen, hashes)
        known = np.zeros(len(keys), bool)
        if len(self._seen):
            known = self._seen.take(places, mode="clip") == hashes
        known[1:] |= hashes[1:] == hashes[:-1]
        self._seen = np.insert(self._seen, places[~known], hashes[~known])
        return np.bincount(keys[known].view(np.int64) & ((1 << _PLACE_BITS) - 1), minlength=len(keys)) > 0


def _covered(first: Ints, stop: Ints, size: int) -> Mask:
    """Marks the places that lie in any of the ranges."""
    return np.cumsum(np.bincount(first, minlength=size + 1) - np.bincount(stop, minlength=size + 1))[:-1] > 0


def _hashed(values: NDArray[np.unsignedinteger], first: Ints, stop: Ints) -> Hashes:
    """Returns a polynomial hash of each range of values, as a difference of one running sum."""
    powers, inverses = (np.cumprod(np.full(len(values), factor, np.uint64)) for factor in (_BASE, _INVERSE))
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(values * powers)])
    hashes = (sums[stop] - sums[first]) * inverses[first] * np.uint64(_BASE)
    return (hashes ^ hashes >> np.uint64(32)) * np.uint64(_BASE)


def _identifiers(shape: bytes) -> Iterator[tuple[int, int]]:
    """Yields the spans of e-mail addresses and keys."""
    for match in _DOMAIN.finditer(shape):
        mailbox = _REVERSED_MAILBOX.match(shape[max(match.start() - _LOOKED_AT, 0) : match.start()][::-1])
        yield match.start() - (mailbox.end() if mailbox else 0), match.end()
    marks = _marks(shape, rb"[A-Za-z0_+/=-]")
    starts, sizes = runs(marks.view(np.int8))
    long = marks[starts] & (sizes >= _SHORTEST_KEY)
    for start, size in zip(starts[long].tolist(), sizes[long].tolist(), strict=True):
        if _KEY.match(shape, start, start + min(size, _LOOKED_AT)):
            yield start, start + size

"""What a piece must rest on, so that a published vocabulary does not quote its corpus.

`Screen` takes repeats and identifiers out of the text before it is counted. Every occurrence of a piece that
is left then stands in a different context, and `Evidence` says how many of those a piece needs.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import TokextError
from ..vocabulary import SPACE

Mask = NDArray[np.bool_]

#: A stretch of this many letters that has occurred before is a repeat, even inside another sentence.
REPEAT_LENGTH = 36
#: A Han character, kana or Hangul syllable says about as much as this many letters.
_HAN_LENGTH = 3
#: The fewest contexts for any piece.
MIN_CONTEXTS = 2
#: A piece of n letters needs n * n / _CONTEXT_DIVISOR contexts.
_CONTEXT_DIVISOR = 24
#: The screen forgets what it has seen after this many stretches, which is about 50 MB of Chinese. A repeat
#: then counts once more, but in that much text a piece needs far more than a few occurrences.
_REMEMBERED = 1 << 24
#: Stands between documents. UTF-8 never holds this byte.
SEPARATOR = b"\xff"

_SENTENCE_ENDS = [
    end.encode() for end in ("。”", "。", "！", "？", "।", "؟", ". ", "! ", "? ", ".\n", "!\n", "?\n")
]
# Lines that differ only in their numbers are repeats too.
_FOLDED = bytes.maketrans(b"\r\t\xff123456789", b"\n\n\n000000000")
#: The base of the polynomial hash, and its inverse modulo 2 ** 64.
_BASE = 0x9E3779B97F4A7C15
_INVERSE = pow(_BASE, -1, 1 << 64)
#: A batch has fewer than 2 ** _PLACE_BITS stretches, whose numbers go into the low bits of their hashes.
_PLACE_BITS = 23


def _byte_class(pattern: bytes) -> bytes:
    """Returns a table for `bytes.translate`, with 1 for each byte that the pattern matches."""
    return bytes(bool(re.match(pattern, bytes([byte]))) for byte in range(256))


_IS_WORD, _IS_VISIBLE = _byte_class(rb"[A-Za-z0]"), _byte_class(rb"[^\n ]")
_IS_CONTINUATION, _IS_NEWLINE = _byte_class(rb"[\x80-\xbf]"), _byte_class(rb"\n")
_IS_KEY = _byte_class(rb"[\w+/=-]")
#: What each byte adds to the length of a text, in letters. Whitespace and digits add nothing.
_LENGTHS = bytes(
    _HAN_LENGTH if 0xE3 <= byte <= 0xED else counts
    for byte, counts in enumerate(_byte_class(rb"[^\s0-9\x80-\xbf]"))
)

# These allow a space around punctuation, because WordPiece spells text with one.
_LONG_NUMBERS = [
    re.compile(digit + rb"(?:[ ().-]{0,3}" + digit + rb"){6,}")
    for digit in (rb"[0-9]", rb"\xef\xbc[\x90-\x99]", rb"\xd9[\xa0-\xa9]", rb"\xdb[\xb0-\xb9]")
]
_DOMAIN = re.compile(rb"@ ?\w+(?:(?: ?[.-] ?|--)\w+)+")
_REVERSED_MAILBOX = re.compile(rb" ?\w*(?: ?[.%+-] ?\w+)*")
#: No more of a mailbox or a key than this is looked at, which bounds the time of a match.
_LOOKED_AT = 128
_SHORTEST_KEY = 10
# A key mixes letters with two groups of digits, or is longer and has one, or changes case as no name does.
_KEY = re.compile(
    rb"\D*\d+[^A-Za-z\d]*[A-Za-z]\D*\d"
    rb"|(?=.{16})(?=.*?\d).*?[A-Za-z]"
    rb"|(?=.{16})(?:.*?(?:[a-z][A-Z][A-Z]|[A-Z][a-z][A-Z])){2}"
)


class Evidence:
    """The rules that a learned piece must meet.

    Args:
        independent: Whether repeats and identifiers are screened out, and long pieces need more contexts.
        exclude: No piece may hold one of these strings, in any letter case.
    """

    def __init__(self, independent: bool = True, exclude: Iterable[str] = ()) -> None:
        self.independent = independent
        self._excluded = {text.replace(SPACE, " ").strip().casefold() for text in exclude} - {""}
        self._excluded_lengths = {len(text) for text in self._excluded}

    def contexts(self, text: str) -> int:
        """Returns how often a piece with this text must occur in the screened corpus."""
        if not self.independent:
            return 1
        length = sum(text.encode(errors="surrogateescape").translate(_LENGTHS))
        return max(MIN_CONTEXTS, -(-length * length // _CONTEXT_DIVISOR))

    def bars(self, text: str) -> bool:
        """Says whether the text holds an excluded string."""
        text = text.casefold()
        return any(
            text[start : start + length] in self._excluded
            for length in self._excluded_lengths
            for start in range(len(text) - length + 1)
        )

    def check_terms(self, terms: Iterable[str]) -> None:
        """Raises if a term that must be one token holds an excluded string."""
        if term := next(filter(self.bars, terms), None):
            raise TokextError(f"--words: {term!r} holds a string of --exclude. Take it off one of the lists.")

    def settings(self) -> dict[str, Any]:
        """Returns the settings for the folder's record, which is public and so omits the excluded strings."""
        return ({} if self.independent else {"evidence": False}) | (
            {"exclude": len(self._excluded)} if self._excluded else {}
        )


class Screen:
    """Finds the text that is no evidence, batch by batch: identifiers, and all but the first of repeats."""

    def __init__(self) -> None:
        self._seen = np.zeros(0, np.uint64)

    def rejected(self, raw: bytes) -> Mask:
        """Marks the bytes to leave out of a batch: at most 4 MB of UTF-8, with SEPARATOR between texts."""
        starts, ends, hashes = _stretches(raw)
        repeats = self._repeats(hashes)
        identifiers = np.array(list(_identifiers(raw)), np.int64).reshape(-1, 2)
        # Each place gets the furthest end of the spans that start at or before it.
        reach = np.zeros(len(raw), np.int32)
        for first, last in ((starts[repeats], ends[repeats]), identifiers.T):
            np.maximum.at(reach, first, last.astype(np.int32))
        return np.maximum.accumulate(reach) > np.arange(len(raw), dtype=np.int32)

    def passages(self, texts: list[str]) -> list[str]:
        """Returns the parts of a batch of texts that are left when the rejected ones are cut out."""
        raw = SEPARATOR.join(text.encode() for text in texts)
        rejected = self.rejected(raw)
        kept = np.where(rejected, SEPARATOR[0], np.frombuffer(raw, np.uint8))
        kept = kept[~(rejected & np.roll(rejected, 1))]
        return [part.decode() for part in kept.tobytes().split(SEPARATOR) if part]

    def _repeats(self, hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Returns the indexes of the hashes that came earlier in this batch, or in an earlier one."""
        if len(self._seen) > _REMEMBERED:
            self._seen = self._seen[:0]
        bits = np.uint64(_PLACE_BITS)
        keys = hashes >> bits << bits | np.arange(len(hashes), dtype=np.uint64)
        keys.sort()
        hashes = keys >> bits
        places = np.searchsorted(self._seen, hashes)
        known = np.zeros(len(keys), bool)
        if len(self._seen):
            known = self._seen.take(places, mode="clip") == hashes
        known[1:] |= hashes[1:] == hashes[:-1]
        self._seen = np.insert(self._seen, places[~known], hashes[~known])
        return keys[known].view(np.int64) & ((1 << _PLACE_BITS) - 1)


def _marks(raw: bytes, table: bytes) -> Mask:
    return np.frombuffer(raw.translate(table), bool)


def _runs(marks: Mask) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns the start and the end of each run of true values."""
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False))
    return edges[::2], edges[1::2]


def _stretches(raw: bytes) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.uint64]]:
    """Returns the start, end and hash of each sentence, and of each stretch of REPEAT_LENGTH letters.

    A stretch starts and ends at any character, except inside a word of ASCII letters.
    """
    text = b"\n" + raw.translate(_FOLDED) + b"\n"
    for ending in _SENTENCE_ENDS:
        text = text.replace(ending, b"\n" * len(ending))
    word, visible = _marks(text, _IS_WORD), _marks(text, _IS_VISIBLE)
    between = ~(word[:-1] & word[1:]) & ~_marks(text, _IS_CONTINUATION)[1:]
    # `text` has one byte more in front, so these are places in `raw`.
    starts, ends = np.flatnonzero(between & visible[1:]), np.flatnonzero(between & visible[:-1])

    lengths = np.cumsum(np.frombuffer(text.translate(_LENGTHS), np.uint8), dtype=np.int32)
    last = np.searchsorted(lengths[ends], lengths[starts] + REPEAT_LENGTH)
    whole = last < len(ends)

    line_starts, line_ends = _runs(~_marks(text, _IS_NEWLINE)[1:])
    first_words, after_last = np.searchsorted(starts, line_starts), np.searchsorted(starts, line_ends)
    filled = first_words < after_last
    first = np.concatenate([starts[whole], starts[first_words[filled]]])
    end = np.concatenate([ends[last[whole]], ends[after_last[filled] - 1]])

    # With one running sum, any stretch's hash is a difference. A number counts as its first digit alone.
    values = np.frombuffer(text, np.uint8)
    counted = (values != ord("0")) | (np.roll(values, 1) != ord("0"))
    powers = np.cumprod(np.where(counted, np.uint64(_BASE), np.uint64(1)))
    sums = np.cumsum(powers * (values * counted))
    inverses = np.cumprod(np.where(counted, np.uint64(_INVERSE), np.uint64(1)))
    hashes = (sums[end] - sums[first]) * inverses[first]
    # A sentence that is exactly one stretch long must not pass for a repeat of that stretch.
    hashes[np.count_nonzero(whole) :] += np.uint64(_INVERSE)
    return first, end, hashes


def _identifiers(raw: bytes) -> Iterator[tuple[int, int]]:
    """Yields the spans of long numbers, e-mail addresses and keys."""
    for pattern in _LONG_NUMBERS:
        yield from (match.span() for match in pattern.finditer(raw))
    for match in _DOMAIN.finditer(raw):
        mailbox = _REVERSED_MAILBOX.match(raw[max(match.start() - _LOOKED_AT, 0) : match.start()][::-1])
        yield match.start() - (mailbox.end() if mailbox else 0), match.end()
    starts, ends = _runs(_marks(raw, _IS_KEY))
    long = ends - starts >= _SHORTEST_KEY
    for start, end in zip(starts[long].tolist(), ends[long].tolist(), strict=True):
        if _KEY.match(raw, start, min(end, start + _LOOKED_AT)):
            yield start, end

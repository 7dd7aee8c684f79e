"""Helpers that search text, and that make text and byte pieces safe to print."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from .errors import TokextError

_INVISIBLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
#: A byte that is part of a character, as a byte-level piece or as SentencePiece shows it.
_BYTE = re.compile(rb"\\x([89a-f][0-9a-f])|<0x([89A-F][0-9A-F])>")
_LONGEST_GROUP = 32


def printable(text: str) -> str:
    """Escapes the characters that would break a line, move the cursor or be invisible."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in _INVISIBLE else character
        for character in text
    )


def refuse_surrogates(text: str) -> None:
    """Raises if a string holds half of a surrogate pair, as one cut in the middle of an emoji may."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        near = text[max(error.start - 10, 0) : error.start + 10]
        raise TokextError(f"{near!r} holds a lone surrogate, which is not valid UTF-8. Remove it.") from None


def any_of(texts: Iterable[str], patterns: Iterable[str] = ()) -> re.Pattern[str]:
    """Matches any of `patterns` and `texts`, longer texts first. Its `split` keeps the matches."""
    choices = [*patterns, *map(re.escape, sorted(texts, key=len, reverse=True))]
    return re.compile(f"({'|'.join(choices) or '(?!)'})")


def common_start(first: Sequence[object], second: Sequence[object]) -> int:
    """Returns how many items the two have in common before they first differ."""
    places = (place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(places, min(len(first), len(second)))


def whole_characters(pieces: Sequence[str]) -> list[tuple[str, int]]:
    """Joins byte pieces into whole characters. Returns each text with its number of pieces."""
    groups: list[tuple[str, int]] = []
    start = 0
    while start < len(pieces):
        data, group = b"", (pieces[start], 1)
        for count, piece in enumerate(pieces[start : start + _LONGEST_GROUP], 1):
            data += _BYTE.sub(lambda found: bytes([int(found[1] or found[2], 16)]), piece.encode())
            text = data.decode(errors="ignore")
            if text.encode() == data:
                group = (text, count) if count > 1 else group
                break
        groups.append(group)
        start += group[1]
    return groups


def spelled(pieces: Sequence[str]) -> str:
    """Joins pieces with spaces, where 请(3) stands for three tokens that spell 请 together."""
    return " ".join(text if count == 1 else f"{text}({count})" for text, count in whole_characters(pieces))

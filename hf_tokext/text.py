"""Users' text, made safe to show."""

import unicodedata
from collections.abc import Sequence

_INVISIBLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def printable(text: str) -> str:
    """Spell out what would break a line, move the cursor or not show: escapes, newlines, bidi marks."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in _INVISIBLE else character
        for character in text
    )


def common_start(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two have in common before they first differ."""
    places = (place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(places, min(len(first), len(second)))

"""How much work a fit is expected to be."""

import math

import numpy as np

from .job import NewTokens
from .settings import Settings

#: Generating training text and comparing the models multiply the time of the steps by about this.
_OVERHEAD = 1.6


def expected_tokens(new: NewTokens, settings: Settings, pieces: int | None = None) -> float:
    """Returns how many tokens a fit has to read, with all its learned pieces or with so many."""
    pieces = len(new.pieces) if pieces is None else pieces
    return settings.term_tokens * len(new.terms) + settings.piece_tokens * math.sqrt(pieces)


def forecast(new: NewTokens, counts: np.ndarray, rate: float, settings: Settings) -> str:
    """Says how long a fit takes at `rate` tokens a second, and what a quarter of its pieces would do.

    `counts` has the uses of each id in the corpus.
    """

    def minutes(pieces: int | None = None) -> str:
        return f"about {math.ceil(_OVERHEAD * expected_tokens(new, settings, pieces) / rate / 60):,} minutes"

    said = f"Training should take {minutes()}"
    if not (fewer := len(new.pieces) // 4):
        return said
    total = counts.sum()
    in_old = total + sum(counts[index] * (len(parts) - 1) for index, parts in new.spellings.items())
    # Pieces are in the order of their merges, so a smaller extension has the first ones.
    kept = {new.spellings[index] for index in new.pieces[:fewer]}
    with_fewer = total + sum(counts[i] * (_fewest(new.spellings[i], kept) - 1) for i in new.pieces[fewer:])
    return (
        f"{said}, for {in_old / total:.2f} times the text in a step. "
        f"With --add {fewer:,} it would be {minutes(fewer)}, for {in_old / with_fewer:.2f} times"
    )


def _fewest(parts: tuple[int, ...], pieces: set[tuple[int, ...]]) -> int:
    """Returns the fewest tokens that spell these old ones, given the spellings of some `pieces`."""
    best = [0]
    for end in range(1, len(parts) + 1):
        best.append(1 + min(best[at] for at in range(end) if at == end - 1 or parts[at:end] in pieces))
    return best[-1]

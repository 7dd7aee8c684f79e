"""A trial on a sample, which tells whether wider boundaries would save clearly more than the base's."""

import math
from itertools import islice, pairwise

import regex

from ..errors import TokextError
from ..vocabulary import Vocabulary
from .boundaries import Boundaries, widen
from .counting import count
from .learner import PieceClass, learn
from .rules import Rules
from .symbols import Symbols

#: A wider setting is suggested if it needs this share fewer tokens than the best narrower one.
CLEAR_GAIN = 0.05
_FEWEST_CHARACTERS = 20_000
_MOST_PIECES = 2_000
# Long passages are cut, so that a sample of few documents still has a part to hold out.
_PASSAGE = 2_000
_MARK = regex.compile(r"[\p{M}\u200c\u200d]")


def wider_hint(
    base: Vocabulary, symbols: Symbols, rules: Rules, sample: list[str], add: int
) -> tuple[str, ...]:
    """A note, or none. Pieces are learned on three quarters of `sample`, and tokens counted on the rest."""
    size = sum(map(len, sample))
    if not base.byte_level or size < _FEWEST_CHARACTERS:
        return ()
    passages = [text[at : at + _PASSAGE] for text in sample for at in range(0, len(text), _PASSAGE)]
    held_out = len(passages) // 4
    trial = _Trial(base, rules, passages[held_out:], passages[:held_out], min(add, _MOST_PIECES))
    has_marks = sum(len(_MARK.findall(text)) for text in sample) > size / 100
    settings: list[Boundaries] = ["words", "phrases"] if has_marks else ["phrases"]
    narrow = best = trial.tokens(symbols)
    gains = []
    for boundaries in settings:
        try:
            widening = widen(base, boundaries, keep_ascii=rules.protects_ascii, keep_whole_words=False)
        except TokextError:
            return ()
        if widening.changed and (tokens := trial.tokens(Symbols(widening.vocabulary))) < best * (
            1 - CLEAR_GAIN
        ):
            best = tokens
            gains.append(f"{1 - tokens / narrow:.0%} fewer tokens with --boundaries {boundaries}")
    if not gains:
        return ()
    return (
        f"The base's split pattern limits the gain. On a sample, up to {trial.pieces:,} new pieces gave "
        f"{', and '.join(gains)}.",
    )


class _Trial:
    def __init__(
        self, base: Vocabulary, rules: Rules, training: list[str], held_out: list[str], pieces: int
    ) -> None:
        self._base, self._rules, self._training, self._held_out = base, rules, training, held_out
        self.pieces = pieces

    def _classify(self, piece: str) -> PieceClass:
        return PieceClass.FORBIDDEN if piece in self._base.ids else self._rules.piece_class(piece)

    def tokens(self, symbols: Symbols) -> int:
        learned = islice(learn(count(symbols, self._training), symbols.spell, self._classify), self.pieces)
        ranks = {piece: rank for rank, piece in enumerate(learned)}
        return sum(_merged_length(word, ranks) for words in symbols.tokens(self._held_out) for word in words)


def _merged_length(parts: list[str], ranks: dict[str, int]) -> int:
    """How many tokens the new merges leave. This is far quicker than loading an engine with them."""
    order = [ranks.get(left + right, math.inf) for left, right in pairwise(parts)]
    while (best := min(order, default=math.inf)) < math.inf:
        at = order.index(best)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
        start = max(at - 1, 0)
        order[start : at + 2] = [ranks.get(a + b, math.inf) for a, b in pairwise(parts[start : at + 2])]
    return len(parts)

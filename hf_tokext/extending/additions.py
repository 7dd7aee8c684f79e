"""Learning pieces for a base: which, how many are worth adding, and whether wider boundaries would pay."""

import math
from collections.abc import Container, Iterator
from copy import copy
from itertools import islice, pairwise, takewhile

import numpy as np
import regex

from ..errors import TokextError
from ..learning.boundaries import Boundaries, widen
from ..learning.counting import SymbolCounts, as_material, count
from ..learning.editors import Editor
from ..learning.learner import Learned, PieceClass, learn
from ..learning.rules import Rules
from ..learning.symbols import Symbols
from ..progress import Progress, silent
from ..vocabulary import Vocabulary

#: A piece has evidence enough to train its row if it saves this many tokens, with repeats discounted.
TRAINABLE = 25
#: A piece pays for its row if it saves this share of the tokens. In a model of GPT-2's shape with a
#: vocabulary of 100,000, one more row adds about that share to the computation for every token.
_PAYING_SHARE = 1 / 200_000
#: An extension that saves less than this share of the tokens is not worth the training that the model needs.
_WORTHWHILE_SAVING = 0.1

#: A wider setting is suggested if it needs this share fewer tokens than the best narrower one.
CLEAR_GAIN = 0.05
_FEWEST_CHARACTERS = 20_000
_MOST_PIECES = 2_000
# Long passages are cut, so that a sample of few documents still has a part to hold out.
_PASSAGE = 2_000
_MARK = regex.compile(r"[\p{M}\u200c\u200d]")


def learn_pieces(
    model: Editor,
    rules: Rules,
    symbols: Symbols,
    counts: SymbolCounts,
    add: int,
    progress: Progress = silent,
    *,
    min_score: float = 0,
) -> list[float]:
    """Appends up to `add` pieces to `model`, fewer if `counts` can give no more. Returns their scores."""
    return list(islice(_appending(model, rules, symbols, counts, progress, add, min_score), add))


def learn_worthwhile_pieces(
    model: Editor, rules: Rules, symbols: Symbols, counts: SymbolCounts, progress: Progress
) -> int:
    """Returns how many pieces can train a row and pay for it. It appends up to twice as many to `model`."""
    least = max(TRAINABLE, np.count_nonzero(counts.symbols >= 0) * _PAYING_SHARE)
    scores = _appending(model, rules, symbols, counts, progress, None, 0)
    worthwhile = sum(1 for _ in takewhile(lambda score: score >= least, scores))
    # The piece that fell short has been appended too.
    list(islice(scores, max(worthwhile - 1, 0)))
    return worthwhile


def worth_note(saving: float) -> tuple[str, ...]:
    """Returns a note if an extension that saves this share of the tokens is not worth making."""
    if saving >= _WORTHWHILE_SAVING:
        return ()
    return (
        f"Extending is not worth it here: it saves {saving:.1%} of the tokens, and the model must be trained "
        f"on the new rows. Under {_WORTHWHILE_SAVING:.0%}, keep the base: it knows such text already, "
        "unless the corpus is too small to tell.",
    )


def _appending(
    model: Editor,
    rules: Rules,
    symbols: Symbols,
    counts: SymbolCounts,
    progress: Progress,
    total: int | None,
    min_score: float,
) -> Iterator[float]:
    """Appends one piece to `model` at each step, and yields its score."""
    progress("Learning", 0, total)
    for piece in _learned(model, rules, symbols, counts, min_score):
        # A new piece can make an unreachable old piece reachable, which the learner does not see.
        # The editor does, and declines the few later pieces that would then never form.
        if model.append(piece.text):
            if len(model.new) % 100 == 0:
                progress("Learning", len(model.new), total)
            yield piece.score


def _learned(
    known: Editor | Container[str], rules: Rules, symbols: Symbols, counts: SymbolCounts, min_score: float = 0
) -> Iterator[Learned]:
    return learn(
        as_material(counts, symbols, rules.evidence),
        lambda piece: PieceClass.FORBIDDEN if piece in known else rules.piece_class(piece),
        lambda piece: rules.evidence.contexts(rules.surface(piece)),
        min_score=min_score,
    )


def wider_hint(
    base: Vocabulary, symbols: Symbols, rules: Rules, sample: list[str], add: int
) -> tuple[str, ...]:
    """Notes if wider boundaries save more. It learns on 3/4 of `sample`, and counts on the rest."""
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
        self._base, self._rules, self._training, self._held_out = base, copy(rules), training, held_out
        # What a trial sets aside must not replace the figure for the whole corpus.
        self._rules.evidence = copy(rules.evidence)
        self.pieces = pieces

    def tokens(self, symbols: Symbols) -> int:
        learned = _learned(self._base.ids, self._rules, symbols, count(symbols, self._training))
        ranks = {piece.text: rank for rank, piece in enumerate(islice(learned, self.pieces))}
        return sum(_merged_length(word, ranks) for words in symbols.tokens(self._held_out) for word in words)


def _merged_length(parts: list[str], ranks: dict[str, int]) -> int:
    """Counts the tokens that the new merges leave, far more quickly than an engine loads them."""
    order = [ranks.get(left + right, math.inf) for left, right in pairwise(parts)]
    while (best := min(order, default=math.inf)) < math.inf:
        at = order.index(best)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
        start = max(at - 1, 0)
        order[start : at + 2] = [ranks.get(a + b, math.inf) for a, b in pairwise(parts[start : at + 2])]
    return len(parts)

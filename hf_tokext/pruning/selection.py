"""Which pieces stay when a vocabulary is cut, by a forecast of how often unseen text will use each.

A piece that occurs once or never says little about itself, so its rate is taken from pieces like it. By
Robbins' formula, a piece that k passages hold will be in (k + 1) times the odds of k + 1 against k passages
of as much new text. A logistic regression gives those odds from how the base ranks the piece, and from how
often the corpus uses other pieces with the same character n-grams, which tells its language.
"""

from collections import Counter
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..formats.encoder import Encoder, flat
from ..formats.exactness import unreachable
from ..learning.editors import BpeEditor
from ..vocabulary import SPACE, TERM_PIECES, Vocabulary
from .template_text import template_texts
from .usage import Characters, Counts, PieceUses, script

Floats = NDArray[np.float64]
_LONGEST_NGRAM = 4
#: From this many passages on, a piece's observed count is used as its forecast, with no regression.
_TRUSTED = 4
#: The fewest pieces of each outcome that a regression is fitted to.
_FEWEST = 50
#: Repeats within a passage count for little: they are mostly its own subject.
_REPEAT_POWER = 0.3
_SMOOTHING, _RIDGE = 0.2, 3.0


class Forecast:
    def __init__(self, base: Vocabulary, characters: Characters) -> None:
        texts = characters.spellings
        if characters.continues.any():
            texts = [
                text if more else SPACE + text for text, more in zip(texts, characters.continues, strict=True)
            ]
        scores = np.array([piece.score for piece in base.entries])
        #: The base's own order of likelihood: by score, or else by id.
        self.rank = np.argsort(np.argsort(-scores, kind="stable"))
        if not base.model.is_unigram:
            scores[:] = 0
        self._prior = np.column_stack([np.log(self.rank + 10), self.rank, scores])
        lowered = texts if base.byte_level else [text.lower() for text in texts]
        lengths = np.array([len(text.lstrip(SPACE)) for text in texts])
        starts_word = [text.startswith((SPACE, "Ġ")) for text in texts]
        capital = [text != lower for text, lower in zip(texts, lowered, strict=True)]
        self._shape = np.column_stack([np.log1p(lengths), lengths == 1, starts_word, capital])
        self._ngrams = _ngrams(lowered)

    def rates(self, usage: PieceUses) -> Floats:
        """Returns each piece's expected share of the tokens, summed over the corpora by their weights."""
        total = np.zeros(len(self.rank))
        for tokens, passages, weight in zip(usage.tokens, usage.passages, usage.weights, strict=True):
            if tokens.any():
                total += weight * self._expected(tokens, passages) / tokens.sum()
        return total

    def _expected(self, tokens: Counts, passages: Counts) -> Floats:
        features, pieces = self._features(passages > 0), np.bincount(passages, minlength=_TRUSTED + 1)
        expected = passages.astype(float)
        for count in range(_TRUSTED):
            these, next_up = passages == count, passages == count + 1
            if min(pieces[count : count + 2]) >= _FEWEST:
                odds = _odds(features, next_up, these | next_up)
                expected[these] = (count + 1) * np.minimum(odds[these], 1)
            elif count == 0:
                # There are too few pieces to estimate a rate, but the regression can still rank the unused
                # ones.
                odds = _odds(features, ~these, np.ones_like(these))
                expected[these] = (0.5 * odds / (1 + odds))[these]
        return expected * (np.maximum(tokens, 1) / np.maximum(passages, 1)) ** _REPEAT_POWER

    def _features(self, used: NDArray[np.bool_]) -> Floats:
        """Returns the regression's features, with a row for each piece.

        Besides rank and shape, they say how much more often the other pieces that share its character n-grams
        are used than their rank predicts.
        """
        odds = _odds(self._prior, used, np.ones_like(used))
        chance, size = odds / (1 + odds), len(used)
        columns = [self._prior, self._shape]
        for pieces, ngrams in self._ngrams:
            observed, expected = (
                np.bincount(ngrams, values)[ngrams] - values
                for values in (used[pieces] * 1.0, chance[pieces])
            )
            ratios = np.log((observed + _SMOOTHING) / (expected + _SMOOTHING))
            lowest = np.zeros(size)
            np.minimum.at(lowest, pieces, ratios)
            columns += [
                np.bincount(pieces, ratios, size) / np.bincount(pieces, minlength=size).clip(1),
                lowest,
            ]
        return np.column_stack(columns)


def _ngrams(texts: list[str]) -> list[tuple[Counts, Counts]]:
    """Lists the n-grams of each length: their pieces, and a number that equal ones share."""
    joined = "".join(f"{text}\0" for text in texts).encode("utf-32-le", "surrogatepass")
    points = np.frombuffer(joined, np.uint32).astype(np.int64)
    pieces = np.repeat(np.arange(len(texts)), [len(text) + 1 for text in texts])
    hashes, found = np.zeros_like(points), []
    for shift in range(_LONGEST_NGRAM):
        hashes = hashes[: len(points) - shift] * 1_000_003 + points[shift:]
        within = (pieces[: len(hashes)] == pieces[shift:]) & (hashes != 0)
        found.append((pieces[shift:][within], np.unique(hashes[within], return_inverse=True)[1]))
    return found


def _odds(features: Floats, outcome: NDArray[np.bool_], rows: NDArray[np.bool_]) -> Floats:
    """Estimates each piece's odds of `outcome`, by a logistic regression on `rows`."""
    scaled = (features - features[rows].mean(0)) / (features[rows].std(0) + 1e-3)
    design = np.column_stack([np.ones(len(features)), scaled])
    known, targets, weights = design[rows], outcome[rows], np.zeros(design.shape[1])
    for _ in range(12):
        chance = 1 / (1 + np.exp(-(known @ weights).clip(-30, 30)))
        curvature = (known.T * (chance * (1 - chance))) @ known + _RIDGE * np.eye(len(weights))
        step = np.linalg.solve(curvature, known.T @ (targets - chance) - _RIDGE * weights)
        weights += step
        if np.abs(step).max() < 0.02:
            break
    return np.exp((design @ weights).clip(-30, 30))


Mask = NDArray[np.bool_]
#: An unknown token harms a text about as much as this many pieces that are split into smaller ones.
_UNKNOWN_COST = 8


class Selection:
    def __init__(self, base: Vocabulary, characters: Characters, *, keep_characters: bool) -> None:
        self._base, self._characters = base, characters
        self._keep_characters = keep_characters or not characters.can_go
        self._dead = np.zeros(len(base), bool)
        self._dead[[*unreachable(base), *characters.never_produced()]] = True
        self._lengths = np.array([len(text) for text in characters.spellings])

    @cached_property
    def _forecast(self) -> Forecast:
        return Forecast(self._base, self._characters)

    @cached_property
    def _made_of(self) -> list[tuple[int, list[int]]]:
        """Each BPE piece with the pieces that it is merged from, the longest first."""
        if not self._base.model.is_bpe:
            return []
        editor, ids = BpeEditor(self._base), self._base.ids
        merged = sorted((text for text in editor.scores if len(text) > 1), key=len, reverse=True)
        return [(ids[text], [ids[part] for part in editor.parts(text) if part in ids]) for text in merged]

    def _handed_down(self, values: Floats | Mask) -> Floats:
        """Raises each piece's value to the highest value of any piece that is merged from it."""
        worth = values.astype(float).tolist()
        for piece, parts in self._made_of:
            for part in parts:
                worth[part] = max(worth[part], worth[piece])
        return np.array(worth)

    @cached_property
    def terms(self) -> Mask:
        """The pieces that `extend --words` made or the chat template writes, with their parts."""
        base, is_term = self._base, np.zeros(len(self._base), bool)
        is_term[
            [base.ids[text] for text in base.conventions.config.get(TERM_PIECES, ()) if text in base.ids]
        ] = True
        if texts := template_texts(base):
            is_term[flat(Encoder(base, controls=True).encode(texts))] = True
        return self._handed_down(is_term) > 0 if is_term.any() else is_term

    def _tiers(self, usage: PieceUses) -> tuple[Mask, Mask, Mask]:
        """Returns masks of the ids: what must stay, what the corpus needs, and its scripts' characters."""
        characters = self._characters
        occurring, of_scripts = characters.in_use(usage.tokens)
        used = usage.tokens.any(0)
        kept = characters.single if self._keep_characters else occurring & (used | ~self._dead)
        fixed = characters.reserved | self.terms | (self._handed_down(kept | usage.irreplaceable) > 0)
        needed = fixed | (self._handed_down(used & ~characters.reserved) > 0)
        return fixed, needed, of_scripts & ~self._dead

    def unused(self, usage: PieceUses) -> list[int]:
        """Returns the ids that the corpus never needs, but for the characters of its scripts."""
        _, needed, of_scripts = self._tiers(usage)
        return np.flatnonzero(~needed & ~of_scripts)[::-1].tolist()

    def fewest(self, usage: PieceUses) -> int:
        return int(self._tiers(usage)[0].sum())

    def beyond(self, usage: PieceUses, size: int) -> list[int]:
        """Returns the ids to remove so that `size` tokens remain, the least needed first."""
        fixed, needed, of_scripts = self._tiers(usage)
        worth = self._forecast.rates(usage)
        worth[self._dead & ~needed] = 0
        if not self._base.model.byte_fallback:
            worth[self._characters.single] *= _UNKNOWN_COST
        worth /= 2 * worth.max() or 1
        # Each tier stays whole where there is room for it. Otherwise its pieces compete with all others.
        for tier in (needed | of_scripts, needed, fixed):
            if tier.sum() <= size:
                worth += tier
        order = np.lexsort((self._forecast.rank, self._lengths, -self._handed_down(worth)))
        return order[size:][::-1].tolist()

    def lost_scripts(self, usage: PieceUses, removed: list[int]) -> Counter[str]:
        """Lists the scripts that the corpus does not use, with their counts of `removed` characters."""
        foreign = self._characters.single & ~self._tiers(usage)[2] & ~self._dead
        return Counter(
            map(script, {self._characters.spellings[index] for index in removed if foreign[index]})
        )

    def lost_characters(self, usage: PieceUses, removed: list[int]) -> int:
        """Returns how many of `removed` are characters of a script that the corpus uses."""
        return int(self._tiers(usage)[2][removed].sum())

"""Chooses the pieces that `prune` removes, mostly by a forecast of how often unseen text will use each.

A count of zero or one is too noisy to rank a piece by, so its rate is estimated from similar pieces. By
Robbins' formula, a piece seen in k passages is expected in (k + 1) * P(k + 1) / P(k) passages of an equal
amount of new text, where P(k) is the chance of being seen k times. A logistic regression estimates that ratio
from the piece's rank in the base, and from how often the corpus uses other pieces with the same character
n-grams, which indicates its language.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..errors import Option, TokextError
from ..formats.encoder import Encoder, flat
from ..formats.exactness import unreachable
from ..learning.editors import BpeEditor
from ..runtime.segmenters.text_arrays import code_points
from ..vocabulary import SPACE, TERM_PIECES, Vocabulary
from .removal import least_needed
from .template_text import template_texts
from .usage import Characters, Counts, PieceUses, script

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
_LONGEST_NGRAM = 4
#: If a piece occurs in at least this many passages, its count is used as its forecast, with no regression.
_TRUSTED = 4
#: A logistic regression is fitted only if each outcome has at least this many pieces.
_FEWEST = 50
#: Repeats within one passage mostly reflect its topic, so n of them count only as n ** _REPEAT_POWER.
_REPEAT_POWER = 0.3
_SMOOTHING, _RIDGE = 0.2, 3.0
#: The cost of an unknown token, relative to that of a piece which is merely split into smaller ones.
_UNKNOWN_COST = 8
_SCRIPT_NAMES = {"CJK": "Chinese characters", "symbols": "emoji and symbols"}


class Forecast:
    def __init__(self, base: Vocabulary, characters: Characters) -> None:
        texts = characters.spellings
        if characters.continues.any():
            texts = [
                text if more else SPACE + text for text, more in zip(texts, characters.continues, strict=True)
            ]
        scores = np.array([piece.score for piece in base.entries])
        #: Each piece's rank in the base, likeliest first: by score, or else by id.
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
                # There are too few pieces to estimate a rate, but a regression can still rank the unused
                # ones.
                odds = _odds(features, ~these, np.ones_like(these))
                expected[these] = (0.5 * odds / (1 + odds))[these]
        return expected * (np.maximum(tokens, 1) / np.maximum(passages, 1)) ** _REPEAT_POWER

    def _features(self, used: Mask) -> Floats:
        """Returns the regression's features, with a row for each piece.

        Besides the piece's rank and spelling, the features measure whether other pieces with the same
        character n-grams are used more often than their ranks predict.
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
    """For each n, returns two arrays over all character n-grams: its piece, and its n-gram id."""
    points = code_points("".join(f"{text}\0" for text in texts)).astype(np.int64)
    pieces = np.repeat(np.arange(len(texts)), [len(text) + 1 for text in texts])
    hashes, found = np.zeros_like(points), []
    for shift in range(_LONGEST_NGRAM):
        hashes = hashes[: len(points) - shift] * 1_000_003 + points[shift:]
        within = (pieces[: len(hashes)] == pieces[shift:]) & (hashes != 0)
        found.append((pieces[shift:][within], np.unique(hashes[within], return_inverse=True)[1]))
    return found


def _odds(features: Floats, outcome: Mask, rows: Mask) -> Floats:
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


class Selection:
    """Chooses the ids to remove from `base`, for `prune --to`, `--remove` or `--unused`.

    A goal that no corpus could meet is refused at once, before the corpus is read.
    """

    def __init__(self, base: Vocabulary, to: int | None, remove: int | None) -> None:
        if to and to > len(base):
            raise TokextError(
                Option("to", to), f": the base has only {len(base):,} tokens. To add some, use extend."
            )
        self._base, self._to, self._remove = base, to, remove
        self.characters = characters = Characters(base)
        self._keep_characters = bool(remove) or not characters.can_go
        #: The pieces that the base never produces.
        self._dead = np.zeros(len(base), bool)
        self._dead[[*unreachable(base), *characters.never_produced()]] = True
        self._terms = self._term_pieces()
        self._removable = ~characters.reserved & ~characters.single & ~self._terms
        if remove:
            self._require_room(len(base) - int(self._removable.sum()))

    def _require_room(self, fixed: int) -> None:
        """Raises if the goal leaves fewer tokens than the `fixed` ones, which must stay."""
        staying = f"the {fixed:,} characters, bytes, terms and control tokens that must stay. Pass "
        if self._remove and self._remove > (most := len(self._base) - fixed):
            cause = Option("remove", self._remove), " would cut into "
            raise TokextError(*cause, staying, Option("remove", most), " or less.")
        if self._to and self._to < fixed:
            raise TokextError(
                Option("to", self._to), " is less than ", staying, Option("to", fixed), " or more."
            )

    @cached_property
    def _forecast(self) -> Forecast:
        return Forecast(self._base, self.characters)

    @cached_property
    def _made_of(self) -> list[tuple[int, list[int]]]:
        """Each BPE piece with the pieces that it is merged from, the longest first."""
        if not self._base.model.is_bpe:
            return []
        editor, ids = BpeEditor(self._base), self._base.ids
        merged = sorted((text for text in editor.scores if len(text) > 1), key=len, reverse=True)
        return [(ids[text], [ids[part] for part in editor.parts(text) if part in ids]) for text in merged]

    def _with_parts(self, values: Floats | Mask) -> Floats:
        """Raises each BPE piece's value to at least that of any piece which is merged from it."""
        worth = values.astype(float).tolist()
        for piece, parts in self._made_of:
            for part in parts:
                worth[part] = max(worth[part], worth[piece])
        return np.array(worth)

    def _term_pieces(self) -> Mask:
        """Marks the pieces that `extend --words` made or that the chat template writes, with their parts."""
        base, is_term = self._base, np.zeros(len(self._base), bool)
        listed = base.conventions.config.get(TERM_PIECES, ())
        is_term[[base.ids[text] for text in listed if text in base.ids]] = True
        if texts := template_texts(base):
            is_term[flat(Encoder(base, added_tokens="all").encode(texts))] = True
        return self._with_parts(is_term) > 0 if is_term.any() else is_term

    def _tiers(self, usage: PieceUses) -> tuple[Mask, Mask, Mask]:
        """Returns three masks: ids that must stay, ids the corpus needs, and characters of its scripts."""
        characters = self.characters
        occurring, of_scripts = characters.in_use(usage.tokens)
        used = usage.tokens.any(0)
        kept = characters.single if self._keep_characters else occurring & (used | ~self._dead)
        fixed = characters.reserved | self._terms | (self._with_parts(kept | usage.irreplaceable) > 0)
        needed = fixed | (self._with_parts(used & ~characters.reserved) > 0)
        return fixed, needed, of_scripts & ~self._dead

    def choose(self, usage: PieceUses) -> list[int]:
        """Returns the ids to remove, the least needed first."""
        base = self._base
        if self._remove and not base.model.is_wordpiece:
            candidates, dead = np.flatnonzero(self._removable), set(np.flatnonzero(self._dead).tolist())
            return least_needed(base, usage.tokens.sum(0), candidates, self._remove, dead)
        fixed, needed, of_scripts = self._tiers(usage)
        if not (self._to or self._remove):
            return np.flatnonzero(~needed & ~of_scripts)[::-1].tolist()
        self._require_room(int(fixed.sum()))
        size = self._to or len(base) - (self._remove or 0)
        worth = self._forecast.rates(usage)
        worth[self._dead & ~needed] = 0
        if not base.model.byte_fallback:
            worth[self.characters.single] *= _UNKNOWN_COST
        worth /= 2 * worth.max() or 1
        # Every value is now at most 0.5, so adding 1 ranks a whole group above the rest. Do that for each
        # group of pieces that fits in the target size.
        for tier in (needed | of_scripts, needed, fixed):
            if tier.sum() <= size:
                worth += tier
        lengths = np.array([len(text) for text in self.characters.spellings])
        order = np.lexsort((self._forecast.rank, lengths, -self._with_parts(worth)))
        return order[size:][::-1].tolist()

    def notes(self, usage: PieceUses, removed: list[int]) -> Iterator[str]:
        """Yields notes on the characters that become unknown tokens, if the base has no byte fallback."""
        if self._base.model.byte_fallback:
            return
        _, needed, of_scripts = self._tiers(usage)
        if lost := of_scripts[removed].sum():
            yield (
                f"To make room, {lost:,} rare characters of the corpus's scripts went, none of which it "
                f"holds. They are now unknown. --to {(needed | of_scripts).sum()} or more keeps them all."
            )
        foreign = self.characters.single & ~of_scripts & ~self._dead
        characters = sorted({self.characters.spellings[index] for index in removed if foreign[index]})
        if scripts := Counter(map(script, characters)).most_common():
            named = ", ".join(f"{_SCRIPT_NAMES.get(name, name.title())} ({n:,})" for name, n in scripts)
            yield (
                "Characters of scripts that the corpus does not use went, and are now unknown tokens: "
                f"{named}. To keep a script, add a corpus in it."
            )

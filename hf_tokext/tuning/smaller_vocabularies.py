"""Smaller BPE vocabularies cut from a larger one, in place of a training run for each size."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ..evaluation.counters import flat
from ..formats.encoder import Encoder
from ..training.passages import count_characters
from ..vocabulary import SPACE, PieceType, Vocabulary

_SAMPLED_CHARACTERS = 400_000
_WINDOW = 201


class Prefixes:
    """Makes smaller vocabularies from `largest` by dropping its last merges.

    `largest` must come from `train`, which puts the fixed tokens first and the merges in rank order.
    """

    def __init__(self, largest: Vocabulary, texts: list[str]) -> None:
        self._largest = largest
        if largest.byte_level:
            self._order = list(range(len(largest)))
            self.smallest = len(largest) - len({left + right for left, right in largest.model.merges})
            return
        learned = [index for index, piece in enumerate(largest.pieces) if piece.type is PieceType.NORMAL]
        self.smallest = learned[0] + 1
        self._merges = [index for index in learned if len(largest.pieces[index].text) > 1]
        # SentencePiece lists characters after all merges. Each is put back where the tokens that it saves
        # equal those of a merge, or before the first merge that needs it.
        counts = count_characters(texts)
        savings = self._savings(texts, counts)
        characters = {index: largest.pieces[index].text for index in set(learned) - set(self._merges)}
        ranks = {
            index: int(np.searchsorted(-savings, -counts[text] * (len(text.encode()) - 1)))
            for index, text in characters.items()
        }
        for rank, index in enumerate(self._merges):
            for character in largest.pieces[index].text:
                ranks[largest.ids[character]] = min(ranks[largest.ids[character]], rank)
        ranks[largest.ids[SPACE]] = -1
        order = [(rank, 0, index) for index, rank in ranks.items()]
        order += [(rank, 1, index) for rank, index in enumerate(self._merges)]
        self._order = [*range(learned[0]), *(index for _, _, index in sorted(order))]

    def _savings(self, texts: list[str], counts: Counter[str]) -> np.ndarray:
        """About how many tokens each merge saves in `texts`, never rising with its rank."""
        sample = texts[:: max(counts.total() // _SAMPLED_CHARACTERS, 1)]
        uses = np.bincount(flat(Encoder(self._largest).encode(sample)), minlength=len(self._largest))
        smooth = np.convolve(np.pad(uses[self._merges], _WINDOW // 2), np.ones(_WINDOW) / _WINDOW, "valid")
        return np.maximum.accumulate(smooth[::-1])[::-1] * counts.total() / sum(map(len, sample))

    def cut(self, size: int) -> Vocabulary:
        largest = self._largest
        pieces = tuple(largest.pieces[index] for index in sorted(self._order[:size]))
        kept = {piece.text for piece in pieces}
        merges = (merge for merge in largest.model.merges if {*merge, "".join(merge)} <= kept)
        return replace(largest, pieces=pieces, model=largest.model.with_merges(merges))

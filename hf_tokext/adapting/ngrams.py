"""A trigram model of the whole corpus, as a teacher.

The network has time to read a few percent of a corpus, and counting reads all of it in a second. Its
distribution at each position is a target for every new row at once, where the text names only one.
"""

import numpy as np


class Trigrams:
    """Interpolated Kneser-Ney."""

    def __init__(self, ids: np.ndarray, size: int, first: int) -> None:
        """It predicts the ids from `first` to `size`. What is left belongs to all others together."""
        self._size, self._first = size, first
        keys = (ids[:-2] * size + ids[1:-1]) * size + ids[2:]
        trigrams, counts = np.unique(keys, return_counts=True)
        bigrams, contexts = np.unique(trigrams % size**2, return_counts=True)
        self._tables = [(bigrams, contexts.astype(np.float32)), (trigrams, counts.astype(np.float32))]
        unigrams = np.bincount(bigrams % size, minlength=size) + 0.1
        self._unigrams = (unigrams / unigrams.sum())[first:].astype(np.float32)

    def predict(self, ids: list[int]) -> np.ndarray:
        """Row i has the probabilities of what follows `ids[: i + 1]`."""
        size = self._size
        result = np.tile(self._unigrams, (len(ids), 1))
        for place, row in enumerate(result):
            context = 0
            for back, (keys, counts) in enumerate(self._tables[: place + 1]):
                context += ids[place - back] * size ** (back + 1)
                start, new, end = keys.searchsorted([context, context + self._first, context + size])
                if start == end:
                    break
                seen = counts[start:end]
                discounts, total = np.minimum(0.8 * seen, 1.3), seen.sum()
                row *= discounts.sum() / total
                row[keys[new:end] - context - self._first] += (seen - discounts)[new - start :] / total
        return result

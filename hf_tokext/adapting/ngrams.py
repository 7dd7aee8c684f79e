"""A trigram model of the whole corpus, as a teacher.

The network has time to read a few percent of a corpus, and counting reads all of it in a second. Its
distribution at each position is a target for every new row at once, where the text names only one.
"""

import numpy as np


class Trigrams:
    """Interpolated Kneser-Ney."""

    def __init__(self, ids: np.ndarray, columns: np.ndarray) -> None:
        """The probability of id i is added to column `columns[i]` of a prediction."""
        size = self._size = len(columns)
        trigrams, counts = np.unique((ids[:-2] * size + ids[1:-1]) * size + ids[2:], return_counts=True)
        bigrams, contexts = np.unique(trigrams % size**2, return_counts=True)
        self._tables = [
            (keys, columns[keys % size].astype(np.int32), seen.astype(np.float32))
            for keys, seen in ((bigrams, contexts), (trigrams, counts))
        ]
        unigrams = np.bincount(columns, np.bincount(bigrams % size, minlength=size) + 0.02)
        self._unigrams = (unigrams / unigrams.sum()).astype(np.float32)

    def predict(self, contexts: list[list[int]]) -> np.ndarray:
        """A row of probabilities for each context, which is the last id and the one before it."""
        result = np.tile(self._unigrams, (len(contexts), 1))
        for context, row in zip(contexts, result, strict=True):
            key = 0
            for order, (keys, columns, counts) in enumerate(self._tables):
                key += context[order] * self._size ** (order + 1)
                start, end = keys.searchsorted([key, key + self._size])
                if start == end:
                    break
                seen = counts[start:end]
                discounts, total = np.minimum(0.8 * seen, 1.3), seen.sum()
                row *= discounts.sum() / total
                np.add.at(row, columns[start:end], (seen - discounts) / total)
        return result

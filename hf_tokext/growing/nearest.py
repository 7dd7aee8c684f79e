"""Edit distance from one text to every piece."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..runtime.segmenters.text_arrays import code_points


def edit_distances(text: str, others: Sequence[str]) -> np.ndarray:
    """Levenshtein's. Texts of one length share a table, whose rows are filled for all of them at once."""
    by_length = defaultdict(list)
    for index, other in enumerate(others):
        by_length[len(other)].append(index)
    distances = np.zeros(len(others), np.int64)
    for length, indices in by_length.items():
        points = code_points("".join(others[index] for index in indices)).reshape(len(indices), length)
        steps = np.arange(length + 1)
        row = np.tile(steps, (len(indices), 1))
        for point in code_points(text):
            row[:, 1:] = np.minimum(row[:, 1:] + 1, row[:, :-1] + (points != point))
            row[:, 0] += 1
            row = np.minimum.accumulate(row - steps, axis=1) + steps
        distances[indices] = row[:, -1]
    return distances

"""Which tokens never follow which, because the tokenizer would have merged across them."""

from collections import defaultdict

import numpy as np

from .training_data import TrainingData


class MergedPairs:
    """With a token for " of the", neither " the" nor " the first" can follow " of".

    New tokens are taken to be in the order of their merges. That holds for BPE and only roughly for other
    models, so a pair that occurs in the corpus is always allowed.
    """

    def __init__(self, data: TrainingData) -> None:
        self._size = data.size
        self._parts: dict[int, tuple[int, ...]] = {part: (part,) for each in data.spellings for part in each}
        self._parts |= dict(enumerate(data.spellings, data.first))
        tokens = set(self._parts.values())
        self._starting_with: dict[tuple[int, ...], list[int]] = defaultdict(list)
        #: By the left side of a merge: the token that it makes, and its right side.
        self._merges: dict[tuple[int, ...], list[tuple[int, tuple[int, ...]]]] = defaultdict(list)
        for token, parts in self._parts.items():
            for cut in range(1, len(parts) + 1):
                self._starting_with[parts[:cut]].append(token)
                if cut < len(parts) and parts[:cut] in tokens and parts[cut:] in tokens:
                    self._merges[parts[:cut]].append((token, parts[cut:]))
        self._seen = np.unique(data.ids[:-1] * self._size + data.ids[1:])
        self._found: dict[int, np.ndarray] = {}

    def never_after(self, token: int) -> np.ndarray:
        if token not in self._found:
            parts = self._parts.get(token, ())
            merged = {
                following
                for cut in range(len(parts))
                for made, right in self._merges.get(parts[cut:], ())
                if cut == 0 or made < token
                for following in self._starting_with[right]
                if made < following or self._parts[following] == right
            }
            start, end = self._seen.searchsorted([token * self._size, (token + 1) * self._size])
            merged.difference_update((self._seen[start:end] % self._size).tolist())
            self._found[token] = np.fromiter(merged, np.int64, len(merged))
        return self._found[token]

"""What counting tells about the next token: a trigram model, and the pairs that the tokenizer would merge."""

from collections import defaultdict

import numpy as np
import torch

from .training_data import TrainingData


class Trigrams:
    """An interpolated Kneser-Ney model.

    The network has time to read a few percent of a corpus, and counting reads all of it in seconds. The
    distribution at each position is a target for every new row at once, where the text names only one.
    """

    def __init__(self, ids: np.ndarray, columns: np.ndarray, device: torch.device) -> None:
        """Counts the text `ids`. The probability of id i goes to column `columns[i]` of a prediction."""
        self._size, self._width = size, width = len(columns), int(columns.max()) + 1
        keys = (ids[:-2] * size + ids[1:-1]) * width + columns[ids[2:]]
        trigrams, counts = np.unique(keys, return_counts=True)
        bigrams, contexts = np.unique(trigrams % (size * width), return_counts=True)
        self._tables = []
        for keys, seen in ((bigrams, contexts), (trigrams, counts)):
            context = np.unique(keys // width, return_inverse=True)[1]
            discounted = (seen - np.minimum(0.8 * seen, 1.3)) / np.bincount(context, seen)[context]
            self._tables.append((torch.tensor(keys).to(device), torch.tensor(discounted).float().to(device)))
        unigrams = np.bincount(bigrams % width, minlength=width) + 0.02
        self._unigrams = torch.tensor(unigrams / unigrams.sum()).float().to(device)

    def predict(self, before_last: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
        """Returns a row of probabilities for each pair of ids."""
        result = self._unigrams.repeat(len(last), 1)
        for context, (keys, discounted) in zip(
            (last, before_last * self._size + last), self._tables, strict=True
        ):
            start, end = (torch.searchsorted(keys, (context + step) * self._width) for step in (0, 1))
            rows = torch.repeat_interleave(end - start)
            entries = torch.arange(len(rows), device=rows.device) + (end - (end - start).cumsum(0))[rows]
            seen = discounted[entries]
            result *= 1 - seen.new_zeros(len(last)).index_add_(0, rows, seen)[:, None]
            result.view(-1).index_add_(0, keys[entries] + (rows - context[rows]) * self._width, seen)
        return result


class MergedPairs:
    """Tells which tokens never follow which, because the tokenizer would have merged across them.

    With a token for " of the", neither " the" nor " the first" can follow " of". New tokens are taken to be
    in the order of their merges. That holds for BPE and only roughly for other models, so a pair that occurs
    in the corpus is always allowed.
    """

    def __init__(self, data: TrainingData) -> None:
        tokens = self._tokens = data.tokens
        self._parts = {index: tokens.spellings.get(index, (index,)) for index in tokens.fitted.tolist()}
        spellings = set(self._parts.values())
        self._starting_with: dict[tuple[int, ...], list[int]] = defaultdict(list)
        #: By the left side of a merge: the token that it makes, and its right side.
        self._merges: dict[tuple[int, ...], list[tuple[int, tuple[int, ...]]]] = defaultdict(list)
        for token, parts in self._parts.items():
            for cut in range(1, len(parts) + 1):
                self._starting_with[parts[:cut]].append(token)
                if cut < len(parts) and parts[:cut] in spellings and parts[cut:] in spellings:
                    self._merges[parts[:cut]].append((token, parts[cut:]))
        self._seen = np.unique(data.ids[:-1] * tokens.size + data.ids[1:])
        self._found: dict[int, np.ndarray] = {}

    def never_after(self, token: int) -> np.ndarray:
        """Returns the places in `TokenIds.fitted` of the tokens that cannot follow this id."""
        if token not in self._found:
            parts, size = self._parts.get(token, ()), self._tokens.size
            merged = {
                following
                for cut in range(len(parts))
                for made, right in self._merges.get(parts[cut:], ())
                if cut == 0 or made < token
                for following in self._starting_with[right]
                if made < following or self._parts[following] == right
            }
            start, end = self._seen.searchsorted([token * size, (token + 1) * size])
            merged.difference_update((self._seen[start:end] % size).tolist())
            self._found[token] = self._tokens.places[list(merged)]
        return self._found[token]

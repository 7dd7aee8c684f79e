"""A uniform, seeded sample of a stream of texts, drawn in one pass and in bounded memory."""

import random
from array import array
from collections.abc import Callable, Iterable, Iterator

import numpy as np


class Sampler:
    """Gives each text a random key, and keeps the texts with the lowest keys that together fit in `limit`.

    `size` measures a text against the limit. `draw` gives the keys; the default has the seed 0. At least one
    text is kept, however large. Changing which texts are kept would change the ids of trained tokenizers.
    """

    def __init__(
        self, limit: float, *, size: Callable[[str], int] = len, draw: Callable[[], float] | None = None
    ) -> None:
        self._limit, self._size, self._draw = limit, size, draw or random.Random(0).random
        self._texts: list[str] = []
        self._keys, self._sizes = array("d"), array("q")
        #: Only a text with a lower key than this can still enter the sample.
        self._threshold = 1.0
        self._kept_size = self._total_size = 0

    def add(self, texts: Iterable[str]) -> None:
        for text in texts:
            size = self._size(text)
            self._total_size += size
            if (key := self._draw()) < self._threshold:
                self._texts.append(text)
                self._keys.append(key)
                self._sizes.append(size)
                self._kept_size += size
                # Trimming sorts the keys, so it is put off until there is much to drop.
                if self._kept_size > self._limit * 1.5:
                    self._trim()

    def watch(self, texts: Iterable[str]) -> Iterator[str]:
        """Yields every text, and samples them as they pass."""
        for text in texts:
            self.add([text])
            yield text

    @property
    def texts(self) -> list[str]:
        """The sample, in the order of the stream."""
        self._trim()
        return self._texts

    @property
    def share(self) -> float:
        """The sample's size as a share of the whole stream's."""
        self._trim()
        return self._kept_size / self._total_size if self._total_size else 1.0

    def shuffled(self) -> list[str]:
        """Returns the sample in the order of its keys, so that any prefix is a uniform sample too."""
        texts = self.texts
        return [texts[index] for index in np.argsort(self._keys).tolist()]

    def _trim(self) -> None:
        if self._kept_size <= self._limit:
            return
        order = np.argsort(self._keys)
        count = max(int(np.searchsorted(np.cumsum(np.array(self._sizes)[order]), self._limit, "right")), 1)
        if count < len(order):
            self._threshold = self._keys[order[count]]
            kept = np.sort(order[:count]).tolist()
            self._texts = [self._texts[index] for index in kept]
            self._keys = array("d", (self._keys[index] for index in kept))
            self._sizes = array("q", (self._sizes[index] for index in kept))
            self._kept_size = sum(self._sizes)

"""A cache for BPE: each distinct word goes through the engine once, and Arrow copies its ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Rows, Texts, as_numpy, make_texts, offsets_of
from .fallback import Engine

#: The cache is emptied past this size. Each word counts as its ids plus a fixed overhead.
_CACHE_BYTES = 48 << 20
_ENTRY_BYTES = 160
#: In bytes. A longer word seldom repeats.
_LONGEST_CACHED = 48


class WordCache:
    """`engine` must give a word the ids that it has inside a text. `whole` encodes text with few spaces.

    A word starts at any space that does not follow one of `glued`. `prefix` puts a space before each text.
    """

    def __init__(self, engine: Engine, whole: Engine, glued: str, *, prefix: bool) -> None:
        self._engine, self._whole, self._prefix = engine, whole, prefix
        # Only a character's last byte is looked at. That may miss a word boundary, but never invents one.
        self._ends_word = np.ones(256, bool)
        self._ends_word[[character.encode()[-1] for character in glued]] = False
        self._cache: dict[bytes, bytes] = {}
        self._size = 0

    def __call__(self, texts: Texts) -> Rows:
        data, offsets = as_numpy(texts)
        # Text with few spaces, such as Chinese, has too few repeated words to repay the splitting.
        if np.count_nonzero(data == ord(" ")) * _LONGEST_CACHED < len(data):
            return self._whole(texts)
        if self._prefix:
            filled = np.diff(offsets) > 0
            data, offsets = np.insert(data, offsets[:-1][filled], ord(" ")), offsets + offsets_of(filled)
        starts = np.zeros(len(data) + 1, bool)
        spaces = np.flatnonzero(data[1:] == ord(" "))
        starts[spaces[self._ends_word[data[spaces]]] + 1] = True
        starts[offsets] = True
        cuts = np.flatnonzero(starts)
        words = pc.dictionary_encode(make_texts(data, cuts))
        ids, ends = as_numpy(self._ids(words.dictionary).take(words.indices))
        return Rows.from_arrays(ends[np.searchsorted(cuts, offsets)] // 4, ids.view(np.int32))

    def _ids(self, words: Texts) -> pa.LargeBinaryArray:
        if self._size > _CACHE_BYTES:
            self._cache, self._size = {}, 0
        keys = words.view(pa.large_binary()).to_pylist()
        found = list(map(self._cache.get, keys))
        if missing := [place for place, ids in enumerate(found) if ids is None]:
            values, offsets = as_numpy(self._engine(words.take(np.array(missing))))
            encoded = make_texts(values, offsets * 4).view(pa.large_binary()).to_pylist()
            for place, ids in zip(missing, encoded, strict=True):
                found[place] = ids
                if len(keys[place]) <= _LONGEST_CACHED:
                    self._cache[keys[place]] = ids
                    self._size += len(ids) + _ENTRY_BYTES
        return pa.array(found, pa.large_binary())

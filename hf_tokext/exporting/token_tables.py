"""The tensors with a row for each token, rebuilt for a new vocabulary in the type that the base file has."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as TensorType

from ..checkpoints.weights import Weight
from .gguf_file import StoredTensor, Tensor, size_in_bytes
from .quantisation import WRITABLE, agreeing_rows, dequantise, ordered_rows, quantise

#: Rows are compared with the base's by their first weights, about this many in all, and at least a block.
_COMPARED_WEIGHTS = 1 << 23
_WEIGHTS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class TokenTable:
    """A tensor with a row for each token, whose values come from the folder's `weight`.

    A row is copied from `base` if the bytes there are a rounding of its values. That is many times faster
    than quantising it, and keeps the precision that an importance matrix gave the base.
    """

    name: str
    weight: Weight
    base: StoredTensor
    #: For each new id, the same token's row in `base`, or -1.
    old_ids: np.ndarray

    @property
    def type(self) -> TensorType:
        return self.base.type if self.base.type in WRITABLE else TensorType.Q8_0

    def tensor(self) -> Tensor:
        return Tensor(self.name, self.weight.shape, self.type, self._parts)

    def is_related(self) -> bool:
        """Whether the shared tokens have similar rows in base and folder, as they do even after training."""
        shared = np.flatnonzero(self.old_ids >= 0)
        if not len(shared):
            return True
        stored, exact = self._both(shared[:: len(shared) // 256 + 1], self._width)
        # Most of them: a fit can move the rows of some tokens a long way.
        return bool(
            np.median(np.linalg.norm(stored - exact, axis=1) - 0.6 * np.linalg.norm(exact, axis=1)) <= 0
        )

    @property
    def _width(self) -> int:
        return math.prod(self.weight.shape[1:])

    def _exact(self, ids: np.ndarray, width: int) -> np.ndarray:
        return self.weight.floats(self.weight.stored().reshape(-1, self._width)[ids, :width])

    def _both(self, ids: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The first `width` weights of these tokens, in the base file and in the folder."""
        old = self.base.rows(self.base.shape[0])[self.old_ids[ids], : size_in_bytes([width], self.base.type)]
        return dequantise(old, self.base.type), self._exact(ids, width)

    def _parts(self) -> Iterator[np.ndarray]:
        count, block = len(self.old_ids), max(GGML_QUANT_SIZES[self.type][0], 32)
        compared = min(max(_COMPARED_WEIGHTS // count // block, 1) * block, self._width)
        step = max(_WEIGHTS_AT_ONCE // self._width, 1)
        for start in range(0, count, step):
            ids = np.arange(start, min(start + step, count))
            kept = (self.old_ids[ids] >= 0) & (self.type == self.base.type)
            if kept.any():
                stored, exact = self._both(ids[kept], compared)
                is_ordered = ordered_rows(stored[:, :32], self.type, exact[:, :32])
                kept[kept] = is_ordered & agreeing_rows(stored, self.type, exact, self.weight.dtype)
            if kept.any():
                rows = self.base.rows(self.base.shape[0])[self.old_ids[ids]]
            else:
                rows = np.empty((len(ids), size_in_bytes([self._width], self.type)), np.uint8)
            if not kept.all():
                rows[~kept] = quantise(self._exact(ids[~kept], self._width), self.type)
            yield rows

"""Arrays that lie in a file."""

import math
import mmap
from pathlib import Path

import numpy as np


def mapped(path: Path, offset: int, shape: tuple[int, ...], dtype: str, *, sampled: bool) -> np.ndarray:
    """Memory-maps an array. Drop it soon: the pages that were read count as memory until then.

    `sampled` turns off the system's read-ahead, for a caller that reads only scattered rows.
    """
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if sampled and hasattr(mmap, "MADV_RANDOM"):
        data.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)

"""Arrays that lie in a file."""

import math
import mmap
from pathlib import Path

import numpy as np


def mapped(path: Path, offset: int, shape: tuple[int, ...], dtype: str, *, sampled: bool) -> np.ndarray:
    """The pages that are read count as memory until the array is dropped, so do not keep it.

    With `sampled`, the system is told not to read megabytes around each place that is touched.
    """
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if sampled and hasattr(mmap, "MADV_RANDOM"):
        data.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)

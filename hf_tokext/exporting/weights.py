"""A folder's safetensors as mapped numpy arrays. The safetensors library needs torch for bfloat16."""

import json
import math
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import TokextError
from ..files.reading import MAX_FILE_BYTES, read_json
from .mapping import mapped

#: By safetensors' name: how numpy holds a number, and the largest relative error of rounding to it.
FLOATS = {
    "F64": ("<f8", 2.0**-24),
    "F32": ("<f4", 2.0**-24),
    "F16": ("<f2", 2.0**-11),
    "BF16": ("<u2", 2.0**-8),
}


@dataclass(frozen=True)
class Weight:
    path: Path
    offset: int
    name: str
    shape: tuple[int, ...]
    dtype: str

    def stored(self, *, sampled: bool = False) -> np.ndarray:
        return mapped(self.path, self.offset, self.shape, FLOATS[self.dtype][0], sampled=sampled)

    def floats(self, part: np.ndarray) -> np.ndarray:
        """A part of `stored()` as float32."""
        if self.dtype == "BF16":
            return np.left_shift(part, 16, dtype=np.uint32, order="C").view(np.float32)
        return part.astype(np.float32, order="C")


def read_weights(folder: Path) -> dict[str, Weight]:
    """The floating-point tensors of a model, whole or in shards. Empty where it has no safetensors."""
    files = [folder / "model.safetensors"]
    if not files[0].exists():
        homes = read_json(folder / "model.safetensors.index.json").get("weight_map", {})
        files = [folder / Path(name).name for name in sorted(set(homes.values()))]
    return {weight.name: weight for file in files for weight in _listed(file)}


def _listed(path: Path) -> list[Weight]:
    try:
        with path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(min(length, MAX_FILE_BYTES)))
        weights = [
            Weight(path, 8 + length + entry["data_offsets"][0], name, tuple(entry["shape"]), entry["dtype"])
            for name, entry in header.items()
            if name != "__metadata__" and entry["dtype"] in FLOATS and entry["shape"]
        ]
        ends = (w.offset + math.prod(w.shape) * np.dtype(FLOATS[w.dtype][0]).itemsize for w in weights)
        if max(ends, default=0) <= path.stat().st_size:
            return weights
    except (AttributeError, LookupError, OSError, TypeError, ValueError, struct.error):
        pass
    raise TokextError(
        f"{path.name} is missing or not whole. Download it again; in a Git clone, run `git lfs pull`."
    )

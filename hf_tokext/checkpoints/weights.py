"""A model's config and the headers of its weight files. No model code runs, and safetensors need no torch."""

import json
import math
import mmap
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import TokextError
from ..files.reading import MAX_FILE_BYTES, read_json
from .files import ADAPTER_FILE, INDEX, shard_names

SAFE, PICKLED = "model.safetensors", "pytorch_model.bin"
#: For each float type of safetensors: the numpy type that holds it, and its largest relative rounding error.
FLOATS = {
    "F64": ("<f8", 2.0**-24),
    "F32": ("<f4", 2.0**-24),
    "F16": ("<f2", 2.0**-11),
    "BF16": ("<u2", 2.0**-8),
}
#: The names that models give the matrix with an input row for each token.
EMBEDDING = re.compile(
    r"(.*\.)?(embed_tokens|word_embeddings?|wte|embed_in|tok(en)?_embeddings?|tokens_embed|embeddings?|shared"
    r"|embed|w)(\.base_layer)?\.weight|embeddings"
)
#: ChatGLM2 and later call the number of rows padded_vocab_size.
SIZE_KEYS = ("padded_vocab_size", "vocab_size")
#: Where a model of several parts keeps the config of its language model.
_TEXT_PARTS = ("text_config", "llm_config", "language_config", "thinker_config", "decoder")
_IN_LAYER = re.compile(r"(layers?|h|blocks?)\.\d+\.(?!.*(embed|head))")
_HASHED_WEIGHTS = 1024

Shapes = Mapping[str, tuple[int, ...]]


def sections(config: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yields a model's config and every config nested in it."""
    yield config
    for value in config.values():
        if isinstance(value, dict):
            yield from sections(value)


def text_section(config: Mapping[str, Any]) -> Any:
    parts = (config[key] for key in _TEXT_PARTS if isinstance(config.get(key), dict))
    return next(map(text_section, parts), config)


def declared_rows(config: Mapping[str, Any]) -> int | None:
    sizes = (section.get(key) for section in (text_section(config), config) for key in SIZE_KEYS)
    return next((size for size in sizes if isinstance(size, int)), None)


def embedding_name(shapes: Shapes, declared: int | None) -> str | None:
    """Names the input embedding: the candidate with the declared number of rows, or else with the most."""
    # On a tie the shortest name wins, since a longer one is a copy or belongs to a submodel.
    named = sorted((name for name in shapes if EMBEDDING.fullmatch(name) and len(shapes[name]) == 2), key=len)
    return max(named, key=lambda name: (shapes[name][0] == declared, shapes[name][0]), default=None)


def find_shards(folder: Path, shown: object) -> list[Path]:
    """Returns the files that transformers would load the weights from."""
    for name in (SAFE, PICKLED):
        if (folder / name).exists():
            return [folder / name]
        if read_json(folder / (name + INDEX)):
            names = shard_names(folder / (name + INDEX))
            if not names or any(Path(name).name != name for name in names):
                raise TokextError(
                    f"{shown}: {name}{INDEX} does not list files of its folder. Download it again."
                )
            return [folder / name for name in names]
    if (folder / ADAPTER_FILE).exists():
        raise TokextError(f"{shown}: a peft adapter. Pass its base model, or merge the two first.")
    raise TokextError(
        f"{shown}: holds no {SAFE} or {PICKLED}, whole or in shards. Pass a model, such as adapt writes."
    )


@dataclass(frozen=True)
class Weight:
    """One tensor of a weight file. `offset` is where its bytes begin, or None in a pickle."""

    path: Path
    offset: int | None
    name: str
    shape: tuple[int, ...]
    dtype: str

    def stored(self, *, sampled: bool = False) -> np.ndarray:
        """Maps the tensor into memory. `sampled` suits a caller that reads only scattered parts."""
        if self.offset is not None:
            return mapped(self.path, self.offset, self.shape, FLOATS[self.dtype][0], sampled=sampled)
        import torch

        tensor = unpickled(self.path)[self.name]
        return np.asarray(tensor.view(torch.uint16) if self.dtype == "BF16" else tensor)

    def floats(self, part: np.ndarray) -> np.ndarray:
        """Returns a part of `stored()` as float32."""
        if self.dtype == "BF16":
            return np.left_shift(part, 16, dtype=np.uint32, order="C").view(np.float32)
        return part.astype(np.float32, order="C")

    def digest(self, first_row: int = 0) -> str:
        """Hashes a sample of the values from `first_row` on, which is enough to detect any training."""
        values = self.stored(sampled=True)[first_row:].reshape(-1)
        # The sample is eight contiguous runs, because every separate position costs a disk page.
        starts = np.linspace(0, len(values), 8, endpoint=False).astype(int)
        sample = np.concatenate([values[start : start + _HASHED_WEIGHTS // 8] for start in starts])
        return sha256(self.floats(sample).tobytes()).hexdigest()


def read_weights(files: Iterable[Path]) -> dict[str, Weight]:
    weights: dict[str, Weight] = {}
    for file in files:
        with reading(file):
            weights |= {
                w.name: w for w in (_listed(file) if file.suffix == ".safetensors" else _pickled(file))
            }
    return weights


def _listed(path: Path) -> Iterator[Weight]:
    """Reads a safetensors header. The library gives no offsets, and needs torch for bfloat16."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(min(length, MAX_FILE_BYTES)))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = (8 + length + offset for offset in entry["data_offsets"])
        if end > path.stat().st_size:
            raise EOFError
        yield Weight(path, start, name, tuple(entry["shape"]), entry["dtype"])


def _pickled(path: Path) -> Iterator[Weight]:
    for name, tensor in unpickled(path).items():
        kind = str(tensor.dtype).removeprefix("torch.").replace("float", "f").upper()
        yield Weight(path, None, name, tuple(tensor.shape), kind)


def unpickled(file: Path) -> dict[str, Any]:
    import torch

    with reading(file):
        # Files from before torch 1.6 are no archives, and cannot be mapped.
        loaded = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        return {name: tensor.detach() for name, tensor in loaded.items()}


@contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise TokextError(f"{file}: this shard is missing. Download the model again.") from None
    except ImportError:
        raise TokextError(f"{file}: reading it needs torch. Run: pip install 'hf-tokext[torch]'") from None
    except TokextError:
        raise
    except Exception as error:  # a broken pickle can raise anything
        raise TokextError(
            f"{file}: not a whole file of plain tensors ({type(error).__name__}). "
            "Download it again; in a Git clone, run `git lfs pull`."
        ) from None


def mapped(path: Path, offset: int, shape: tuple[int, ...], dtype: str, *, sampled: bool) -> np.ndarray:
    """Memory-maps an array. Drop it soon: the pages that were read count as memory until then.

    `sampled` turns off the system's read-ahead, for a caller that reads only scattered rows.
    """
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if sampled and hasattr(mmap, "MADV_RANDOM"):
        data.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)


def layers_digest(weights: Mapping[str, Weight]) -> str:
    """Hashes the matrices inside the layers, without their names, which a re-save may change."""
    matrices = (
        w for w in weights.values() if len(w.shape) == 2 and w.dtype in FLOATS and _IN_LAYER.search(w.name)
    )
    return sha256("".join(sorted({weight.digest() for weight in matrices})).encode()).hexdigest()

"""The base model's GGUF file, as the source of everything that a new vocabulary leaves unchanged."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as TensorType

from ..checkpoints.model import Checkpoint
from ..checkpoints.weights import FLOATS, Weight, find_shards, read_weights
from ..errors import TokextError
from ..progress import Progress
from .gguf_file import Header, StoredTensor, Tensor, Value, read_header, size_in_bytes
from .quantisation import WRITABLE, agreeing_rows, dequantise, ordered_rows, quantise
from .same_model import KNOWN_ARCHITECTURES, counterparts, require_same_model
from .tokenizer_metadata import TOKENS, model_facts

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
        """Says whether the shared tokens have similar rows in both, as they do even after training."""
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
        """Returns the first `width` weights of these tokens, in the base file and in the folder."""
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


EMBEDDING, HEAD = "token_embd.weight", "output.weight"
_BY_TOKEN = re.compile(r"token_embd\.|embed_tokens\.|^output\.|head\.")
_SPARE = re.compile(r"\[PAD\d+\]")
# Metadata keys that are not copied, because they describe the old vocabulary or the old file as a whole.
_OUTDATED = re.compile(r"tokenizer\.(?!ggml\.token_type_count)|hf_tokext\.|split\.|general\.uuid")


def read_base(path: Path) -> Header:
    base = read_header(path)
    if "split.count" in base.metadata and base.metadata["split.count"].value > 1:
        raise TokextError(f"{path}: one part of a split model. Join the parts with llama-gguf-split --merge.")
    if EMBEDDING not in base.tensors or not base.get(TOKENS):
        raise TokextError(f"{path}: holds no language model with its vocabulary. Pass the model's own GGUF.")
    return base


def has_own_head(header: Header, model: Checkpoint) -> bool:
    """Says whether the head differs from the embedding. Raises if llama.cpp would not load one."""
    found = counterparts(header, _float_weights(model)) if header.architecture in KNOWN_ARCHITECTURES else {}
    head, embedding = (found.get(name, {}).get(None) for name in (HEAD, EMBEDDING))
    if head is None or embedding is None or head.shape != embedding.shape:
        return False
    ours, theirs = head.stored(), embedding.stored()
    if all(
        np.array_equal(ours[row : row + 4096], theirs[row : row + 4096]) for row in range(0, len(ours), 4096)
    ):
        return False
    if header.architecture in model_facts()["always_tied"]:
        raise TokextError(
            f"its head is not its embedding, but llama.cpp ties them in {header.architecture}. "
            "Adapt the model without untying them."
        )
    return True


def _float_weights(model: Checkpoint) -> dict[str, Weight]:
    return {name: weight for name, weight in model.weights.items() if weight.dtype in FLOATS and weight.shape}


class BaseModel:
    """Joins `base` with the token tables of `model`."""

    def __init__(self, base: Header, model: Checkpoint) -> None:
        self._base, self._model = base, model
        if not model.weights:
            # This names the file that is missing or damaged.
            read_weights(find_shards(model.folder, "it"))
        self._found = counterparts(base, _float_weights(model))
        embedding = self._weight(EMBEDDING)
        if embedding is None or embedding.shape[1:] != base.tensors[EMBEDDING].shape[1:]:
            raise TokextError(
                f"{base.path} is another model: the folder has no embedding of the same width. "
                "Pass the GGUF of the model that was adapted."
            )
        self._embedding = embedding
        self.rows = embedding.shape[0]
        self.notes: list[str] = []
        #: The names of the tensors that `tensors` took from the folder.
        self.replaced: list[str] = []

    def _weight(self, name: str) -> Weight | None:
        return self._found.get(name, {}).get(None)

    def metadata(self) -> dict[str, Value]:
        kept = {key: entry for key, entry in self._base.metadata.items() if not _OUTDATED.match(key)}
        if (size := f"{self._base.architecture}.vocab_size") in kept:
            kept[size] = kept[size]._replace(value=self.rows)
        return kept

    def tensors(self, tokens: list[str], progress: Progress) -> list[Tensor]:
        """Returns the new file's tensors. Raises if the base's layers are not the folder's."""
        base, old_tokens = self._base, self._base.get(TOKENS)
        stored = base.tensors.values()
        by_token = [t.name for t in stored if t.shape[0] == len(old_tokens) and _BY_TOKEN.search(t.name)]
        others = [tensor for tensor in stored if tensor.name not in by_token]
        if unknown := require_same_model(base, others, self._found, self._model, progress):
            self.notes.append(
                f"{len(unknown):,} of the base's tensors, such as {unknown[0]}, are stored in a form that "
                "could not be compared with the folder's."
            )

        known = {text: index for index, text in enumerate(old_tokens)}
        # A spare row's placeholder is named after its place, and says nothing about its values.
        old_ids = np.array([-1 if _SPARE.fullmatch(text) else known.get(text, -1) for text in tokens])
        tables = {name: self._table(name, old_ids) for name in by_token}
        if HEAD not in base.tensors and (head := self._weight(HEAD)) and has_own_head(base, self._model):
            tables[HEAD] = TokenTable(HEAD, head, base.tensors[EMBEDDING], np.full(self.rows, -1))
        self.replaced = list(tables)
        self.notes += [
            f"{name} is in {table.type.name}, since new rows cannot be written in {table.base.type.name}."
            for name, table in tables.items()
            if table.type != table.base.type
        ]
        tensors = {tensor.name: tensor.copy() for tensor in stored}
        return list((tensors | {name: table.tensor() for name, table in tables.items()}).values())

    def _table(self, name: str, old_ids: np.ndarray) -> TokenTable:
        stored = self._base.tensors[name]
        # Some files repeat a tied embedding as their head.
        weight = self._weight(name) or (self._embedding if name == HEAD else None)
        if weight is None or weight.shape != (self.rows, *stored.shape[1:]):
            raise TokextError(
                f"{name} of {self._base.path} has a row for each token, and the folder has no such tensor. "
                "Pass --llama-cpp instead."
            )
        table = TokenTable(name, weight, stored, old_ids)
        if not table.is_related():
            raise TokextError(
                f"the old tokens have other rows in {weight.name} than in {name} of {self._base.path}. "
                "Pass the GGUF of the model that was adapted, or --llama-cpp instead."
            )
        return table

"""Writes a model's GGUF file by copying its base's, with a new vocabulary, embedding and output head."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as TensorType

from ..checkpoints.model import Checkpoint
from ..checkpoints.weights import Weight, find_shards, read_weights
from ..errors import TokextError
from ..progress import Progress
from ..vocabulary import Vocabulary
from .gguf_file import Header, StoredTensor, Tensor, read_header, size_in_bytes, unknown_to_gguf, write_gguf
from .quantisation import WRITABLE, dequantise, quantise, rounded_rows
from .same_model import KNOWN_ARCHITECTURES, counterparts, require_same_model, wrong_base
from .tokenizer_metadata import TOKENS, TokenizerMetadata, WrittenGguf, model_facts

#: Only the start of each row is compared with the base: about this many weights over all rows.
_COMPARED_WEIGHTS = 1 << 23
_WEIGHTS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class TokenTable:
    """A tensor with a row for each token, whose values come from the folder's `weight`.

    A row is copied from the base GGUF file if it is a quantised form of the folder's row. That is many times
    faster than quantising again, and keeps any gain from the base's importance matrix.
    """

    weight: Weight
    base: StoredTensor
    #: For each new id, the same token's row in `base`, or -1.
    old_ids: np.ndarray

    @property
    def type(self) -> TensorType:
        return self.base.type if self.base.type in WRITABLE else TensorType.Q8_0

    def is_related(self) -> bool:
        """Says whether shared tokens have similar rows in the base GGUF file and in the folder."""
        shared = np.flatnonzero(self.old_ids >= 0)
        if not len(shared):
            return True
        stored, exact = self._both(shared[:: len(shared) // 256 + 1], self._width)
        excess = np.linalg.norm(stored - exact, axis=1) - 0.6 * np.linalg.norm(exact, axis=1)
        # The median ignores the few rows that adapt's training may have moved a long way.
        return bool(np.median(excess) <= 0)

    @property
    def _width(self) -> int:
        return math.prod(self.weight.shape[1:])

    def _exact(self, ids: np.ndarray, width: int) -> np.ndarray:
        return self.weight.floats(self.weight.stored().reshape(-1, self._width)[ids, :width])

    def _both(self, ids: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the first `width` weights of these tokens, in the base file and in the folder."""
        old = self.base.rows(self.base.shape[0])[self.old_ids[ids], : size_in_bytes([width], self.base.type)]
        return dequantise(old, self.base.type), self._exact(ids, width)

    def parts(self) -> Iterator[np.ndarray]:
        count, block = len(self.old_ids), max(GGML_QUANT_SIZES[self.type][0], 32)
        compared = min(max(_COMPARED_WEIGHTS // count // block, 1) * block, self._width)
        step = max(_WEIGHTS_AT_ONCE // self._width, 1)
        for start in range(0, count, step):
            ids = np.arange(start, min(start + step, count))
            kept = (self.old_ids[ids] >= 0) & (self.type == self.base.type)
            if kept.any():
                stored, exact = self._both(ids[kept], compared)
                kept[kept] = rounded_rows(stored, self.type, exact, self.weight.dtype, ordered=32)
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
    if base.architecture not in KNOWN_ARCHITECTURES:
        raise unknown_to_gguf(path, f"the architecture {base.architecture!r}")
    return base


def has_own_head(header: Header, model: Checkpoint) -> bool:
    """Says whether the output head differs from the embedding. Raises if llama.cpp would ignore that head."""
    found = counterparts(header, model) if header.architecture in KNOWN_ARCHITECTURES else {}
    head, embedding = (found.get(name, {}).get(None) for name in (HEAD, EMBEDDING))
    if head is None or embedding is None or head.shape != embedding.shape:
        return False
    ours, theirs = head.stored(), embedding.stored()
    chunks = (slice(row, row + 4096) for row in range(0, len(ours), 4096))
    if all(np.array_equal(ours[chunk], theirs[chunk]) for chunk in chunks):
        return False
    if header.architecture in model_facts()["always_tied"]:
        raise TokextError(
            f"its head is not its embedding, but llama.cpp ties them in {header.architecture}. "
            "Adapt the model without untying them."
        )
    return True


def write_from_base(
    target: Path, model: Checkpoint, vocabulary: Vocabulary, base: Header, progress: Progress
) -> WrittenGguf:
    """Copies the base file with new token tables. Raises if its other tensors are not the model's."""
    if not model.weights:
        # Read the weights again to raise the error that names the bad file, which Checkpoint suppressed.
        read_weights(find_shards(model.folder, "it"))
    found = counterparts(base, model)
    weights = {name: parts[None] for name, parts in found.items() if None in parts}
    if EMBEDDING not in weights or weights[EMBEDDING].shape[1:] != base.tensors[EMBEDDING].shape[1:]:
        raise wrong_base(f"{base.path} is another model: the folder has no embedding of the same width")
    # Some files repeat a tied embedding as their head.
    weights.setdefault(HEAD, weights[EMBEDDING])
    rows = weights[EMBEDDING].shape[0]
    tokenizer = TokenizerMetadata(vocabulary, model.folder, rows, base)

    stored, old_tokens = base.tensors.values(), base.get(TOKENS)
    by_token = [t for t in stored if t.shape[0] == len(old_tokens) and _BY_TOKEN.search(t.name)]
    notes = []
    if skipped := require_same_model(base, [t for t in stored if t not in by_token], found, model, progress):
        notes.append(
            f"{len(skipped):,} of the base's tensors, such as {skipped[0]}, are stored in a form that could "
            "not be compared with the folder's."
        )
    # Placeholders such as [PAD7] only pad the embedding, so equal names do not imply equal rows.
    known = {text: index for index, text in enumerate(old_tokens) if not _SPARE.fullmatch(text)}
    old_ids = np.array([known.get(text, -1) for text in tokenizer.get("tokens")])
    tables = {tensor.name: _token_table(tensor, weights.get(tensor.name), old_ids) for tensor in by_token}
    if HEAD not in base.tensors and has_own_head(base, model):
        tables[HEAD] = TokenTable(weights[HEAD], base.tensors[EMBEDDING], np.full(rows, -1))
    tensors = {tensor.name: tensor.copy() for tensor in stored}
    for name, table in tables.items():
        tensors[name] = Tensor(name, table.weight.shape, table.type, table.parts)
        if table.type != (old := table.base.type):
            notes.append(f"{name} is in {table.type.name}, since new rows cannot be written in {old.name}.")

    metadata = {key: entry for key, entry in base.metadata.items() if not _OUTDATED.match(key)}
    if (size := f"{base.architecture}.vocab_size") in metadata:
        metadata[size] = metadata[size]._replace(value=rows)
    write_gguf(target, tokenizer.with_model(metadata), list(tensors.values()), progress)
    return WrittenGguf(tokenizer, len(tensors), tuple(tables), notes)


def _token_table(stored: StoredTensor, weight: Weight | None, old_ids: np.ndarray) -> TokenTable:
    place = f"{stored.name} of {stored.path}"
    if weight is None or weight.shape != (len(old_ids), *stored.shape[1:]):
        raise wrong_base(f"{place} has a row for each token, and the folder has no such tensor")
    table = TokenTable(weight, stored, old_ids)
    if not table.is_related():
        raise wrong_base(f"the old tokens have other rows in {weight.name} than in {place}")
    return table

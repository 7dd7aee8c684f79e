"""The base model's GGUF file, as the source of everything that a new vocabulary leaves unchanged."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import TokextError
from ..progress import Progress
from .gguf_file import Header, Tensor, Value, read_header
from .same_model import counterparts, require_same_weights
from .token_tables import TokenTable
from .tokenizer_metadata import TOKENS, model_facts
from .weights import Weight, read_weights

EMBEDDING, _HEAD = "token_embd.weight", "output.weight"
_BY_TOKEN = re.compile(r"token_embd\.|embed_tokens\.|^output\.|head\.")
# Metadata keys that are not copied, because they describe the old vocabulary or the old file as a whole.
_OUTDATED = re.compile(r"tokenizer\.|hf_tokext\.|split\.|general\.uuid")


def read_base(path: Path) -> Header:
    base = read_header(path)
    if "split.count" in base.metadata and base.metadata["split.count"].value > 1:
        raise TokextError(f"{path}: one part of a split model. Join the parts with llama-gguf-split --merge.")
    if EMBEDDING not in base.tensors or not base.get(TOKENS):
        raise TokextError(f"{path}: holds no language model with its vocabulary. Pass the model's own GGUF.")
    return base


class BaseModel:
    """Joins `base` with the token tables of `folder`, whose config.json is `config`."""

    def __init__(self, base: Header, folder: Path, config: Mapping[str, Any]) -> None:
        self._base, self._config = base, config
        weights = read_weights(folder)
        if not weights:
            raise TokextError(
                "holds no model.safetensors, whole or in shards. Pass the folder that adapt wrote."
            )
        self._found = counterparts(base, weights)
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
        """The new file's tensors. Raises if the base's, apart from token tables, are not the folder's."""
        base, old_tokens = self._base, self._base.get(TOKENS)
        stored = base.tensors.values()
        by_token = [t.name for t in stored if t.shape[0] == len(old_tokens) and _BY_TOKEN.search(t.name)]
        others = [tensor for tensor in stored if tensor.name not in by_token]
        layers = self._config.get("num_hidden_layers")
        if unknown := require_same_weights(base, others, self._found, layers, progress):
            self.notes.append(
                f"{len(unknown):,} of the base's tensors, such as {unknown[0]}, are stored in a form that "
                "could not be compared with the folder's."
            )

        known = {text: index for index, text in enumerate(old_tokens)}
        old_ids = np.array([known.get(text, -1) for text in tokens])
        tables = {name: self._table(name, old_ids) for name in by_token}
        if _HEAD not in base.tensors and (head := self._own_head()):
            tables[_HEAD] = TokenTable(_HEAD, head, base.tensors[EMBEDDING], np.full(self.rows, -1))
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
        weight = self._weight(name) or (self._embedding if name == _HEAD else None)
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

    def _own_head(self) -> Weight | None:
        """The folder's head, unless it is the embedding."""
        head = self._weight(_HEAD)
        if head is None or head.shape != self._embedding.shape:
            return None
        parts = (slice(start, start + 4096) for start in range(0, self.rows, 4096))
        if all(np.array_equal(head.stored()[part], self._embedding.stored()[part]) for part in parts):
            return None
        if self._base.architecture in model_facts()["always_tied"]:
            raise TokextError(
                f"its head is not its embedding, but llama.cpp ties them in {self._base.architecture}. "
                "Adapt the model without untying them."
            )
        return head

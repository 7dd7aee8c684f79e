"""The base model's GGUF file, as the source of everything that a new vocabulary leaves unchanged."""

import re
from pathlib import Path

import numpy as np

from ..checkpoints.model import Model
from ..checkpoints.weights import FLOATS, Weight, find_shards, read_weights
from ..errors import TokextError
from ..progress import Progress
from .gguf_file import Header, Tensor, Value, read_header
from .same_model import KNOWN_ARCHITECTURES, counterparts, require_same_model
from .token_tables import TokenTable
from .tokenizer_metadata import TOKENS, model_facts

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


def has_own_head(header: Header, model: Model) -> bool:
    """Whether the folder has a head that is not its embedding. Raises if llama.cpp would not load one."""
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


def _float_weights(model: Model) -> dict[str, Weight]:
    return {name: weight for name, weight in model.weights.items() if weight.dtype in FLOATS and weight.shape}


class BaseModel:
    """Joins `base` with the token tables of `model`."""

    def __init__(self, base: Header, model: Model) -> None:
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
        """The new file's tensors. Raises if the base's, apart from token tables, are not the folder's."""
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

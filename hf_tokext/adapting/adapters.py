"""Carries a peft adapter over to a base with another vocabulary.

Old tokens keep what the adapter taught them, and new ones get exactly the new base's rows.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..checkpoints.files import ADAPTER_FILE, MODEL_CONFIG_FILE, PROVENANCE_FILE, weight_files
from ..checkpoints.model import Checkpoint
from ..downloads import commit_of, fetch
from ..errors import TokextError
from ..files.reading import read_json
from ..reading.locate import Source, locate, source_name
from ..reading.provenance import provenance_bytes, read_provenance
from ..reading.read import read_vocabulary
from ..resizing.layout import Layout, find_layout, table_role
from ..resizing.matching import Matching, match
from ..resizing.weight_files import WeightFiles, load_tensors, save_tensors
from ..runtime.tokenizer.saving import config_bytes
from ..runtime.tokenizer.settings import CONFIG_FILE
from ..vocabulary import Vocabulary
from ..writing.staging import stage_tokenizer
from ..writing.weights import model_fault
from .companions import ModelFolder, ModelOutput, file_bytes, has_tokenizer, own_class, own_vocabulary
from .result import Adaptation

ADAPTER_WEIGHTS = "adapter_model.safetensors"
_PREFIX = "base_model.model."
#: The axis along which each tensor of a LoRA on a table has an entry for each token, if it has one.
_LORA_AXES = {
    "lora_embedding_A": 1,
    "lora_embedding_B": None,
    "lora_A.weight": None,
    "lora_B.weight": 0,
    "lora_B.bias": 0,
}
_SAVED = re.compile(r"(token_adapter\.|base_layer\.|original_module\.|modules_to_save\.)*(weight|bias)")
_TOKEN_ROWS, _MAGNITUDE = "trainable_tokens_delta", "lora_magnitude_vector"
_PARTS = [_SAVED.pattern, *_LORA_AXES, rf"(token_adapter\.)?{_TOKEN_ROWS}", _MAGNITUDE]
_TABLE_PART = re.compile(rf"(.+?)\.({'|'.join(_PARTS)})")
_TOKEN_LISTS = ("trainable_token_indices", "token_indices")


class Adapter:
    """The peft adapter in `folder`, which messages call `shown`."""

    def __init__(self, folder: Path, shown: str) -> None:
        self.folder, self.shown, self.config = folder, shown, read_json(folder / ADAPTER_FILE)
        self.files = weight_files(folder)[-1:]
        if not self.files:
            raise TokextError(f"{shown}: holds no {ADAPTER_WEIGHTS}. Save the adapter again.")
        self.tensors = load_tensors(self.files[0])

    @cached_property
    def base(self) -> Path | None:
        """The folder of the adapter's base. For a Hub id, it has weights only if they are in the cache."""
        if known := Checkpoint(self.folder).base():
            return known.folder
        with suppress(TokextError):
            return locate(self.config.get("base_model_name_or_path"))
        return None

    @cached_property
    def base_ids(self) -> Mapping[str, int]:
        """The id of each token of the adapter's base. It is empty if that tokenizer cannot be read."""
        with suppress(TokextError):
            return read_vocabulary(self.base).ids if self.base else {}
        return {}

    def base_weights(self) -> tuple[WeightFiles, Layout] | None:
        if self.base is None or not weight_files(self.base):
            return None
        weights = WeightFiles(self.base, str(self.base))
        config = read_json(self.base / MODEL_CONFIG_FILE)
        return weights, find_layout(weights, config, Checkpoint(self.base).rows or 0)

    def refuse_lost_tokens(self, old: Vocabulary, matching: Matching, new_base: str) -> None:
        """Refuses if the new base lacks a token that the adapter added to its own base's vocabulary."""
        known = self.base_ids
        lost = [each.text for each in old.added if each.id not in matching.new_ids and each.text not in known]
        if lost:
            raise TokextError(
                f"{self.shown}: was trained with {len(lost):,} tokens of its own, such as {lost[0]!r}, which "
                f"{new_base} lacks. Add them to its tokenizer with `hf-tokext edit` or `hf-tokext merge`, "
                "give it their rows with `hf-tokext adapt`, and pass that model."
            )


def find_adapter(source: Source) -> Adapter | None:
    """Returns the adapter that a folder or a Hub id holds, or None if it holds something else."""
    if not isinstance(source, str | os.PathLike):
        return None
    shown = os.fspath(source)
    folder = locate(source)
    if not os.path.exists(os.path.expanduser(shown)) and not (folder / MODEL_CONFIG_FILE).exists():
        folder = fetch(shown, ["adapter_*"], "*/*", [[ADAPTER_FILE]], commit_of(folder))
    return Adapter(folder, shown) if Checkpoint(folder).is_adapter else None


def adapt_adapter(adapter: Adapter, new_base: Source, target: ModelOutput, family: str | None) -> Adaptation:
    """Writes `adapter` for `new_base`, with that model's tokenizer."""
    if not Checkpoint(locate(new_base)).config:
        raise TokextError(
            f"{source_name(new_base)}: a tokenizer, and an adapter needs the model that it will run on. "
            "Adapt its base to this tokenizer first, and pass that model."
        )
    source = ModelFolder(new_base)
    checkpoint, new = WeightFiles(source.path, source.shown), read_vocabulary(source.path)
    if fault := model_fault(Checkpoint(source.path), new, source.shown):
        raise TokextError(f"{source.shown}: {fault}")
    layout = find_layout(checkpoint, read_json(source.path / MODEL_CONFIG_FILE), len(new))
    if adapter.base and not has_tokenizer(adapter.folder):
        old = own_vocabulary(adapter.base, str(adapter.base), family)
    else:
        old = own_vocabulary(adapter.folder, adapter.shown, family)
    edited = (read_provenance(source.path) or {}).get("settings", {}).get("tokenizer") or {}
    matching = match(old, new, edited.get("settings", {}).get("renamed", {}))
    adapter.refuse_lost_tokens(old, matching, source.shown)
    carried = Carrier(adapter, matching, checkpoint, layout)
    # peft must find the base from any working directory.
    path = os.path.expanduser(source.shown)
    name = os.path.abspath(path) if os.path.exists(path) else source.shown
    config = carried.config | {"base_model_name_or_path": name, "revision": None}
    files = {ADAPTER_FILE: config_bytes(config), PROVENANCE_FILE: provenance_bytes("adapt", old, {}, None)}
    target.check([ADAPTER_WEIGHTS])
    folder = stage_tokenizer(target, new, own_class(source.path), files)
    with target.staging({}) as stage:
        save_tensors(carried.tensors, stage / ADAPTER_WEIGHTS)
        size = file_bytes([stage / ADAPTER_WEIGHTS])
    target.publish(CONFIG_FILE)
    before, after = (sum(map(Tensor.numel, each.values())) for each in (adapter.tensors, carried.tensors))
    old_rows = Checkpoint(adapter.folder).rows or (adapter.base and Checkpoint(adapter.base).rows) or len(old)
    return Adaptation(
        folder,
        *matching.counts,
        old_rows=old_rows,
        rows=layout.rows,
        tied=layout.tied,
        fit=None,
        notes=(),
        old_parameters=before,
        parameters=after,
        old_bytes=file_bytes(adapter.files),
        bytes=size,
        causal=layout.causal,
        controls=0,
        is_adapter=True,
    )


class Carrier:
    """Rewrites an adapter's tensors and config for the new base, whose weights are `checkpoint`."""

    def __init__(self, adapter: Adapter, matching: Matching, checkpoint: WeightFiles, layout: Layout) -> None:
        self._adapter, self._matching, self._new = adapter, matching, (checkpoint, layout)
        self._old = adapter.base_weights()
        self.config: dict[str, Any] = dict(adapter.config)
        self.tensors: dict[str, Tensor] = {}
        tables = self._tables()
        self._untie(tables)
        for module, parts in tables.items():
            self.tensors |= {
                f"{module}.{part}": each.contiguous() for part, each in self._carried(module, parts)
            }
        for key in _TOKEN_LISTS:
            if ids := self.config.get(key):
                self.config[key] = self._moved(ids)
        if self.config.get("token_indices") is None and adapter.config.get("token_indices"):
            raise self._refusal("it trains only tokens that the new base lacks", "There is nothing to carry")

    def _refusal(self, cause: str, cure: str = "Merge it into its base, and adapt that model") -> TokextError:
        return TokextError(f"{self._adapter.shown}: {cause}. {cure}.")

    def _tables(self) -> dict[str, dict[str, Tensor]]:
        """Groups the tensors of each embedding and head by module. All others are copied unchanged."""
        widths = {n for shape in self._new[0].shapes.values() for n in shape} - {self._new[1].rows}
        # A model may lack rows for its last few tokens.
        fewest = 0.9 * self._matching.old_size
        by_token = [
            name
            for name, tensor in self._adapter.tensors.items()
            if name.endswith(_TOKEN_ROWS) or any(n >= fewest and n not in widths for n in tensor.shape)
        ]
        tables: dict[str, dict[str, Tensor]] = {}
        for name in by_token:
            found = _TABLE_PART.fullmatch(name)
            if not (found and table_role(f"{found[1]}.weight")):
                raise self._refusal(f"{name} has an entry for each token, and adapt does not know its kind")
            tables[found[1]] = {}
        for name, tensor in self._adapter.tensors.items():
            if (found := _TABLE_PART.fullmatch(name)) and found[1] in tables:
                tables[found[1]][found[2]] = tensor
            else:
                self._require_fitting(name, tensor)
                self.tensors[name] = tensor
        return tables

    def _require_fitting(self, name: str, tensor: Tensor) -> None:
        shape = self._new[0].shapes.get(name.removeprefix(_PREFIX).replace(".lora_A.", "."))
        if ".lora_A." in name and shape and tensor.shape[1] not in shape:
            cause = f"{name} does not fit the new base, whose matrix has the shape {list(shape)}"
            raise self._refusal(cause, "Pass a model that was adapted from the adapter's own base")

    def _untie(self, tables: dict[str, dict[str, Tensor]]) -> None:
        """If the old base was tied and the new one is not, copies the embedding's changes to the head."""
        config, head = self.config, self._new[1].output
        was_tied = self._old[1].tied if self._old else None
        if was_tied is None and self._adapter.base:
            was_tied = read_json(self._adapter.base / MODEL_CONFIG_FILE).get("tie_word_embeddings")
        embedding = next((each for each in tables if table_role(f"{each}.weight") == "input"), None)
        if not head or not embedding or was_tied is False:
            return
        head, parts = head.removesuffix(".weight"), tables[embedding]
        rows = {part: tensor for part, tensor in parts.items() if part.endswith(_TOKEN_ROWS)}
        if not (rows or config.get("ensure_weight_tying")):
            return
        if was_tied is None:
            cause = "its base was not found, so nothing tells whether its rows are the head's too"
            raise self._refusal(cause, f"Mend base_model_name_or_path in its {ADAPTER_FILE}")
        if "lora_embedding_A" in parts or config.get("token_indices"):
            raise self._refusal("it changes the tied embedding and head as one, and the new base is not tied")
        if rows:
            ids = self._token_ids(embedding)
            config["trainable_token_indices"] = {embedding.removeprefix(_PREFIX): ids, head: ids}
            tables[_PREFIX + head] = tables.get(_PREFIX + head, {}) | {k: v.clone() for k, v in rows.items()}
        else:
            config["modules_to_save"] = [*config["modules_to_save"], head]
        config["ensure_weight_tying"] = False

    def _token_ids(self, module: str) -> list[int]:
        ids = next(filter(None, (self.config.get(key) for key in _TOKEN_LISTS)))
        return (
            ids
            if isinstance(ids, list)
            else next(v for k, v in ids.items() if f".{module}".endswith(f".{k}"))
        )

    def _moved(self, ids: Any) -> Any:
        if isinstance(ids, dict):
            return {name: moved for name, each in ids.items() if (moved := self._moved(each))} or None
        return [self._matching.new_ids[index] for index in ids if index in self._matching.new_ids] or None

    def _carried(self, module: str, parts: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        is_head, carried = table_role(f"{module}.weight") == "head", {}
        for part, tensor in parts.items():
            if found := _SAVED.fullmatch(part):
                taught = self._taught(tensor, is_head, found[2])
                carried[part] = self._spread(taught, _table(*self._new, is_head, found[2]))
            elif (axis := _LORA_AXES.get(part)) is not None:
                rows = tensor.movedim(axis, 0)
                zeros = rows.new_zeros(self._new[1].rows, *rows.shape[1:])
                carried[part] = self._spread(rows, zeros).movedim(0, axis)
            elif part.endswith(_TOKEN_ROWS):
                ids = self._token_ids(module)
                kept = [at for at, index in enumerate(ids) if index in self._matching.new_ids]
                carried |= (
                    {part: self._taught(tensor[kept], is_head, ids=[ids[at] for at in kept])} if kept else {}
                )
            elif part == _MAGNITUDE and is_head:
                # DoRA scales each row of a head to its magnitude.
                carried[part] = self._spread(tensor, _table(*self._new, is_head).float().norm(dim=1))
            else:
                carried[part] = tensor
        if _MAGNITUDE in parts and not is_head:
            self._rescale_embedding(module, parts, carried)
        yield from carried.items()

    def _spread(self, old: Tensor, fresh: Tensor) -> Tensor:
        """Returns a copy of the new table `fresh`, in which each kept token has its row from `old`."""
        sources = enumerate(self._matching.sources[: len(fresh)])
        pairs = [(new, index) for new, index in sources if index is not None and index < len(old)]
        fresh = fresh.to(old.dtype, copy=True)
        for block in torch.tensor(pairs).split(4096):
            fresh[block[:, 0]] = old[block[:, 1]]
        return fresh

    def _taught(
        self, rows: Tensor, is_head: bool, kind: str = "weight", ids: list[int] | None = None
    ) -> Tensor:
        """Adds the change between the old and new base to the adapter's `rows`, for `ids` or all ids."""
        if self._old is None:
            return rows
        before, after = (_table(*each, is_head, kind) for each in (self._old, self._new))
        moved, rows = self._matching.new_ids, rows.clone()
        places = [
            (at, i, moved[i]) for at, i in enumerate(range(len(rows)) if ids is None else ids) if i in moved
        ]
        # A token that the adapter added had no row in its base, or only a spare one.
        known = min(len(before), len(self._adapter.base_ids))
        places = [each for each in places if each[1] < known and each[2] < len(after)]
        for block in torch.tensor(places, dtype=torch.long).view(-1, 3).split(4096):
            at, old, new = block.T
            rows[at] += (after[new].float() - before[old].float()).to(rows.dtype)
        return rows

    def _rescale_embedding(self, module: str, parts: dict[str, Tensor], carried: dict[str, Tensor]) -> None:
        """DoRA scales each column of an embedding by its length over all tokens, which has changed."""
        saved, config = "base_layer.weight", self.config
        if saved not in parts and self._old is None:
            cause = "its DoRA on the embedding depends on its base's weights, which were not found"
            raise self._refusal(
                cause, f"Download them, or mend base_model_name_or_path in its {ADAPTER_FILE}"
            )
        patterns = config.get("alpha_pattern") or {}
        alpha = next(
            (v for k, v in patterns.items() if re.fullmatch(rf"(.*\.)?({k})", module)), config["lora_alpha"]
        )
        rank = len(parts["lora_embedding_A"])
        scaling = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)

        def lengths(table: Tensor, each: dict[str, Tensor]) -> Tensor:
            change = each["lora_embedding_A"].float().T @ each["lora_embedding_B"].float().T
            return (table.float() + scaling * change).norm(dim=0)

        scale = parts[_MAGNITUDE] / lengths(
            _table(*self._old, False) if self._old and saved not in parts else parts[saved], parts
        )
        table = carried.get(saved, _table(*self._new, False))
        # The scale applies to new rows too. It can be undone only in a table that is not the head as well.
        if saved in carried and not self._new[1].tied:
            new = list(self._matching.spellings)
            table[new] = (table[new] / scale).to(table.dtype)
        carried[_MAGNITUDE] = (scale * lengths(table, carried)).to(parts[_MAGNITUDE].dtype)


def _table(checkpoint: WeightFiles, layout: Layout, is_head: bool, kind: str = "weight") -> Tensor:
    name = layout.bias if kind == "bias" else (is_head and layout.output) or layout.inputs[0]
    if name is None:
        raise TokextError(
            f"{checkpoint.shown}: its head has no bias, and the adapter's has. Pass its own base."
        )
    return checkpoint.tensor(name)

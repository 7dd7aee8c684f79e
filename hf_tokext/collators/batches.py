"""Labelled rows as the tensors that each kind of model takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..chats.labels import Row, has_2d_positions
from ..chats.offsets import IGNORED
from ..errors import TokextError
from ..runtime.tokenizer.model_inputs import context_length, forbidden_mask, pad_columns, positions_2d

MIN_LENGTH = 8


class Batcher:
    def __init__(self, tokenizer: Any, max_length: int | None, multiple: int | None) -> None:
        if max_length is not None and max_length < MIN_LENGTH:
            raise TokextError(f"max_length is {max_length}. Pass {MIN_LENGTH} or more.")
        if multiple is not None and multiple < 1:
            raise TokextError(f"pad_to_multiple_of is {multiple}. Pass 1 or more.")
        self.max_length: int = max_length or int(tokenizer.model_max_length)
        self._multiple = multiple or 1
        self.two_dimensional = has_2d_positions(tokenizer)
        self._positioned = "position_ids" in tokenizer.model_input_names
        # Given no positions, a model counts from the first column, so its padding must come last.
        self._side = tokenizer.padding_side if self._positioned else "right"
        self._pad = next((i for i in (tokenizer.pad_token_id, tokenizer.eos_token_id) if i is not None), 0)
        if self.two_dimensional:
            self._sop, *self._masks = tokenizer.convert_tokens_to_ids(["<sop>", "[MASK]", "[gMASK]"])

    def __call__(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        columns: dict[str, Any] = {"input_ids": [row.ids for row in rows]}
        if self.two_dimensional:
            columns["attention_mask"] = [
                forbidden_mask(len(row.ids), context_length(row.ids, self._sop)) for row in rows
            ]
            columns["position_ids"] = [
                positions_2d(row.ids, self._sop, self._masks) if row.positions is None else row.positions
                for row in rows
            ]
        else:
            columns["attention_mask"] = [[1] * len(row.ids) for row in rows]
            if self._positioned:
                columns["position_ids"] = [list(range(len(row.ids))) for row in rows]
        width = max(len(row.ids) for row in rows)
        width += -width % self._multiple
        pad_columns(columns, width, self._side, self._pad)
        # Padding is masked by position, never by id, since the pad token is often also the eos token.
        labels = {"input_ids": [row.labels for row in rows]}
        pad_columns(labels, width, self._side, IGNORED)
        columns["labels"] = labels["input_ids"]
        return {name: torch.from_numpy(np.array(column)) for name, column in columns.items()}


def unknown_columns(example: Any, wanted: str) -> TokextError:
    found = ", ".join(map(str, example)) if hasattr(example, "keys") else type(example).__name__
    return TokextError(
        f"a row has {found or 'no columns'}, and needs {wanted}. "
        "Rename its columns; under Trainer, pass remove_unused_columns=False."
    )

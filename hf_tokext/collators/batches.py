"""Pads labelled rows into the batch of tensors that the model takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..chats.labels import Row, has_2d_positions
from ..chats.offsets import IGNORED
from ..errors import TokextError
from ..runtime.tokenizer.model_inputs import TOKENS_2D, masks_and_positions, pad_columns, padded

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
        self._ids_2d = tokenizer.convert_tokens_to_ids(TOKENS_2D) if self.two_dimensional else None
        self._names = {"attention_mask", *tokenizer.model_input_names}
        # Without position ids, a model counts positions from the first column, so padding must come last.
        self._side = tokenizer.padding_side if "position_ids" in self._names else "right"
        self._pad = next((i for i in (tokenizer.pad_token_id, tokenizer.eos_token_id) if i is not None), 0)

    def __call__(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        ids = [row.ids for row in rows]
        columns = {"input_ids": ids, **masks_and_positions(ids, self._names, self._ids_2d)}
        if self.two_dimensional and rows[0].positions is not None:
            columns["position_ids"] = [row.positions for row in rows]
        width = max(map(len, ids))
        width += -width % self._multiple
        pad_columns(columns, width, self._side, self._pad)
        # Padding is masked by position, never by id, since the pad token is often also the eos token.
        columns["labels"] = [padded(row.labels, width, self._side, IGNORED) for row in rows]
        return {name: torch.from_numpy(np.array(column)) for name, column in columns.items()}


def unknown_columns(example: Any, wanted: str) -> TokextError:
    found = ", ".join(map(str, example)) if hasattr(example, "keys") else type(example).__name__
    return TokextError(
        f"a row has {found or 'no columns'}, and needs {wanted}. "
        "Rename its columns; under Trainer, pass remove_unused_columns=False."
    )

"""What a model takes beside the ids: masks, positions and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

# The mask grows with the square of the length: this is 256 MB a row, and eight times ChatGLM-6B's context.
MAX_MASK_LENGTH = 16_384


def untensored(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def context_length(ids: list[int], sop: int) -> int:
    return ids.index(sop) if sop in ids else len(ids)


def positions_2d(ids: list[int], sop: int, masks: Sequence[int]) -> np.ndarray:
    """Returns positions as [2, length]. Generated tokens take that of the first of `masks` in the ids."""
    context = context_length(ids, sop)
    positions = np.zeros((2, len(ids)), dtype=np.int64)
    positions[0] = np.arange(len(ids))
    mask = next((mask for mask in masks if mask in ids), None)
    if mask is not None:
        positions[0, context:] = ids.index(mask)
    positions[1, context:] = np.arange(1, len(ids) - context + 1)
    return positions


def forbidden_mask(length: int, context: int) -> np.ndarray:
    """Returns [1, length, length], True where attention is barred. Only the context is bidirectional."""
    _refuse_huge_mask(length)
    places = np.arange(length)
    return (places > np.maximum(places, context - 1)[:, None])[None]


def _refuse_huge_mask(length: int) -> None:
    if length > MAX_MASK_LENGTH:
        raise ValueError(
            f"A row of {length:,} tokens is over the limit of {MAX_MASK_LENGTH:,} for a square mask. "
            "Pass truncation=True with max_length, or return_attention_mask=False."
        )


def pad_columns(columns: dict[str, Any], width: int, side: str, pad_id: int, pad_type_id: int = 0) -> None:
    """Pads the rows of the columns that run along the tokens, in place. Longer rows stay as they are."""
    if side not in ("left", "right"):
        raise ValueError(f"padding_side is {side!r}. Use 'left' or 'right'.")
    fillers = {
        "input_ids": pad_id,
        "token_type_ids": pad_type_id,
        "attention_mask": 0,
        "position_ids": 0,
        "special_tokens_mask": 1,
        "assistant_masks": 0,
        "offset_mapping": (0, 0),
    }
    gaps = [max(width - len(ids), 0) for ids in columns["input_ids"]]
    for name in fillers.keys() & columns.keys():
        columns[name] = [
            _padded(name, row, gap, side, fillers[name]) for row, gap in zip(columns[name], gaps)
        ]


def _padded(name: str, row: Any, gap: int, side: str, filler: Any) -> Any:
    if name == "offset_mapping" or not len(row) or np.ndim(row[0]) == 0:
        return [filler] * gap + row if side == "left" else row + [filler] * gap
    edges = (gap, 0) if side == "left" else (0, gap)
    if name == "position_ids":
        return np.pad(row, [(0, 0), edges])
    _refuse_huge_mask(len(row[0]) + gap)
    return np.pad(np.asarray(row, dtype=bool), [(0, 0), edges, edges], constant_values=True)

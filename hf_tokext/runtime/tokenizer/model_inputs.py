"""Attention masks, position ids and padding, and plain Python values from the arrays that callers pass."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

# ChatGLM-6B's attention mask grows with the square of the length. At this length, which is eight times the
# model's context, it takes 256 MB for each row.
MAX_MASK_LENGTH = 16_384
#: ChatGLM-6B's masks and 2-D positions depend on where these tokens stand.
TOKENS_2D = ("<sop>", "[MASK]", "[gMASK]")


def untensored(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def as_builtins(value: Any) -> Any:
    """Converts the arrays, mappings and message objects of pandas and API clients to lists and dicts."""
    if isinstance(value, (str, bytes, type)):
        return value
    if type(value) is list:
        return list(map(as_builtins, value))
    if isinstance(value, (dict, Mapping)):
        return {key: as_builtins(item) for key, item in value.items()}
    if is_dataclass(value):
        return {field.name: as_builtins(getattr(value, field.name)) for field in fields(value)}
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return as_builtins(getattr(value, method)())
    if hasattr(value, "messages"):
        return as_builtins(value.messages)
    iterable = isinstance(value, Iterable) or (hasattr(value, "__getitem__") and hasattr(value, "__len__"))
    return [as_builtins(item) for item in value] if iterable else value


def masks_and_positions(rows: list[Any], names: Container[str], ids_2d: list[int] | None) -> dict[str, Any]:
    """Returns attention_mask and position_ids, if in `names`. ChatGLM-6B passes the ids of TOKENS_2D."""
    columns: dict[str, Any] = {}
    if "attention_mask" in names:
        columns["attention_mask"] = [_mask_2d(ids, ids_2d[0]) if ids_2d else [1] * len(ids) for ids in rows]
    if "position_ids" in names:
        flat = list(range(max(map(len, rows), default=0)))
        columns["position_ids"] = [
            _positions_2d(ids, *ids_2d) if ids_2d else flat[: len(ids)] for ids in rows
        ]
    return columns


def _context_length(ids: list[int], sop: int) -> int:
    return ids.index(sop) if sop in ids else len(ids)


def _positions_2d(ids: list[int], sop: int, *masks: int) -> np.ndarray:
    """Returns ChatGLM-6B's position ids, of shape [2, length].

    From <sop> on, the first row repeats the mask token's position, and the second counts up from 1.
    """
    context = _context_length(ids, sop)
    positions = np.zeros((2, len(ids)), dtype=np.int64)
    positions[0] = np.arange(len(ids))
    mask = next((mask for mask in masks if mask in ids), None)
    if mask is not None:
        positions[0, context:] = ids.index(mask)
    positions[1, context:] = np.arange(1, len(ids) - context + 1)
    return positions


def _mask_2d(ids: list[int], sop: int) -> np.ndarray:
    """Returns ChatGLM-6B's [1, length, length] mask: bidirectional before <sop>, and True where forbidden."""
    _refuse_huge_mask(len(ids))
    places = np.arange(len(ids))
    return (places > np.maximum(places, _context_length(ids, sop) - 1)[:, None])[None]


def _refuse_huge_mask(length: int) -> None:
    if length > MAX_MASK_LENGTH:
        raise ValueError(
            f"A row of {length:,} tokens is over the limit of {MAX_MASK_LENGTH:,} for a square mask. "
            "Pass truncation=True with max_length, or return_attention_mask=False."
        )


def pad_columns(columns: dict[str, Any], width: int, side: str, pad_id: int, pad_type_id: int = 0) -> None:
    """Pads every column that has a value for each token, in place. Longer rows stay as they are."""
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
    for name in fillers.keys() & columns.keys():
        columns[name] = [padded(row, width, side, fillers[name]) for row in columns[name]]


def padded(row: Any, width: int, side: str, filler: Any) -> Any:
    """Pads a list with `filler`, or else ChatGLM-6B's 2-D positions with 0 and its mask with True."""
    # The items of an offset mapping are pairs, but it is padded as a flat list.
    depth = np.ndim(row[0]) if len(row) and not isinstance(filler, tuple) else 0
    if depth == 0:
        padding = [filler] * (width - len(row))
        return padding + row if side == "left" else row + padding
    gap = max(width - len(row[0]), 0)
    edges = (gap, 0) if side == "left" else (0, gap)
    if depth == 1:
        return np.pad(row, [(0, 0), edges])
    _refuse_huge_mask(len(row[0]) + gap)
    return np.pad(np.asarray(row, dtype=bool), [(0, 0), edges, edges], constant_values=True)

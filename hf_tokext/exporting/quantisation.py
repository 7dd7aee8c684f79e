"""Quantises rows to GGUF's types, and tests whether stored rows are a quantisation of given ones."""

import gguf
import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as TensorType

from ..checkpoints.weights import FLOATS

_BY_GGUF = ("F32", "F16", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0")
#: The types that `quantise` can write. Above three bits, llama-quantize uses no other for an embedding or a
#: head.
WRITABLE = frozenset(TensorType[name] for name in (*_BY_GGUF, "Q4_K", "Q5_K", "Q6_K"))
# With b bits per weight, every type's root mean square error is 0.7 to 1.1 times 2**-b of the largest
# magnitude in a block of 32 weights. The limit is higher, because an importance matrix adds a little.
_NOISE = 1.5
# Q8_0 rounds to the nearest of 127 steps, and its scale is rounded to float16.
_Q8_ERROR = 0.5 / 127 + 2.0**-10
# The smallest float16. A converter may have rounded the weights to float16 before quantising them.
_TINY = 2.0**-24


def dequantise(rows: np.ndarray, kind: TensorType) -> np.ndarray:
    # gguf dequantises many short rows slowly, so they are passed as one long row.
    return gguf.dequantize(np.ascontiguousarray(rows).reshape(1, -1), kind).reshape(len(rows), -1)


def rounded_rows(
    stored: np.ndarray, kind: TensorType, exact: np.ndarray, exact_type: str, ordered: int
) -> np.ndarray:
    """Tests each row of `stored`, dequantised from `kind`, for being a quantised copy of `exact`.

    The error must be small, and the first `ordered` weights must keep their order.
    """
    is_ordered = _ordered_rows(stored[:, :ordered], kind, exact[:, :ordered])
    return is_ordered & _close_rows(stored, kind, exact, exact_type)


def _close_rows(stored: np.ndarray, kind: TensorType, exact: np.ndarray, exact_type: str) -> np.ndarray:
    error = stored - exact
    if kind.name in FLOATS:
        precision = max(FLOATS[kind.name][1], FLOATS[exact_type][1])
        return np.asarray((np.abs(error) <= np.abs(exact) * precision + _TINY).all(axis=1))
    largest = _largest(exact)
    if kind == TensorType.Q8_0:
        return np.asarray((_largest(error) <= largest * _Q8_ERROR + 127 * _TINY).all(axis=1))
    block_size, block_bytes = GGML_QUANT_SIZES[kind]
    noise = _NOISE * 2 ** (-8 * block_bytes / block_size)
    squares = np.einsum("ij,ij->i", error, error) / 32
    return np.asarray(squares <= np.einsum("ij,ij->i", largest, largest) * noise**2 + _TINY**2)


def _ordered_rows(stored: np.ndarray, kind: TensorType, exact: np.ndarray) -> np.ndarray:
    """Tests each row for whether every group of 16 stored weights is in the same order as the exact ones.

    A group shares one scale, so even coarse rounding keeps its order, and even a slight fine-tune swaps some
    weights. The types IQ1 to IQ3 round several weights together to a lattice, and do not keep the order.
    """
    if kind.name in FLOATS or kind.name.startswith(("IQ1", "IQ2", "IQ3")):
        return np.ones(len(stored), bool)
    stored, exact = (each.reshape(len(each), -1, 16) for each in (stored, exact))
    ranked = np.take_along_axis(stored, np.lexsort((stored, exact)), axis=2)
    return np.asarray((np.diff(ranked) >= 0).all(axis=(1, 2)))


def _largest(rows: np.ndarray) -> np.ndarray:
    """Returns the largest magnitude in each block of 32. numpy reduces the transposed array much faster."""
    return np.asarray(np.abs(rows.reshape(-1, 32).T, order="C").max(axis=0).reshape(len(rows), -1))


def quantise(rows: np.ndarray, kind: TensorType) -> np.ndarray:
    """Quantises each row to bytes. The K types are implemented here, since gguf can only read them."""
    if kind.name in _BY_GGUF:
        packed = gguf.quantize(rows, kind)
    elif kind == TensorType.Q6_K:
        packed = _q6_k(rows.reshape(-1, 16, 16))
    else:
        packed = _q4_or_q5_k(rows.reshape(-1, 8, 32), bits=4 if kind == TensorType.Q4_K else 5)
    return packed.view(np.uint8).reshape(len(rows), -1)


def _steps(values: np.ndarray, step: np.ndarray, low: int, high: int) -> np.ndarray:
    """Divides the values by `step`, rounds them, and clips them to the range from `low` to `high`."""
    step = step.astype(np.float32)
    return np.asarray(np.clip(np.rint(values / np.where(step == 0, np.inf, step)), low, high))


def _packed(values: np.ndarray, fields: int, run: int) -> np.ndarray:
    """Packs `fields` values into each byte, from the low bits up. They lie `run` apart in `values`."""
    shifts = np.arange(0, 8, 8 // fields, dtype=np.uint8)[:, None]
    overlaid = np.bitwise_or.reduce(values.reshape(len(values), -1, fields, run) << shifts, axis=2)
    return np.asarray(overlaid.reshape(len(values), -1))


def _q6_k(blocks: np.ndarray) -> np.ndarray:
    """Quantises to Q6_K: unit * scale * level, with levels from -32 to 31 and a scale for each group."""
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2, keepdims=True), axis=2)
    wanted = extreme / -32
    unit = (np.abs(wanted).max(axis=1, keepdims=True) / 127).astype(np.float16)
    # Round the unit up: float16 is coarse near zero, and too small a unit would clip the largest weights.
    unit = np.nextafter(unit, np.float16(np.inf))
    scales = _steps(wanted, unit, -127, 127)
    levels = (_steps(blocks, scales * unit, -32, 31) + 32).astype(np.uint8)
    parts = [
        _packed(levels & 15, 2, 64),
        _packed(levels >> 4, 4, 32),
        scales[..., 0].astype(np.int8),
        unit[:, 0],
    ]
    return np.concatenate([part.view(np.uint8) for part in parts], axis=1)


def _q4_or_q5_k(blocks: np.ndarray, bits: int) -> np.ndarray:
    """Quantises to Q4_K or Q5_K: unit * scale * level - offset_unit * offset, for each group."""
    top = 2**bits - 1
    depth = np.maximum(-blocks.min(axis=2, keepdims=True), 0)
    offset_unit = (depth.max(axis=1, keepdims=True) / 63).astype(np.float16)
    offsets = _steps(depth, offset_unit, 0, 63)
    raised = blocks + offsets * offset_unit
    wanted = raised.max(axis=2, keepdims=True) / top
    unit = (wanted.max(axis=1, keepdims=True) / 63).astype(np.float16)
    scales = _steps(wanted, unit, 0, 63)
    levels = _steps(raised, scales * unit, 0, top).astype(np.uint8)

    # The eight scales and eight offsets, of six bits each, are packed into twelve bytes.
    (scale, late_scale), (offset, late_offset) = (
        np.split(each[..., 0].astype(np.uint8), 2, axis=1) for each in (scales, offsets)
    )
    parts = [unit[:, 0], offset_unit[:, 0], scale | late_scale >> 4 << 6, offset | late_offset >> 4 << 6]
    parts.append(late_scale & 15 | late_offset << 4)
    if bits == 5:
        parts.append(_packed(levels >> 4, 8, 32))
    parts.append(_packed(levels & 15, 2, 32))
    return np.concatenate([part.view(np.uint8) for part in parts], axis=1)

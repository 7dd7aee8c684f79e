"""Tells whether a GGUF file holds a folder's weights, apart from those with a row for each token."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import gguf
import numpy as np

from ..errors import TokextError
from ..progress import Progress
from .gguf_file import Header, StoredTensor, size_in_bytes
from .quantisation import agreeing_rows, dequantise
from .weights import Weight

#: How many weights are compared in all. Training changes every row of a tensor, so a sample of rows shows it.
_COMPARED_WEIGHTS = 1 << 24
_EXPERT = re.compile(r"(?<=experts)\.(\d+)")
_LAYER = re.compile(r"blk\.\d+\.")
# Some converters rearrange or recompute these in ways of their own.
_RECOMPUTED = re.compile(r"attn_(q|k|qkv|kv_b)\.|ssm_|time_mix|position_embd")

#: The folder's tensors by their names in the file. Experts are stacked there, and listed here by number.
Counterparts = Mapping[str, Mapping[int | None, Weight]]


def counterparts(base: Header, weights: Mapping[str, Weight]) -> Counterparts:
    architectures = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
    if base.architecture not in architectures:
        raise TokextError(
            f"gguf does not know the architecture {base.architecture!r} of {base.path}. "
            "Run `pip install -U gguf`, or pass --llama-cpp instead."
        )
    names = gguf.get_tensor_name_map(architectures[base.architecture], base.get("{arch}.block_count", 0))
    # gguf's name map omits the output head for some architectures that can have one, so use LLaMA's too.
    heads = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 0)
    found: dict[str, dict[int | None, Weight]] = defaultdict(dict)
    for name, weight in weights.items():
        expert = _EXPERT.search(name)
        plain = _EXPERT.sub("", name).replace("language_model.", "")
        # Checkpoints differ in whether they name the module that holds the layers.
        spellings = (plain, plain.partition(".")[2], f"model.{plain}", f"transformer.{plain}")
        mapped = (
            table.get_name(each, (".weight", ".bias")) for table in (names, heads) for each in spellings
        )
        if target := next(filter(None, mapped), None):
            found[target].setdefault(int(expert[1]) if expert else None, weight)
    return dict(found)


def require_same_weights(
    base: Header, tensors: list[StoredTensor], found: Counterparts, layers: object, progress: Progress
) -> list[str]:
    """Refuses unless `tensors` are the folder's. Returns the names of those that could not be compared."""
    if isinstance(layers, int) and layers > base.get("{arch}.block_count", layers):
        raise _another_model(base, f"it has {base.get('{arch}.block_count')} layers, not {layers}")
    similarity: dict[str, float | None] = {}
    for done, tensor in enumerate(tensors):
        progress("Comparing the weights", done, len(tensors))
        parts = found.get(tensor.name, {})
        for expert, weight in parts.items():
            part = tensor if expert is None else _expert(tensor, expert)
            if part is None or math.prod(part.shape) != math.prod(weight.shape):
                raise _another_model(base, f"its {tensor.name} has another shape than {weight.name}")
            result = _similarity(base, part, weight, _COMPARED_WEIGHTS // len(tensors) // len(parts))
            if similarity.get(tensor.name) is None:
                similarity[tensor.name] = result

    unrelated = {name for name, cosine in similarity.items() if cosine is not None and cosine < 0.9}
    related_kinds = {_LAYER.sub("", name) for name in similarity.keys() - unrelated}
    recomputed = {n for n in unrelated if _RECOMPUTED.search(n) and _LAYER.sub("", n) not in related_kinds}
    matrices = [t.name for t in tensors if len(t.shape) > 1 and t.name in similarity]
    if not matrices or 2 * len(unrelated.intersection(matrices) - recomputed) > len(matrices):
        raise _another_model(base, "its weights are not the folder's")
    if differing := [n for n, cosine in similarity.items() if cosine is not None and n not in recomputed]:
        raise TokextError(
            f"its weights differ from those of {base.path} in {len(differing):,} of {len(similarity):,} "
            f"tensors, such as {differing[0]}. For a fine-tuned model, pass --llama-cpp instead; "
            "otherwise pass the GGUF of the very model that was adapted."
        )
    layers_found = {match[0] for name in similarity if (match := _LAYER.match(name))}
    for tensor in tensors:
        if (match := _LAYER.match(tensor.name)) and match[0] not in layers_found:
            raise _another_model(base, f"the folder has no layer for its {tensor.name}")
    # The converter computes the rotary tables from the config.
    names = (tensor.name for tensor in tensors if not tensor.name.startswith("rope_"))
    return [name for name in names if name not in similarity or name in recomputed]


def _another_model(base: Header, reason: str) -> TokextError:
    return TokextError(
        f"{base.path} is another model: {reason}. Pass the GGUF of the model that was adapted."
    )


def _expert(tensor: StoredTensor, number: int) -> StoredTensor | None:
    count, *shape = tensor.shape
    offset = tensor.offset + number * size_in_bytes(shape, tensor.type)
    return replace(tensor, offset=offset, shape=tuple(shape)) if number < count else None


def _similarity(base: Header, tensor: StoredTensor, weight: Weight, budget: int) -> float | None:
    """None if an even sample of the rows agrees, and otherwise its best cosine to the folder's rows."""
    width = tensor.shape[-1]
    count = math.prod(tensor.shape) // width
    rows = np.unique(np.linspace(0, count - 1, min(max(budget // width, 4), count)).astype(int))
    try:
        stored = dequantise(tensor.rows(count, sampled=True)[rows], tensor.type).reshape(1, -1)
    except NotImplementedError:
        raise TokextError(
            f"gguf cannot read the type {tensor.type.name} of {base.path}. Pass --llama-cpp instead."
        ) from None
    best = -1.0
    for view in _as_converted(base, tensor, weight, rows):
        exact = view.reshape(1, -1)
        if agreeing_rows(stored, tensor.type, exact, weight.dtype)[0]:
            return None
        lengths = float(np.linalg.norm(stored) * np.linalg.norm(exact))
        best = max(best, float(np.vdot(stored, exact)) / lengths if lengths else 0.0)
    return best


def _as_converted(
    base: Header, tensor: StoredTensor, weight: Weight, rows: np.ndarray
) -> Iterator[np.ndarray]:
    """The folder's `rows` in each of the forms in which converters commonly store a tensor."""
    matrix = weight.stored(sampled=True).reshape(-1, tensor.shape[-1])
    yield weight.floats(matrix[rows])
    if "norm" in tensor.name:
        # Gemma stores a norm's weight less one.
        yield weight.floats(matrix[rows]) + 1
    if kind := re.search(r"attn_([qk])\.", tensor.name):
        # LLaMA interleaves the two halves of each head, for its rotary embedding.
        heads = base.get("{arch}.attention.head_count", 1)
        heads = base.get("{arch}.attention.head_count_kv", heads) if kind[1] == "k" else heads
        if isinstance(heads, int) and heads and weight.shape[0] % (2 * heads) == 0:
            order = np.arange(weight.shape[0]).reshape(heads, 2, -1).swapaxes(1, 2).ravel()
            yield weight.floats(matrix[order[rows]] if len(weight.shape) > 1 else matrix[:, order])
    if len(weight.shape) == 2 and weight.shape[::-1] == tensor.shape:
        # GPT-2 stores its matrices transposed.
        yield weight.floats(weight.stored().T[rows])

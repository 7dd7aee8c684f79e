"""Which tensors of a checkpoint have a row for each token."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..errors import TokextError
from ..folders.filenames import MODEL_CONFIG_FILE, declared_rows
from .checkpoint import Checkpoint

_INPUT = re.compile(
    r"(.*\.)?(embed_tokens|word_embeddings|wte|embed_in|tok_embeddings|embeddings?|shared)\.weight"
)
_OUTPUT = re.compile(r"((.*\.)?(lm_head|output_layer|embed_out)|output)\.(weight|bias)")
_BY_TOKEN = re.compile(r"emb|head|vocab|predictions|logits")
_QUANTISED = re.compile(r".*\.(qweight|qzeros|weight_scale|weight_scale_inv|weight_packed|SCB|absmax)")
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@dataclass(frozen=True)
class Layout:
    rows: int
    #: A checkpoint may store one matrix under several names.
    inputs: tuple[str, ...]
    #: None where the head is the input matrix, or where there is no head.
    output: str | None
    bias: str | None
    tied: bool


def find_layout(checkpoint: Checkpoint, config: Mapping[str, Any]) -> Layout:
    shapes, shown = checkpoint.shapes, checkpoint.shown
    quantised = TokextError(
        f"{shown}: the model is quantised. Adapt the full-precision one, and quantise the result."
    )
    if (
        config.get("quantization_config")
        or config.get("quantization_bit")
        or any(map(_QUANTISED.fullmatch, shapes))
    ):
        raise quantised
    inputs = [name for name, shape in shapes.items() if _INPUT.fullmatch(name) and len(shape) == 2]
    if not inputs:
        raise TokextError(
            f"{shown}: no embeddings among its {len(shapes):,} tensors. adapt looks for a matrix with a name "
            "such as embed_tokens.weight, word_embeddings.weight or wte.weight. Pass a language model."
        )
    rows = declared_rows(dict(config))
    if not any(shapes[name][0] == rows for name in inputs):
        raise TokextError(
            f"{shown}: {inputs[0]} has {shapes[inputs[0]][0]:,} rows, but {MODEL_CONFIG_FILE} declares "
            f"{rows or 'none'}. Mend its vocab_size."
        )
    inputs = [name for name in inputs if shapes[name][0] == rows]
    heads = [name for name in shapes if _OUTPUT.fullmatch(name) and shapes[name][0] == rows]
    weights = [name for name in heads if name.endswith("weight")]
    biases = [name for name in heads if name.endswith("bias")]
    matrix = checkpoint.tensor(inputs[0])
    if any(checkpoint.tensor(name).dtype not in _FLOATS for name in inputs + heads):
        raise quantised

    def is_copy(name: str) -> bool:
        return name == inputs[0] or torch.equal(checkpoint.tensor(name), matrix)

    strangers = [
        name
        for name, shape in shapes.items()
        if rows in shape
        and _BY_TOKEN.search(name)
        and not re.search("pos|norm", name)
        and name not in inputs + heads
    ]
    if others := [*strangers, *weights[1:], *biases[1:], *(name for name in inputs if not is_copy(name))]:
        raise TokextError(
            f"{shown}: {others[0]} also has an entry for each token, and adapt knows only one embedding "
            "matrix and one head. Resize this model with its own code."
        )
    # ChatGLM-6B and most .bin files store a tied head a second time.
    tied = config.get("tie_word_embeddings") is not False and all(map(is_copy, weights))
    output = None if tied else next(iter(weights), None)
    return Layout(len(matrix), (*inputs, *weights * tied), output, next(iter(biases), None), tied)

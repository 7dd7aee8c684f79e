"""Turns the student's weights into edits of the checkpoint's tensors, so the result is a stock model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from ..resizing.layout import Layout
from ..resizing.weight_files import Edit, WeightFiles
from .job import NewTokens
from .student import Weights


def stored_matrices(linears: Mapping[str, nn.Module], checkpoint: WeightFiles) -> dict[str, tuple[str, bool]]:
    """Finds each module's matrix in the checkpoint, and whether it is [inputs, outputs], as GPT-2's are.

    transformers renames tensors as it loads them, and a vision tower repeats the names of the layers, so the
    values decide. A matrix that was fused or split on loading is left out, and so gets no LoRA.
    """
    found = {}
    for name, module in linears.items():
        weight = module.weight[:2].cpu()
        for stored, shape in checkpoint.shapes.items():
            is_candidate = f".{stored}".endswith(f".{name}.weight") and tuple(shape) == module.weight.shape
            if is_candidate and checkpoint.tensor(stored)[:2].to(weight.dtype).equal(weight):
                found[name] = stored, not isinstance(module, nn.Linear)
    return found


@dataclass(frozen=True)
class Change:
    """What a fit changes."""

    weights: Weights
    new: NewTokens
    #: Whether the row of each of `new.firsts` was trained.
    yielding: list[bool]
    matrices: Mapping[str, tuple[str, bool]]
    #: The name under which a checkpoint stores a head of its own.
    head_name: str

    def edits(self, layout: Layout) -> dict[str, Edit]:
        """Returns the edit of each tensor. `layout` is the result's, whose tables have the new ids."""
        weights, is_new = self.weights, [True] * len(self.new.spellings)
        new, trained = [False] * len(self.yielding) + is_new, self.yielding + is_new
        edits: dict[str, Edit] = {
            name: partial(self._set, weights.inputs, trained if layout.tied else new)
            for name in layout.inputs
        }
        if layout.output:
            edits[layout.output] = partial(self._set, weights.outputs, trained)
        if layout.bias:
            edits[layout.bias] = partial(self._set, weights.bias, new)
        for name, (stored, is_transposed) in self.matrices.items():
            edits[stored] = partial(_merged, *weights.lora[name], is_transposed)
        return edits

    def _set(self, rows: Tensor, chosen: list[bool], table: Tensor) -> Tensor:
        mask = torch.tensor(chosen)
        table[torch.tensor(self.new.columns)[mask]] = rows[mask].to(table.dtype)
        return table


def _merged(up: Tensor, down: Tensor, is_transposed: bool, matrix: Tensor) -> Tensor:
    change = up @ down
    return (matrix.float() + (change.T if is_transposed else change)).to(matrix.dtype)

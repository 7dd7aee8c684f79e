"""Turns the student's weights into edits of the checkpoint's tensors, so the result is a stock model."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from ..resizing.layout import Layout
from ..resizing.weight_files import Edit, WeightFiles
from .job import NewTokens
from .settings import Settings
from .state import State
from .student import Student, Weights, clipped
from .trainer import averaged
from .training_data import TrainingData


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


def spare_english(student: Student, data: TrainingData, state: State, settings: Settings) -> None:
    """Drops the part of each LoRA that acts on English more than on the taught text.

    Without that part, a matrix comes nearest, by least squares, to the student's outputs on the taught text
    and to the base's on English (RegMean, in Jin et al., "Dataless Knowledge Fusion by Merging Weights of
    Language Models"). Training on English cannot do that, because its batches are small and noisy.
    The next round trains without that part, so the new rows cannot come to rely on it.
    """
    taught, english = data.sample(state.written, many=True), data.sample(state.written, english=True)
    weights, parts = averaged(state), {}
    count = min(len(taught), len(english))
    rows = [*taught[:count], *english[:count]]
    rows = [row[: min(map(len, rows))] for row in rows]

    def solve(name: str, module: nn.Module, arguments: Sequence[Tensor]) -> None:
        inputs = clipped(student.network.by_row(arguments[0]).float().flatten(0, -2))
        (kept := inputs[len(inputs) // 2 :]).mul_(math.sqrt(settings.english_weight))
        gram = inputs.T @ inputs
        gram.diagonal().add_(settings.ridge * gram.diagonal().median() + 1e-8)
        whole = weights.lora[name][1] + state.tensors[f"{name}.dropped"]
        parts[f"{name}.dropped"] = torch.linalg.solve(gram, kept.T @ (kept @ whole.T)).T

    with ExitStack() as hooks, student.active(weights):
        for name in weights.lora:
            hooks.enter_context(student.linears[name].register_forward_pre_hook(partial(solve, name)))
        student.network.read(rows)
    state.tensors |= parts

"""Takes back what a fit on another language did to English, by least squares.

Each matrix is fitted to the student's outputs on the taught text and to the base's on English (RegMean, in
Jin et al., "Dataless Knowledge Fusion by Merging Weights of Language Models"). Training on English cannot do
that, because its batches are small and noisy. The next round trains on from the result.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from .settings import Settings
from .state import State
from .student import Student, clipped
from .trainer import averaged
from .training_data import TrainingData


def spare_english(student: Student, settings: Settings, data: TrainingData, state: State) -> None:
    """Finds the part of each LoRA that acts on English and not on the taught text, and drops it."""
    samples = data.sample(state.written, many=True), data.english_sample(state.written)
    rows = [row for sample in samples for row in sample[: min(map(len, samples))]]
    weights, dropped = averaged(state), {}

    def solve(name: str, module: nn.Module, arguments: Sequence[Tensor]) -> None:
        taught, english = clipped(student.network.by_row(arguments[0]).float().flatten(0, -2)).chunk(2)
        gram = torch.addmm(taught.T @ taught, english.T, english, alpha=settings.english_weight)
        gram.diagonal().add_(settings.ridge * gram.diagonal().median() + 1e-8)
        wanted = english @ (weights.lora[name][1] + state.tensors[f"{name}.dropped"]).T
        dropped[f"{name}.dropped"] = torch.linalg.solve(gram, settings.english_weight * english.T @ wanted).T

    with ExitStack() as hooks, student.active(weights):
        for name in weights.lora:
            hooks.enter_context(student.linears[name].register_forward_pre_hook(partial(solve, name)))
        student.network.read([row[: min(map(len, rows))] for row in rows])
    state.tensors, state.regressed = state.tensors | dropped, state.step

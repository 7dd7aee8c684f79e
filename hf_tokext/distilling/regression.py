"""Takes back what a fit on another language did to English, by least squares.

Each matrix is fitted to the student's outputs on the taught text and to the base's on English (RegMean, in
Jin et al., "Dataless Knowledge Fusion by Merging Weights of Language Models"). Training on English cannot do
that, because its batches are small and noisy. The next round trains on from the result.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from .job import Job
from .settings import Settings
from .state import State
from .student import Student, Weights, clipped
from .trainer import averaged
from .training_data import TrainingData


def spare_english(student: Student, job: Job, data: TrainingData, state: State) -> None:
    """Drops the part of each LoRA that acts on English, and keeps the new pieces out of English text."""
    taught, english = data.sample(state.written, many=True), data.sample(state.written, english=True)
    weights, parts = averaged(state), {}
    count = min(len(taught), len(english))
    rows = [*taught[:count], *english[:count]]
    rows = [row[: min(map(len, rows))] for row in rows]

    def solve(name: str, module: nn.Module, arguments: Sequence[Tensor]) -> None:
        whole = weights.lora[name][1] + state.tensors[f"{name}.dropped"]
        inputs = student.network.by_row(arguments[0])
        parts[f"{name}.dropped"] = _regression(inputs, lambda each: each @ whole.T, job.settings)

    with ExitStack() as hooks, student.active(weights):
        for name in weights.lora:
            hooks.enter_context(student.linears[name].register_forward_pre_hook(partial(solve, name)))
        states = student.network.read(rows)[-1]
    # A tied row is also read, so it cannot be moved for the sake of its logit.
    if not job.tied:
        parts["start.outputs"] = state.tensors["start.outputs"] - _excess(student, job, weights, states)
    state.tensors |= parts
    state.regressed = state.step


def _excess(student: Student, job: Job, weights: Weights, states: Tensor) -> Tensor | float:
    """Returns what makes the output rows of foreign tokens likelier on English than they are in the base.

    A piece's row holds its meaning, so the student is tempted to write "the地球" for "the Earth". The KL
    divergence hardly objects to such a small probability, but sampling picks it sooner or later.
    """
    new, network, meanings = job.new, student.network, job.tokens[0].meanings
    trained = [*job.yielding, *(index not in new.of_terms for index in new.spellings)]
    is_foreign = [
        is_trained and not meanings[parts[0]].isascii()
        for is_trained, parts in zip(trained, new.spell(new.columns), strict=True)
    ]
    if not (firsts := [at for at in range(len(new.firsts)) if is_foreign[at]]):
        return 0
    mask = torch.tensor(is_foreign, device=network.device)
    base = weights._replace(
        outputs=network.head.weight[new.firsts].float(), bias=weights.bias[: len(new.firsts)]
    )

    def total(head: Weights, columns: Tensor | list[int], english: Tensor) -> Tensor:
        groups = english.split(job.settings.most_logits)
        return torch.cat(
            [student.column_logits(head, each)[:, columns].logsumexp(1, True) for each in groups]
        )

    def gap(english: Tensor) -> Tensor:
        return total(weights, mask, english) - total(base, firsts, english)

    return mask[:, None] * _regression(states, gap, job.settings) / network.logit_scale


def _regression(inputs: Tensor, wanted: Callable[[Tensor], Tensor], settings: Settings) -> Tensor:
    """Returns the matrix that best turns the first half of `inputs` into 0, and the rest into `wanted`."""
    taught, english = clipped(inputs.float().flatten(0, -2)).chunk(2)
    gram = torch.addmm(taught.T @ taught, english.T, english, alpha=settings.english_weight)
    gram.diagonal().add_(settings.ridge * gram.diagonal().median() + 1e-8)
    return torch.linalg.solve(gram, settings.english_weight * english.T @ wanted(english)).T

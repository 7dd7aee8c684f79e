"""The first steps of a fit, in which each new input row learns to be read as the old tokens that spell it.

This is Token Distillation (Dobler et al.) on the token alone. A pass costs one position and half the layers,
so a row gets two dozen of them for the price of one short sentence.
"""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .losses import state_loss
from .settings import Settings
from .student import Student, damped, student_weights


class Reading(NamedTuple):
    """One step: some new `ids`, which are read after each of the `contexts` in turn."""

    ids: list[int]
    contexts: list[list[int]]
    depths: tuple[float, ...]
    spelling: float

    def states(self, student: Student, context: list[int], depths: list[int]) -> Tensor:
        """Returns the base's state for each token, as [depth, token, width]."""

        def read(ids: Sequence[int]) -> list[Tensor]:
            states, ends = student.teach([[*context, index] for index in ids], len(context), depths, True)
            words = (each[:, : end + 1] for each, [end] in zip(torch.stack(states, 1), ends, strict=True))
            return [word[:, -1].lerp(word.mean(1), self.spelling) for word in words]

        return torch.stack(student.network.in_batches(self.ids, read), dim=1)


def learn_to_read(student: Student, settings: Settings, tensors: dict[str, Tensor], step: Reading) -> None:
    """Moves the start of each token's input row, until the layers turn it into the base's states."""
    network, weights, is_tied = student.network, student_weights(tensors), "tied" in tensors
    depths, passes = network.depths(step.depths), settings.reading_passes
    caches: dict[Any, Any] = {}

    def learn(part: Sequence[int]) -> list[Tensor]:
        ids = [*part]
        lessons = [(each, step._replace(ids=ids).states(student, each, depths)) for each in step.contexts]
        places = student.places[ids]
        change = torch.zeros_like(weights.inputs[places], requires_grad=True)
        adam = torch.optim.Adam([change], betas=settings.reading_betas)

        def moved() -> Tensor:
            allowed = damped(change, tensors["head.directions"]) if is_tied else change
            return weights.inputs[places] + tensors["unit.inputs"][places] * allowed

        for done, (context, wanted) in zip(range(passes), cycle(lessons)):
            with torch.enable_grad():
                with student.active(weights._replace(inputs=weights.inputs.index_put((places,), moved()))):
                    read = network.read([[*context, at] for at in ids], len(context), depths, True, caches)
                # A short row can set off the huge states of an attention sink, which only lengths show.
                loss = state_loss(torch.stack(read)[:, :, 0], wanted, lengths=is_tied)
            # A row whose gradient overflowed in float16 skips this pass.
            change.grad = normalize(torch.autograd.grad(loss, change)[0]).nan_to_num(0)
            adam.param_groups[0]["lr"] = settings.reading_rate * min(1, 2 - 2 * done / passes)
            adam.step()
            if not is_tied:
                change.renorm_(2, 0, settings.reading_reach * math.sqrt(change.shape[1]))
        return [*moved()]

    tensors["start.inputs"][student.places[step.ids]] = torch.stack(network.in_batches(step.ids, learn))

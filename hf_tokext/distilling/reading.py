"""The first steps of a fit, in which each new input row learns to be read as the old tokens that spell it.

This is Token Distillation (Dobler et al.) on the token alone. A pass costs one position and half the layers,
so a row gets two dozen of them for the price of one short sentence.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..comparing.network import Rows
from .job import Job
from .losses import state_loss
from .student import Student, damped, student_weights


def word_states(student: Student, job: Job, rows: Rows, depths: list[int]) -> list[Tensor]:
    """Returns, for each depth, one state of the base for each row's last token. The rest is shared."""
    states, all_ends = student.teach(rows, len(rows[0]) - 1, depths, stop=True)
    settings, terms = job.settings, job.new.of_terms
    shares = [settings.term_spelling if row[-1] in terms else settings.piece_spelling for row in rows]
    words = [*enumerate(zip(all_ends, shares, strict=True))]
    return [
        torch.stack([each[at, end].lerp(each[at, : end + 1].mean(0), share) for at, ([end], share) in words])
        for each in states
    ]


def learn_to_read(student: Student, job: Job, tensors: dict[str, Tensor], rows: Rows) -> None:
    """Moves the start of the input row of each row's last token, until the layers give `word_states`."""
    settings, weights = job.settings, student_weights(tensors)
    depths = student.network.depths(settings.piece_depths if job.new.pieces else settings.term_depths)
    passes = settings.reading_passes

    def learn(part: Rows) -> list[Tensor]:
        wanted, places = word_states(student, job, part, depths), student.places[[row[-1] for row in part]]
        change = torch.zeros_like(wanted[0], requires_grad=True)
        adam = torch.optim.Adam([change], betas=(0.8, 0.9))

        def moved() -> Tensor:
            # An untied row starts from a hidden state, which is much nearer to the goal.
            step = damped(change, tensors["head.directions"]) if job.tied else change / 2
            return weights.inputs[places] + tensors["unit.inputs"][places] * step

        for done in range(passes):
            with torch.enable_grad():
                with student.active(weights._replace(inputs=weights.inputs.index_put((places,), moved()))):
                    read = student.network.read(part, len(part[0]) - 1, depths, stop=True)
                # A short row can set off the huge states of an attention sink, which only lengths show.
                loss = state_loss(torch.cat(read)[:, 0], torch.cat(wanted), lengths=job.tied)
            # A row whose gradient overflowed in float16 skips this pass.
            change.grad = normalize(torch.autograd.grad(loss, change)[0]).nan_to_num(0)
            adam.param_groups[0]["lr"] = settings.reading_rate * min(1, 2 - 2 * done / passes)
            adam.step()
            # A row moves by at most the length of a typical one, since a long tied row gives large logits.
            change.renorm_(2, 0, math.sqrt(change.shape[1]))
        return [*moved()]

    learned = torch.stack(student.network.in_batches(rows, learn))
    tensors["start.inputs"][student.places[[row[-1] for row in rows]]] = learned

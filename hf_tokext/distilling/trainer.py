"""One step of distillation: the base reads a batch in old tokens, and the student learns it in new ones."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .job import Job
from .losses import Trie, state_loss
from .state import State
from .student import Student, Weights, student_weights
from .training_data import Batch, Row, shared_start, trained_tokens


class Trainer:
    """Trains the tensors of `state` with Adam, and keeps a moving average of them, which is the result.

    No rate depends on when the fit will end, so it can be stopped and continued at any step.
    """

    def __init__(self, student: Student, job: Job, state: State, size: int) -> None:
        self._student, self._terms, self._state = student, job.new.of_terms, state
        self._settings = job.settings.scaled(size, len(job.new.pieces), len(job.new.terms))
        self._trie = Trie(job.new, student.network.device)
        margins = [job.settings.term_margin * (index in self._terms) for index in job.new.columns]
        self._margins = torch.tensor(margins, device=student.network.device)
        self._depths = student.network.depths(self._settings.depths)

    def loss(self, rows: Batch, weights: Weights) -> Tensor:
        """Returns the mean KL divergence at a position, and the mean distance between states.

        Where the weights require a gradient, that of the summed loss is added to theirs.
        """
        shared = shared_start(rows)
        sums = self._student.network.in_batches(rows, lambda part: self._row_losses(part, shared, weights))
        return torch.tensor(sums).sum(0) / trained_tokens(rows)

    def _row_losses(self, batch: Sequence[Row], shared: int, weights: Weights) -> list[list[float]]:
        student, network, rows = self._student, self._student.network, [row.ids for row in batch]
        (*wanted, final), all_ends = student.teach(rows, shared, self._depths)
        with student.active(weights):
            read = network.read(rows, shared, self._depths)
        # The loss of a few rows goes back to these copies at once, so only their logits are ever in memory.
        *middle, last = copies = [each.detach().requires_grad_(torch.is_grad_enabled()) for each in read]
        # The state at a term must hold its spelling too, and so is not the teacher's.
        compared = [[at for at, index in enumerate(row[shared:]) if index not in self._terms] for row in rows]
        sums, count = [], max(self._settings.most_logits // final.shape[1], 1)
        for first in range(0, len(rows), count):
            group = dict(enumerate(all_ends[first : first + count], first))
            spelled = {at: final[at, : ends[-1] + 1] for at, ends in group.items()}
            taught = network.logits(torch.cat([*spelled.values()]))
            for at, of_row in zip(group, taught.split([*map(len, spelled.values())]), strict=True):
                if (before_answer := batch[at].asked - shared - 1) >= 0:
                    of_row[all_ends[at][before_answer]] /= self._settings.answer_temperature
            states = torch.cat([last[at, : len(ends)] for at, ends in group.items()])
            logits = network.logits(states), student.column_logits(weights, states) + self._margins
            divergence = self._trie.loss([rows[at][shared:] for at in group], taught, *logits)
            distance = (self._settings.state_weight / len(middle)) * state_loss(
                torch.cat([each[at, compared[at]] for each in middle for at in group]),
                torch.cat([each[at, ends][compared[at]] for each in wanted for at, ends in group.items()]),
            )
            sums.append([divergence.item(), distance.item()])
            if torch.is_grad_enabled():
                # All parts of the batch share the graph that made the weights.
                (divergence + distance).backward(retain_graph=True)
        # Without a LoRA, rows with no new token give nothing to train.
        if read[0].requires_grad:
            torch.autograd.backward(read, [each.grad for each in copies], retain_graph=True)
        return sums

    @torch.enable_grad()
    def step(self, rows: Batch) -> None:
        self.loss(rows, student_weights(self._state.tensors))
        self._update()
        self._state.tokens += trained_tokens(rows)

    @torch.no_grad()
    def _update(self) -> None:
        """Takes a step of Adam (Kingma and Ba), unless float16 overflowed."""
        settings, moments = self._settings, self._state.moments
        trained = {name: each for name, each in self._state.tensors.items() if each.grad is not None}
        is_finite = math.isfinite(sum(each.grad.sum() for each in trained.values()))
        for name, tensor in trained.items():
            gradient, tensor.grad = tensor.grad, None
            if not is_finite:
                continue
            if name not in moments:
                moments[name] = [torch.zeros_like(tensor), torch.zeros_like(tensor), tensor.clone(), 0]
            moments[name][-1] += 1
            first, second, average, steps = moments[name]
            for moment, power, beta in ((first, 1, settings.momentum), (second, 2, settings.square_momentum)):
                moment.lerp_(gradient**power, (1 - beta) / (1 - beta**steps))
            rate = getattr(settings, f"{name.partition('.')[0]}_rate", settings.lora_rate)
            rate *= min(steps / settings.warm_up, 1) / math.sqrt(1 + steps / settings.decay)
            tensor.addcdiv_(first, second.sqrt().add_(1e-8), value=-rate)
            average.lerp_(tensor, (settings.average_power + 1) / (steps + settings.average_power))


@torch.no_grad()
def averaged(state: State) -> Weights:
    """Returns the student's weights, from the moving average of the trained tensors."""
    averages = {name: average for name, (_, _, average, _) in state.moments.items()}
    return student_weights(state.tensors | averages)

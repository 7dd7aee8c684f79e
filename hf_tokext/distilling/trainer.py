"""One step of distillation: the base reads a batch in old tokens, and the student learns it in new ones."""

import math
from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor

from ..comparing.network import Rows
from .job import Job
from .losses import Choices, Trie, state_loss
from .state import State
from .student import Student, Weights, student_weights
from .training_data import Batch, shared_start


class Trainer:
    """Trains the tensors of `state` with Adam, and keeps a moving average of them, which is the result.

    No rate depends on when the fit will end, so it can be stopped and continued at any step.
    """

    def __init__(self, student: Student, job: Job, state: State) -> None:
        self._student, self._new, self._state, self._settings = student, job.new, state, job.settings
        self._trie = Trie(job.new, student.network.device)
        self._depths = sorted(
            {math.ceil(share * len(student.network.layers)) for share in job.settings.depths}
        )

    def loss(self, rows: Batch, weights: Weights) -> Tensor:
        """Returns the mean KL divergence at a position, and the mean distance between states.

        Where the weights require a gradient, that of the summed loss is added to theirs.
        """
        shared = shared_start(rows)
        sums = self._student.network.in_batches(rows, lambda part: self._row_losses(part, shared, weights))
        return torch.tensor(sums).sum(0) / (sum(map(len, rows)) - len(rows) * shared)

    @torch.no_grad()
    def teach(
        self, rows: Rows, shared: int, depths: list[int], stop: bool = False
    ) -> tuple[list[Tensor], Batch]:
        """Returns the base's states on the rows in old tokens, and where in those each new token ends."""
        spelled = [self._new.spell(row) for row in rows]
        skipped = sum(map(len, spelled[0][:shared]))
        states = self._student.network.read([[*chain(*row)] for row in spelled], skipped, depths, stop)
        return states, [[end - 1 for end in accumulate(map(len, row[shared:]))] for row in spelled]

    @torch.enable_grad()
    def snippet_step(self, rows: Batch, done: float) -> None:
        """Trains the input rows on early hidden states. `done` is the share of such steps taken so far."""
        settings, student = self._settings, self._student
        depths = self._depths[:1] if done < settings.shallow_share else self._depths[-1:]

        def learn(part: Rows) -> list[None]:
            (wanted,), all_ends = self.teach(part, 0, depths, stop=True)
            with student.active(student_weights(self._state.tensors)):
                (read,) = student.network.read(part, 0, depths, stop=True)
            losses = [state_loss(read[at, : len(ends)], wanted[at, ends]) for at, ends in enumerate(all_ends)]
            if (loss := torch.stack(losses).sum()).requires_grad:
                loss.backward()
            return []

        student.network.in_batches(rows, learn)
        self._update(settings.snippet_rate * min(1, 2 * (1 - done)))
        self._state.step += 1
        self._state.tokens += sum(map(len, rows))

    def _row_losses(self, rows: Rows, shared: int, weights: Weights) -> list[list[float]]:
        student, network, trie = self._student, self._student.network, self._trie
        (*wanted, final), all_ends = self.teach(rows, shared, self._depths)
        with student.active(weights):
            read = network.read(rows, shared, self._depths)
        # Each row's loss goes back to these copies at once, so only one row's logits are ever in memory.
        *middle, last = copies = [each.detach().requires_grad_(torch.is_grad_enabled()) for each in read]
        sums = []
        for at, (row, ends) in enumerate(zip(rows, all_ends, strict=True)):
            choices, others = trie.teach(network.logits(final[at, : ends[-1] + 1]), row[shared:])
            states = last[at, : len(ends)]
            among_others, joint = trie.other_loss(network.logits(states), others)
            divergence = among_others + self._fork_loss(weights, states, joint, *choices)
            pairs = zip(middle, wanted, strict=True)
            distances = [state_loss(ours[at, : len(ends)], theirs[at, ends]) for ours, theirs in pairs]
            distance = self._settings.state_weight * torch.stack(distances).mean()
            sums.append([divergence.item(), distance.item()])
            if torch.is_grad_enabled():
                (divergence + distance).backward()
                self._state.recent.append([states.detach().clone(), joint.detach(), *choices])
        if torch.is_grad_enabled():
            torch.autograd.backward(read, [each.grad for each in copies])
        return sums

    def _fork_loss(self, weights: Weights, states: Tensor, joint: Tensor, *choices: Tensor) -> Tensor:
        logits = torch.cat([self._student.column_logits(weights, states), joint[:, None]], dim=1)
        return self._trie.fork_loss(logits, Choices(*choices))

    @torch.enable_grad()
    def step(self, rows: Batch) -> None:
        state, settings = self._state, self._settings
        weights = student_weights(state.tensors)
        # Gradients accumulate in detached copies of the weights, and go back to the trained tensors once,
        # so that a batch can be split into micro-batches.
        made = [weights.inputs, weights.outputs, *chain(*weights.lora.values())]
        inputs, outputs, *factors = copies = [each.detach().requires_grad_() for each in made]
        lora = dict(zip(weights.lora, zip(factors[::2], factors[1::2], strict=True), strict=True))
        self.loss(rows, Weights(inputs, outputs, weights.bias, lora))
        torch.autograd.backward(
            made, [torch.zeros_like(each) if each.grad is None else each.grad for each in copies]
        )
        self._update()

        # An untied head needs no pass through the model, so it trains on recent states again at little cost.
        while sum(each.numel() for each in chain(*state.recent)) > settings.replay_memory:
            del state.recent[0]
        chance, head = (
            np.random.default_rng(state.step),
            {k: v for k, v in state.tensors.items() if not k.endswith(".up")},
        )
        for _ in range(settings.replays if "outputs" in head and state.recent else 0):
            weights = student_weights(head)
            chosen = chance.integers(
                len(state.recent), size=2 * sum(map(len, rows)) // settings.row_tokens + 1
            )
            torch.stack([self._fork_loss(weights, *state.recent[at]) for at in chosen]).sum().backward()
            self._update()
        state.step += 1
        state.tokens += sum(map(len, rows)) - len(rows) * shared_start(rows)

    @torch.no_grad()
    def _update(self, for_all: float | None = None) -> None:
        """Takes a step of Adam (Kingma and Ba), unless float16 overflowed. `for_all` overrides each rate."""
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
            first.lerp_(gradient, 0.1 / (1 - 0.9**steps))
            second.lerp_(gradient.square(), 0.01 / (1 - 0.99**steps))
            rate = getattr(settings, f"{name.partition('.')[0]}_rate", settings.lora_rate)
            rate = for_all or rate * min(steps / settings.warm_up, 1) / math.sqrt(1 + steps / settings.decay)
            tensor.addcdiv_(first, second.sqrt().add_(1e-8), value=-rate)
            # An average of about the last tenth of the steps (Shamir and Zhang's polynomial decay).
            average.lerp_(tensor, 9 / (steps + 8))


@torch.no_grad()
def averaged(state: State) -> Weights:
    """Returns the student's weights, from the moving average of the trained tensors."""
    return student_weights(
        state.tensors | {name: average for name, (_, _, average, _) in state.moments.items()}
    )

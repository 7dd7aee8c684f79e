"""The two things that a new row must learn: to be read as its old spelling was, and to be predicted."""

import math

import numpy as np
import torch
from torch.nn.functional import normalize

from .frozen_model import Frozen
from .ngrams import Trigrams
from .training_data import Lessons

#: The share of the layers that reading runs. Fewer are cheaper, and teach less.
_READ_DEPTH = 0.4
#: A step's length, in lengths of an old row. It falls for a token that has had many.
_READ_RATE = 0.09
_SETTLING_VISITS = 40
_PREDICT_RATE = 0.15
#: The share of the target that goes to the true next token, which knows more than two tokens of context.
_TEXT_SHARE = 0.1
#: The share of the directions that a tied row keeps for its logits.
_HEAD_SHARE = 0.22


def base_states(model: Frozen, lessons: Lessons, rows: list[list[int]], layers: int | None) -> torch.Tensor:
    """The base's states where each token of the rows ends, when it reads them in its own tokens."""
    spelled, ends = lessons.spelled(rows)
    states = model.head_inputs(spelled) if layers is None else model.read(spelled, layers)
    return states[torch.arange(len(rows))[:, None], torch.tensor(ends)]


class Reader:
    """Distils input rows: after the first layers, the state must be the one that the old spelling gives."""

    def __init__(
        self, model: Frozen, lessons: Lessons, rows: torch.Tensor, room: torch.Tensor | None
    ) -> None:
        """It changes `rows` in place. A step is multiplied by `room`, which spares what a tied head needs."""
        self._model, self._lessons, self._rows, self._room = model, lessons, rows, room
        self._layers = math.ceil(model.depth * _READ_DEPTH)
        self._momentum = torch.zeros_like(rows)
        self._visits = rows.new_zeros(len(rows), 1)
        self._spread = rows.new_zeros(rows.shape[1], rows.shape[1])
        self._metric = torch.eye(rows.shape[1], device=rows.device) if room is None else room
        self._steps = 0

    def step(self, batch: list[list[int]], rate: float) -> None:
        model = self._model
        wanted = base_states(model, self._lessons, batch, self._layers)
        with torch.enable_grad(), model.watching_inputs() as leaves:
            (model.read(batch, self._layers) - wanted).norm(dim=-1).sum().backward()
        ids = torch.tensor(batch, device=model.device) - model.old_size
        # Each occurrence gets one vote. Raw gradients differ a thousandfold, and the largest lead astray.
        votes = normalize(leaves[0].grad[ids >= 0].float().nan_to_num(0, 0, 0), dim=1)
        tokens, slots = ids[ids >= 0].unique(return_inverse=True)
        gradients = normalize(votes.new_zeros(len(tokens), votes.shape[1]).index_add_(0, slots, votes), dim=1)
        self._learn_metric(gradients)
        self._momentum[tokens] = 0.5 * self._momentum[tokens] + normalize(gradients @ self._metric, dim=1)
        self._visits[tokens] += 1
        length = rate * _READ_RATE * model.row_norm * (1 + self._visits[tokens] / _SETTLING_VISITS).rsqrt()
        self._rows[tokens] -= length * self._momentum[tokens]

    def _learn_metric(self, gradients: torch.Tensor) -> None:
        """Damps the few directions to which the model is so sensitive that they fill every gradient."""
        self._spread.addmm_(gradients.T, gradients, beta=0.98)
        self._steps += 1
        if self._steps % 50 == 10:
            values, axes = _eigen(self._spread)
            metric = axes * (values + 0.1 * values.mean() + 1e-12) ** -0.6 @ axes.T
            self._metric = metric if self._room is None else self._room @ metric @ self._room


class Predictor:
    """Trains output rows on the model's last states. No gradient passes through the model."""

    def __init__(
        self, model: Frozen, lessons: Lessons, rows: torch.Tensor, states: torch.Tensor, tied: bool
    ) -> None:
        """It changes `rows` in place. `states` is a sample, from which it learns their scale and shape."""
        self._model, self._lessons, self._rows = model, lessons, rows
        self._teacher = Trigrams(lessons.ids, lessons.size, lessons.first)
        self._kept = torch.from_numpy(np.isin(np.arange(lessons.first), lessons.columns)).to(model.device)
        values, axes = _eigen(states.T @ states / len(states))
        floor = values[-math.ceil(len(values) * _HEAD_SHARE)] + 1e-6 * values[-1]
        shares = values / (values + floor)
        #: Keeps the directions in which states vary much, and so decide the logits.
        self.loud = axes * shares @ axes.T
        # Whitened, a step changes the logits as much in one direction as in another.
        self._basis = axes * (values + 2 * floor).rsqrt() * (shares.sqrt() if tied else 1)
        # The largest direction is the states' mean. Along it a row has its bias, which has far to go.
        self._basis[:, -1] *= 8
        #: Adding this to a row adds about 1 to its logit in every state.
        self._unit = axes / (values + floor / 2) @ axes.T @ states.mean(0)
        self._weights = torch.zeros_like(rows)
        self._optimizer = torch.optim.Adam([self._weights], betas=(0.7, 0.98), eps=1e-12)

    def _probabilities(
        self, states: torch.Tensor, old: torch.Tensor, bias: torch.Tensor | float
    ) -> torch.Tensor:
        return torch.cat([states @ self._rows.T + bias, old[:, None]], dim=1).softmax(1)[:, :-1]

    def calibrate(self, states: torch.Tensor) -> None:
        """Moves each row until its token is predicted as often as it occurs."""
        shares = torch.from_numpy((self._lessons.counts + 0.5) / len(self._lessons.ids)).to(states)
        parts = [(part, *self._model.offsets(part, self._kept)) for part in states.split(256)]
        for _ in range(6):
            predicted = torch.stack([self._probabilities(*part).sum(0) for part in parts]).sum(0) / len(
                states
            )
            self._rows += (shares / predicted.clamp(min=1e-20)).log().clamp(-5, 5)[:, None] * self._unit

    def step(self, batch: list[list[int]], states: torch.Tensor, rate: float) -> None:
        """`states[i, j]` follows `batch[i][j]`."""
        skipped = len(self._model.start) - 1
        states = states[:, skipped : len(batch[0]) - 1].flatten(0, 1)
        taught = np.concatenate([self._teacher.predict(row[skipped:-1]) for row in batch]) * (1 - _TEXT_SHARE)
        following = np.array(batch)[:, skipped + 1 :].ravel() - self._lessons.first
        taught[following >= 0, following[following >= 0]] += _TEXT_SHARE
        errors = self._probabilities(states, *self._model.offsets(states, self._kept))
        errors -= torch.from_numpy(taught).to(errors)
        self._weights.grad = normalize(errors.T @ (states @ self._basis), dim=(0, 1))
        self._optimizer.param_groups[0]["lr"] = rate * _PREDICT_RATE / math.sqrt(states.shape[1])
        self._optimizer.step()
        self._rows.addmm_(self._weights, self._basis.T)
        self._weights.zero_()


def _eigen(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Ascending. On the processor, since not every accelerator can."""
    values, axes = torch.linalg.eigh(matrix.cpu())
    return values.clamp(min=0).to(matrix), axes.to(matrix)

"""Trains input rows, so that the model reads a new token as it read the old tokens that spell it."""

import math

import torch
from torch.nn.functional import normalize

from .frozen_model import FrozenModel, eigen
from .training_data import TrainingData

#: The share of the layers after which states are compared. Fewer are cheaper, and teach much less.
_DEPTH = 0.7
#: A step's length, as a share of the row's. It falls for a token that has had many steps.
_RATE, _TIED_RATE = 0.2, 0.1
_SETTLING_VISITS = 20
#: How much of a step is passed on to tokens that begin or end alike.
_SHARING = 1.5
_MOST_ENLARGEMENT = 5.0


def base_states(model: FrozenModel, data: TrainingData, rows: list[list[int]], layers: int) -> torch.Tensor:
    """The base's states where each token of the rows ends, when it reads them in its own tokens."""
    spelled, ends = data.spelled(rows)
    return model.read(spelled, layers)[torch.arange(len(rows))[:, None], torch.tensor(ends)]


def enlargement(model: FrozenModel, data: TrainingData) -> float:
    """How many times longer than an old row a new one should start, unless it is an output row too.

    The first layer's output can be so much longer than a row that later layers hardly see the row itself.
    A long row reaches them, and so has room for what several old tokens said.
    """
    spelled, _ = data.spelled(data.snippets(1, 4))
    with model.watching_inputs() as embedded:
        states = model.read(spelled, 1)
    growth = float(states.norm(dim=-1).median() / embedded[0].float().norm(dim=-1).median())
    return min(max(growth / 3, 1.0), _MOST_ENLARGEMENT)


class InputTrainer:
    """Distils input rows: deep in the model, each state must be the one that the old spelling gives."""

    def __init__(
        self, model: FrozenModel, data: TrainingData, rows: torch.Tensor, room: torch.Tensor | None
    ) -> None:
        """It changes `rows` in place. A step is multiplied by `room`, which spares what a tied head needs."""
        self._model, self._data, self._rows, self._room = model, data, rows, room
        self._layers = math.ceil(model.depth * _DEPTH)
        self._momentum = torch.zeros_like(rows)
        self._visits = rows.new_zeros(len(rows), 1)
        self._covariance = rows.new_zeros(rows.shape[1], rows.shape[1])
        self._metric = torch.eye(rows.shape[1], device=rows.device) if room is None else room
        self._steps = 0
        ends = (model.input_directions(data.parts_at(place)) for place in (0, -1))
        self._features = torch.cat(list(ends), dim=1) / math.sqrt(2)

    def step(self, batch: list[list[int]], rate: float) -> None:
        """The rows of `batch` have one length, and hold a new token."""
        tokens, directions = self._directions(batch)
        self._momentum[tokens] = 0.5 * self._momentum[tokens] + directions
        self._visits[tokens] += 1
        unsettled = (1 + self._visits / _SETTLING_VISITS).rsqrt()
        rate *= _RATE if self._room is None else _TIED_RATE
        lengths = rate * unsettled * self._rows.norm(dim=1, keepdim=True)
        self._rows[tokens] -= lengths[tokens] * self._momentum[tokens]
        # A ridge regression from a token's first and last parts to its step gives every other token one too.
        features = self._features[tokens]
        kernel = features @ features.T + torch.eye(len(tokens), device=features.device)
        weights = torch.linalg.solve(kernel.cpu(), directions.cpu()).to(features)
        self._rows -= _SHARING * lengths * unsettled * (self._features @ (features.T @ weights))

    def _directions(self, batch: list[list[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        """The new tokens of the batch, and for each the unit vector along which its loss rises."""
        model = self._model
        wanted = base_states(model, self._data, batch, self._layers)
        with torch.enable_grad(), model.watching_inputs() as leaves:
            (model.read(batch, self._layers) - wanted).norm(dim=-1).sum().backward()
        ids = torch.tensor(batch, device=model.device) - model.old_size
        # Each occurrence gets one vote. Raw gradients differ a thousandfold, and the largest lead astray.
        votes = normalize(leaves[0].grad[ids >= 0].float().nan_to_num(0, 0, 0), dim=1)
        tokens, slots = ids[ids >= 0].unique(return_inverse=True)
        gradients = normalize(votes.new_zeros(len(tokens), votes.shape[1]).index_add_(0, slots, votes), dim=1)
        self._learn_metric(gradients)
        return tokens, normalize(gradients @ self._metric, dim=1)

    def _learn_metric(self, gradients: torch.Tensor) -> None:
        """Damps the few directions to which the model is so sensitive that they fill every gradient."""
        self._covariance.addmm_(gradients.T, gradients, beta=0.98)
        self._steps += 1
        if self._steps % 20 == 5:
            values, axes = eigen(self._covariance)
            metric = axes * (values + (0.1 + 2 / self._steps) * values.mean() + 1e-12) ** -0.6 @ axes.T
            self._metric = metric if self._room is None else self._room @ metric @ self._room

"""Trains output rows on the model's last states. No gradient passes through the model."""

import math

import torch
from torch.nn.functional import normalize

from .frozen_model import FrozenModel, eigen
from .targets import Positions, Targets
from .training_data import TrainingData

#: The share of the directions that a tied row keeps for its logits.
_HEAD_SHARE = 0.22
#: An old row is trained if new tokens take at least this share of its uses.
_LEAST_LOSS = 0.1
#: The length of a step in whitened space, where the base is the only teacher and where the trigrams are.
_BASE_RATE, _TRIGRAM_RATE = 0.006, 0.055
#: The rates are for a run of so many steps. A longer one takes shorter steps.
_USUAL_STEPS = 160
#: Beside its own step, a row takes one with its group, and one by a linear map of its second part.
_GROUP_RATE, _MAP_RATE = 1.5, 3.0
#: A group that was seen so many times keeps half of what it learned.
_HALF_TRUSTED = 150


class StateSpace:
    """The shape of the states that the head gets."""

    def __init__(self, states: torch.Tensor) -> None:
        self._values, self._axes = values, axes = eigen(states.T @ states / len(states))
        self._floor = values.median() + 1e-6 * values[-1]
        #: Adding this to a row adds about 1 to its logit in every state, so it stands in for a bias.
        self.unit = axes / (values + 0.01 * self._floor) @ axes.T @ states.mean(0)
        threshold = values[-math.ceil(len(values) * _HEAD_SHARE)] + 1e-6 * values[-1]
        self._loudness = values / (values + threshold)
        #: Keeps the directions in which states vary much, and so decide the logits.
        self.loud = axes * self._loudness @ axes.T

    def whitening(self, tied: bool) -> torch.Tensor:
        """A basis in which a step changes the logits as much in one direction as in another."""
        basis = self._axes * (self._values + self._floor).rsqrt() * (self._loudness.sqrt() if tied else 1)
        # The largest direction is the states' mean. Along it a row has its bias, which has far to go.
        basis[:, -1] *= 4
        return basis


class OutputTrainer:
    def __init__(
        self, model: FrozenModel, data: TrainingData, targets: Targets, space: StateSpace, *, old_rows: bool
    ) -> None:
        """It starts each row as that of its first old token, with its share of that token's uses as a bias.

        `old_rows` lets old tokens give up what new ones take from them.
        """
        self._targets, self._old = targets, len(targets.old_ids)
        self._basis = space.whitening(model.tied)
        self._trained = torch.ones(len(targets.shares) - 1, 1, device=model.device)
        self._trained[: self._old, 0] = old_rows * self._losing(data)
        rows = torch.cat([targets.base_rows, model.old_outputs(data.parts_at(0))[0]])
        #: One for each column of the targets but the last.
        self.rows = rows + self._trained * targets.shares[:-1, None].log() * space.unit
        seconds = model.old_outputs(data.parts_at(1))[0]
        seconds -= seconds.mean(0)
        values, axes = eigen(seconds.T @ seconds)
        self._seconds = normalize(seconds @ (axes * (values + values.mean() + 1e-12).rsqrt()), dim=1)
        self._moments: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        self._moved = torch.zeros_like(self.rows)
        self._steps = 0

    def _losing(self, data: TrainingData) -> torch.Tensor:
        old_ids = self._targets.old_ids
        alone, inside = data.uses(old_ids)
        return torch.from_numpy((inside > _LEAST_LOSS * (alone + inside)) & data.kept(old_ids))

    @property
    def new_rows(self) -> torch.Tensor:
        return self.rows[self._old :]

    def changed_old_rows(self) -> tuple[list[int], torch.Tensor]:
        """Their ids, and the rows."""
        changed = self._trained[: self._old, 0].bool()
        return self._targets.old_ids[changed.cpu().numpy()].tolist(), self.rows[: self._old][changed]

    def step(self, batch: Positions, rate: float, steps: int) -> None:
        """`steps` is how many the run is expected to have."""
        self._steps += 1
        targets, groups = self._targets, self._targets.groups[:-1]
        gradient = targets.errors(batch, self.rows).T @ (batch.states @ self._basis) * self._trained
        by_group = gradient.new_zeros(self._old + 1, gradient.shape[1]).index_add_(0, groups, gradient)
        step = self._adam("row", gradient) + _GROUP_RATE * self._adam("group", by_group)[groups]
        by_map = self._adam("map", self._seconds.T @ gradient[self._old :])
        step[self._old :] += _MAP_RATE * self._seconds @ by_map
        rate *= _BASE_RATE + (_TRIGRAM_RATE - _BASE_RATE) * targets.trigram_weight
        rate *= (_USUAL_STEPS / steps) ** 0.35 / math.sqrt(step.shape[1])
        step *= -rate * self._trained
        self.rows.addmm_(step, self._basis.T)
        self._moved += step

    def settle(self, positions: Positions) -> None:
        """Takes back most of the steps of rows whose group is rare in the positions that they learned from.

        Those steps are mostly noise, which makes answers wrong that the base had right. Where the trigrams
        are the main teacher, every position teaches every row, and nothing is taken back.
        """
        groups = self._targets.groups
        seen = torch.bincount(groups[positions.following], minlength=self._old + 1)[groups[:-1], None]
        doubt = _HALF_TRUSTED * max(1 - 2 * self._targets.trigram_weight, 0)
        self.rows.addmm_(self._moved * (doubt / (seen + doubt + 1e-9)), self._basis.T, alpha=-1)
        self._moved.zero_()

    def _adam(self, name: str, gradient: torch.Tensor) -> torch.Tensor:
        """Adam with one scale for each row, since the directions are whitened already."""
        if name not in self._moments:
            self._moments[name] = torch.zeros_like(gradient), gradient.new_zeros(len(gradient), 1)
        mean, square = self._moments[name]
        mean.lerp_(gradient, 0.2)
        square.lerp_(gradient.square().mean(1, keepdim=True), 0.01)
        return mean / ((square / (1 - 0.99**self._steps)).sqrt() + 1e-8)

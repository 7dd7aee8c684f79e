"""Trains output rows on the model's last states. No gradient passes through the model."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..layout import Scope
from .frozen_model import FrozenModel
from .targets import Kind, Positions, Targets
from .training_data import TokenIds, TrainingData

#: The share of the directions that a tied row keeps for its logits, and how far a fit usually moves a logit.
_HEAD_SHARE, _USUAL_CHANGE = 0.22, 2.0
#: An old row is trained if new tokens take at least this share of its uses.
_LEAST_LOSS = 0.1
#: The length of a step in whitened space, if the trigrams are the only teacher and the run has so many steps.
#: It is shorter where the base knows more, and in a longer run.
_RATE, _USUAL_STEPS = 0.07, 160
#: Where the base is the only teacher, a group that was seen so many times keeps half of what it learned.
_HALF_TRUSTED = 150
#: A state's context is the tokens from so far to so near before it.
_FAR, _NEAR = 30, 3


class StateSpace:
    """The shape of the states that the head gets."""

    def __init__(self, model: FrozenModel, sample: Positions) -> None:
        states = sample.states.float()
        # Not every accelerator can compute eigenvalues.
        values, axes = torch.linalg.eigh((states.T @ states / len(states)).cpu())
        values, axes = values.clamp(min=0).to(states), axes.to(states)
        floor = values.median() + 1e-6 * values[-1]
        if model.tied:
            # The model reads this row too, so a usual change of its logits must not make it much longer.
            length = model.start.outputs.norm(dim=1).median() * model.logit_scale
            floor = floor.maximum((_USUAL_CHANGE / length) ** 2)
        regression = axes / (values + 0.01 * floor) @ axes.T @ states.T / len(states) / model.logit_scale
        #: Adding this to a row adds about 1 to its logit in every state, so it stands in for a bias.
        self.bias = regression.sum(1)
        #: Adding this adds about 1 to the logit in English and in the base's own chats, and 0 in the corpus.
        self.english_bias = regression @ (english := sample.kind >= Kind.ENGLISH).float()
        #: A row's product with this is its mean logit in those texts.
        self.english_mean = states[english].mean(0) * model.logit_scale
        loudness = values / (values + values[-math.ceil(len(values) * _HEAD_SHARE)] + 1e-6 * values[-1])
        #: Keeps the directions in which states vary little. A tied row can use them for reading.
        self.quiet = axes * (1 - loudness) @ axes.T
        lengths = ((loudness if model.tied else 1) / (values + 2 * floor)).sqrt()
        #: A basis in which a step changes the logits as much in one direction as in another.
        self.basis = axes * lengths / model.logit_scale
        # The largest direction is the states' mean. Along it a row has its bias, which has far to go.
        self.basis[:, -1] *= 4


def trainable_rows(model: FrozenModel, data: TrainingData) -> Tensor:
    """Returns a column with 1 for each new token, and for each old one that gives up its uses to new ones."""
    tokens, inside = data.tokens, np.zeros(data.tokens.size)
    for index, parts in tokens.spellings.items():
        # English needs its ASCII rows. So only an ASCII token takes their uses, and none in a tied model.
        takes_ascii = tokens.is_ascii[index] and not model.tied
        np.add.at(inside, list(parts), data.counts[index] * (takes_ascii | ~tokens.is_ascii[list(parts)]))
    losing = (inside > _LEAST_LOSS * (inside + data.counts)) & tokens.in_new & (model.scope is not Scope.ROWS)
    return torch.from_numpy(losing | ~tokens.in_old)[tokens.fitted, None].float().to(model.device)


def copying(model: FrozenModel, inputs: Tensor, old: int, corpus: Positions, space: StateSpace) -> Tensor:
    """Returns a change of the output rows that makes a new token likelier where the context has it.

    The base takes up the words of a request, and a row that saw few places has not learned to. So a ridge
    regression finds the trace that an input row leaves in later states. The logits get a spread of 1.
    """
    features = normalize(inputs[old:])
    features = pad(features - features.mean(0), (0, 0, old, 1))
    gram, cross = inputs.new_zeros(2, inputs.shape[1], len(space.basis))
    for states, following in zip(corpus.states.split(4096), corpus.following.split(4096), strict=True):
        sums = pad(features[following], (0, 0, _FAR + 1, 0)).cumsum(0)
        context = sums[_FAR - _NEAR : -_NEAR - 1] - sums[: -_FAR - 1]
        context -= context.mean(0)
        gram, cross = gram + context.T @ context, cross + context.T @ states.float()
    gram.diagonal().add_(2 * gram.diagonal().mean() + 1e-9)
    change = features[:-1] @ gram.cpu().inverse().to(gram) @ cross @ space.basis @ space.basis.T
    sample = corpus.states[:: len(corpus.states) // 4096 + 1].float() * model.logit_scale
    change -= (change @ sample.mean(0)).outer(space.bias)
    return change / ((sample @ change[old:].T).square().mean().sqrt() + 1e-9)


class OutputTrainer:
    """A row changes by itself, with its group, and with the tokens that share its first two parts."""

    def __init__(
        self, tokens: TokenIds, targets: Targets, space: StateSpace, rows: Tensor, trainable: Tensor
    ) -> None:
        self._targets, self._start, self._trainable = targets, rows, trainable
        self._basis = space.basis.T
        prefixes = np.stack([tokens.parts_at(0), tokens.parts_at(1)], axis=1)
        by_prefix = np.unique(prefixes, axis=0, return_inverse=True)[1].ravel() + tokens.old_count
        sharers = targets.groups[:-1], torch.tensor([*range(tokens.old_count), *by_prefix])
        self._sharers = [index.to(rows.device) for index in sharers]
        sizes = [len(rows), *(int(index.max()) + 1 for index in self._sharers)]
        self._changes = [rows.new_zeros(size, rows.shape[1], requires_grad=True) for size in sizes]
        self._optimizer = torch.optim.Adam(self._changes, betas=(0.8, 0.99), fused=True)

    def step(self, batch: Positions, rate: float, steps: float) -> None:
        """Takes one step at a share `rate` of the full length, in a run that is expected to have `steps`."""
        rate *= _RATE * max(self._targets.trigram_weight, 0.1) * (_USUAL_STEPS / steps) ** 0.35
        self._optimizer.param_groups[0]["lr"] = rate / math.sqrt(len(self._basis))
        with torch.enable_grad():
            self._targets.loss(batch, self._rows(self._trainable, batch.states.dtype)).backward()
        self._optimizer.step()
        self._optimizer.zero_grad()

    def result(self, positions: Positions) -> Tensor:
        """Returns the rows, less most of the change of those whose group is rare in these positions.

        That change is mostly noise, which makes answers wrong that the base had right. Where the trigrams
        are the main teacher, every position teaches every row, and nothing is taken back.
        """
        groups = self._targets.groups
        seen = torch.bincount(groups[positions.following], minlength=len(groups))[groups[:-1], None]
        doubt = _HALF_TRUSTED * max(1 - 2 * self._targets.trigram_weight, 0)
        return self._rows(self._trainable * (1 - doubt / (seen + doubt + 1e-9)), torch.float32)

    def _rows(self, weights: Tensor, dtype: torch.dtype) -> Tensor:
        own, *shared = self._changes
        for changes, index in zip(shared, self._sharers, strict=True):
            own = own + changes.index_select(0, index)
        return self._start + (own * weights).to(dtype) @ self._basis.to(dtype)

"""The two losses: the student must give the teacher's probabilities, and its hidden states."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from .job import NewTokens

_TINY = 1e-30


def state_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Sums the distances between states, each [position, width], after Dobler et al., "Token Distillation".

    Every layer normalises the state that it reads, so only directions are compared. The distance is not
    squared, except near zero, so that a few badly read tokens do not take over.
    """
    squares = (normalize(student, dim=-1) - normalize(teacher, dim=-1)).square().sum(-1)
    return ((squares + 0.05**2).sqrt() - 0.05).sum()


class Choices(NamedTuple):
    """What the teacher does at each fork of the trie that one row of text passes."""

    #: For each fork, the student's position.
    position: Tensor
    #: For each shorter token that the student may write to get to a fork: the fork, that token's node, and
    #: the teacher's probability of the rest of the way.
    reached: Tensor
    stop: Tensor
    carry: Tensor
    #: For each branch: its fork, the node that it leads to, and the teacher's probability.
    fork: Tensor
    node: Tensor
    probability: Tensor


class Trie:
    """The new tokens' old spellings as a tree, which compares probabilities across the two vocabularies.

    The teacher writes a new token as several old ones. At each fork on the way, its probability for a branch
    must be the student's, summed over the tokens under that branch. The loss is the KL divergence between the
    two (Hinton et al., "Distilling the Knowledge in a Neural Network"), summed over the forks, which is the
    chain rule for the KL divergence between texts.

    The student's logits come as a column for each of `new.firsts` and for each new token, and a last one for
    all other tokens together.
    """

    def __init__(self, new: NewTokens, device: torch.device) -> None:
        self._new, self._device = new, device
        paths = [*((first,) for first in new.firsts), *new.spellings.values(), ()]
        self._nodes: dict[tuple[int, ...], int] = {(): 0}
        self._children: dict[int, list[tuple[int, int]]] = {}
        for path in paths:
            for end in range(1, len(path) + 1):
                if path[:end] not in self._nodes:
                    self._nodes[path[:end]] = node = len(self._nodes)
                    self._children.setdefault(self._nodes[path[: end - 1]], []).append((path[end - 1], node))
        self._branches = {node: np.array(each).T for node, each in self._children.items()}
        self._tokens = set(paths)
        self._node_of = self._tensor([self._nodes[path] for path in paths])
        pairs = [
            (column, self._nodes[path[:end]])
            for column, path in enumerate(paths)
            for end in range(1, len(path) + 1)
        ]
        self._columns, self._above = self._tensor(pairs).T
        # A learned piece must be written whole, and a term may be written in either spelling.
        required = {new.spellings[index] for index in new.pieces}
        self._is_optional = [len(path) > 1 and path not in required for path in self._nodes]
        self._optional = self._tensor(self._is_optional)
        #: 0 for the old tokens that the last column stands for, and minus infinity for all others.
        self.others = torch.full((new.matching.old_size,), -torch.inf, device=device)
        self.others[sorted(new.matching.new_ids.keys() - {*new.firsts})] = 0
        self._known = self.others.clone()
        self._known[sorted({part for parts in new.spellings.values() for part in parts})] = 0

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(np.asarray(values), device=self._device)

    def teach(self, logits: Tensor, ids: Sequence[int]) -> tuple[Choices, Tensor]:
        """Returns the teacher's choices, and its probabilities of the other tokens at each new token.

        `logits` has a row for each old token in the spelling of `ids`.
        """
        spelled = self._new.spell(ids)
        ends = [end - 1 for end in accumulate(map(len, spelled))]
        # A token that the new vocabulary dropped is out of the question.
        probabilities = (logits[:, : len(self._known)] + self._known).softmax(1)
        old_ids = [part for parts in spelled for part in parts]
        taken = probabilities[range(len(old_ids) - 1), old_ids[1:]].tolist()
        forks: list[tuple[int, int, int]] = []
        stops: list[tuple[int, int, float]] = []
        for position, (end, parts) in enumerate(zip(ends, [*spelled[1:], ()], strict=True)):
            ways: list[tuple[int, float]] = []
            for depth in range(len(parts) + 1):
                if (node := self._nodes.get(parts[:depth], -1)) not in self._branches:
                    break
                ways = [
                    (stop, carry * taken[end + depth - 1]) for stop, carry in ways if self._is_optional[node]
                ]
                ways += [(node, 1.0)] * (parts[:depth] in self._tokens)
                stops += [(len(forks), *way) for way in ways]
                forks.append((position, end + depth, node))
        positions, places, nodes = zip(*forks, strict=True)
        fork = self._tensor(np.repeat(np.arange(len(forks)), [self._branches[n].shape[1] for n in nodes]))
        tokens, children = self._tensor(np.concatenate([self._branches[node] for node in nodes], axis=1))
        chosen = probabilities[self._tensor(places)[fork], tokens]
        reached, stop, carry = (torch.tensor(each, device=self._device) for each in zip(*stops, strict=True))
        choices = Choices(self._tensor(positions), reached, stop, carry, fork, children, chosen)
        return choices, probabilities[ends] * self.others.exp()

    def fork_loss(self, logits: Tensor, choices: Choices) -> Tensor:
        """Sums the KL divergences at the forks. `logits` is [position, column]."""
        position, reached, stop, carry, fork, node, wanted = choices
        probabilities = logits.softmax(1)
        empty = probabilities.new_zeros(len(logits), len(self._nodes))
        stopping = empty.index_add(1, self._node_of, probabilities)[position[reached], stop] * carry
        under = empty.index_add(1, self._above, probabilities[:, self._columns])[position[fork], node]

        def by_fork(values: Tensor, forks: Tensor = fork) -> Tensor:
            return logits.new_zeros(len(position)).index_add(0, forks, values)

        stopping = by_fork(stopping, reached)

        # After stopping at an old token, the student is taken to go on as the teacher does. That counts
        # towards an optional branch, and is a mistake on any other, whose token must be written whole.
        spelled_out = wanted * self._optional[node]
        total = (by_fork(under) + stopping).clamp(min=_TINY)
        branches = (under + stopping[fork] * spelled_out) / total[fork]
        rest = stopping * (1 - by_fork(spelled_out)) / total
        wanted_rest = (1 - by_fork(wanted)).clamp(min=0) * (by_fork(carry, reached) > 0)
        return _divergence(wanted, branches) + _divergence(wanted_rest, rest)

    def other_loss(self, logits: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the KL divergence among the tokens of the last column, and that column's logits."""
        logits = logits[:, : len(self.others)]
        joint, share = (logits + self.others).logsumexp(1), wanted.sum(1)
        entropy = torch.xlogy(share, share).sum() - torch.xlogy(wanted, wanted).sum()
        return (share * joint).sum() - (wanted * logits).sum() - entropy, joint


def _divergence(wanted: Tensor, given: Tensor) -> Tensor:
    return (torch.xlogy(wanted, wanted) - wanted * given.clamp(min=_TINY).log()).sum()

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
#: Stands for an old token that has no probability.
_NEVER = -1


def state_loss(student: Tensor, teacher: Tensor, lengths: bool = False) -> Tensor:
    """Sums the distances between states, each [position, width], after Dobler et al., "Token Distillation".

    Every layer normalises the state that it reads, so only directions are compared, unless `lengths` is set.
    The distance is not squared, except near zero, so that a few badly read tokens do not take over.
    """
    scaled = student / teacher.norm(dim=-1, keepdim=True) if lengths else normalize(student, dim=-1)
    squares = (scaled - normalize(teacher, dim=-1)).square().sum(-1)
    return ((squares + 0.05**2).sqrt() - 0.05).sum()


class Choices(NamedTuple):
    """What the teacher does at each fork of the trie that one row of text passes."""

    #: For each fork, the student's position and the node.
    position: Tensor
    parent: Tensor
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
    all other tokens together. A term is written in old tokens, so its column is on a branch that the teacher
    never takes.
    """

    def __init__(self, new: NewTokens, device: torch.device) -> None:
        self._new, self._device = new, device
        spellings = ((_NEVER,) if index in new.of_terms else parts for index, parts in new.spellings.items())
        paths = [*((first,) for first in new.firsts), *spellings, ()]
        self._nodes: dict[tuple[int, ...], int] = {(): 0}
        self._children: dict[int, list[tuple[int, int]]] = {}
        for path in paths:
            for end in range(1, len(path) + 1):
                if path[:end] not in self._nodes:
                    self._nodes[path[:end]] = node = len(self._nodes)
                    self._children.setdefault(self._nodes[path[: end - 1]], []).append((path[end - 1], node))
        self._branches = {node: np.array(each).T for node, each in self._children.items()}
        self._node_of = self._tensor([self._nodes[path] for path in paths])
        pairs = [
            (column, self._nodes[path[:end]])
            for column, path in enumerate(paths)
            for end in range(1, len(path) + 1)
        ]
        self._columns, self._above = self._tensor(pairs).T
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
        forks: list[tuple[int, int, int]] = []
        for position, (end, parts) in enumerate(zip(ends, [*spelled[1:], ()], strict=True)):
            path = (self._nodes.get(parts[:depth]) for depth in range(len(parts) + 1))
            forks += [
                (position, end + depth, node) for depth, node in enumerate(path) if node in self._branches
            ]
        positions, places, nodes = zip(*forks, strict=True)
        fork = self._tensor(np.repeat(np.arange(len(forks)), [self._branches[n].shape[1] for n in nodes]))
        tokens, children = self._tensor(np.concatenate([self._branches[node] for node in nodes], axis=1))
        chosen = probabilities[self._tensor(places)[fork], tokens] * (tokens != _NEVER)
        choices = Choices(self._tensor(positions), self._tensor(nodes), fork, children, chosen)
        return choices, probabilities[ends] * self.others.exp()

    def fork_loss(self, logits: Tensor, choices: Choices) -> Tensor:
        """Sums the KL divergences at the forks. `logits` is [position, column]."""
        position, parent, fork, node, wanted = choices
        probabilities = logits.softmax(1)
        empty = probabilities.new_zeros(len(logits), len(self._nodes))
        stopping = empty.index_add(1, self._node_of, probabilities)[position, parent]
        under = empty.index_add(1, self._above, probabilities[:, self._columns])[position[fork], node]
        total = stopping.index_add(0, fork, under).clamp(min=_TINY)
        # Where the teacher takes no branch, the student must stop at the fork, if that is a token.
        wanted_stop = torch.isin(parent, self._node_of) * (
            1 - torch.zeros_like(total).index_add(0, fork, wanted)
        )
        return _divergence(wanted, under / total[fork]) + _divergence(
            wanted_stop.clamp(min=0), stopping / total
        )

    def other_loss(self, logits: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the KL divergence among the tokens of the last column, and that column's logits."""
        logits = logits[:, : len(self.others)]
        joint, share = (logits + self.others).logsumexp(1), wanted.sum(1)
        entropy = torch.xlogy(share, share).sum() - torch.xlogy(wanted, wanted).sum()
        return (share * joint).sum() - (wanted * logits).sum() - entropy, joint


def _divergence(wanted: Tensor, given: Tensor) -> Tensor:
    return (torch.xlogy(wanted, wanted) - wanted * given.clamp(min=_TINY).log()).sum()

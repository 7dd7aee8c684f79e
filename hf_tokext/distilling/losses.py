"""The two losses: the student must give the teacher's probabilities, and its hidden states."""

from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..comparing.network import Rows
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


class Trie:
    """The new tokens' old spellings as a tree, which compares probabilities across the two vocabularies.

    The teacher writes a new token as several old ones. At each fork on the way, its probability for a branch
    must be the student's, summed over the tokens under that branch. The loss is the KL divergence between the
    two (Hinton et al., "Distilling the Knowledge in a Neural Network"), summed over the forks, which is the
    chain rule for the KL divergence between texts.

    The student has a column for each of `new.columns`, and a last one for all other tokens together. A term
    is written in old tokens, so its column is on a branch that the teacher never takes.
    """

    def __init__(self, new: NewTokens, device: torch.device) -> None:
        self._new, self._device = new, device
        spellings = ((_NEVER,) if index in new.of_terms else parts for index, parts in new.spellings.items())
        paths = [*((first,) for first in new.firsts), *spellings, ()]
        self._nodes: dict[tuple[int, ...], int] = {(): 0}
        children: dict[int, list[tuple[int, int]]] = {}
        for path in paths:
            for end in range(1, len(path) + 1):
                if path[:end] not in self._nodes:
                    self._nodes[path[:end]] = node = len(self._nodes)
                    children.setdefault(self._nodes[path[: end - 1]], []).append((path[end - 1], node))
        self._branches = {node: np.array(each).T for node, each in children.items()}
        self._node_of = self._tensor([self._nodes[path] for path in paths])
        pairs = [
            (column, self._nodes[path[:end]])
            for column, path in enumerate(paths)
            for end in range(1, len(path) + 1)
        ]
        self._columns, self._above = self._tensor(pairs).T
        #: 0 for the old tokens that the last column stands for, and minus infinity for all others.
        self._others = torch.full((new.matching.old_size,), -torch.inf, device=device)
        self._others[sorted(new.matching.new_ids.keys() - {*new.firsts})] = 0
        self._known = self._others.clone()
        self._known[sorted({part for parts in new.spellings.values() for part in parts})] = 0

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(np.asarray(values), device=self._device)

    def loss(self, rows: Rows, teacher: Tensor, old: Tensor, columns: Tensor) -> Tensor:
        """Sums the KL divergences after each new id in `rows`.

        `teacher` has the teacher's logits after each old id that spells the rows. `old` and `columns` have
        the student's logits after each new id, for the old tokens and for `new.columns`.
        """
        spelled = [self._new.spell(row) for row in rows]
        ends = [end - 1 for end in accumulate(map(len, chain(*spelled)))]
        forks: list[tuple[int, int, int]] = []
        for position, parts in enumerate(parts for row in spelled for parts in (*row[1:], ())):
            path = enumerate(self._nodes.get(parts[:depth]) for depth in range(len(parts) + 1))
            forks += [(position, ends[position] + at, node) for at, node in path if node in self._branches]
        # A token that the new vocabulary dropped is out of the question.
        taught = (teacher[:, : len(self._known)] + self._known).softmax(1)

        # The tokens of the last column are compared among themselves, as a fork of their own.
        wanted, old = taught[ends] * self._others.exp(), old[:, : len(self._others)]
        joint, share = (old + self._others).logsumexp(1), wanted.sum(1)
        entropy = torch.xlogy(share, share).sum() - torch.xlogy(wanted, wanted).sum()
        among_others = (share * joint).sum() - (wanted * old).sum() - entropy
        given = torch.cat([columns, joint[:, None]], 1).softmax(1)
        return among_others + self._at_forks(forks, taught, given)

    def _at_forks(self, forks: list[tuple[int, int, int]], taught: Tensor, given: Tensor) -> Tensor:
        """A fork has its position in the student's probabilities, that in the teacher's, and its node."""
        position, place, parent = self._tensor(forks).T
        branches = [self._branches[node] for *_, node in forks]
        fork = self._tensor(np.repeat(np.arange(len(forks)), [each.shape[1] for each in branches]))
        token, node = self._tensor(np.concatenate(branches, axis=1))
        wanted = taught[place[fork], token] * (token != _NEVER)
        empty = given.new_zeros(len(given), len(self._nodes))
        stopping = empty.index_add(1, self._node_of, given)[position, parent]
        under = empty.index_add(1, self._above, given[:, self._columns])[position[fork], node]
        total = stopping.index_add(0, fork, under).clamp(min=_TINY)
        # Where the teacher takes no branch, the student must stop at the fork, if that is a token.
        rest = (1 - torch.zeros_like(total).index_add(0, fork, wanted)).clamp(min=0)
        stops = _divergence(torch.isin(parent, self._node_of) * rest, stopping / total)
        return _divergence(wanted, under / total[fork]) + stops


def _divergence(wanted: Tensor, given: Tensor) -> Tensor:
    return (torch.xlogy(wanted, wanted) - wanted * given.clamp(min=_TINY).log()).sum()

"""What the head should predict in the new vocabulary: the base's own prediction, shared out and corrected."""

from typing import Literal, NamedTuple

import numpy as np
import torch

from .frozen_model import FrozenModel
from .merged_pairs import MergedPairs
from .ngrams import Trigrams
from .training_data import TrainingData

#: Extra loss on tokens that the tokenizer never puts after the last one. Each that is written wastes a step.
_MERGED_PENALTY = 5.0
#: A wrong " of the" spoils an answer, where a needless " of" costs one step. So in a chat, this share
#: of a new token's target goes to its first old token, and greedy search takes it only when it is sure.
_CAUTION = 0.4
_TINY = 1e-20


class Positions(NamedTuple):
    """Places in a text, with all that training the head needs to know of each."""

    states: torch.Tensor
    #: The logit of all old tokens that have no column of their own, together.
    rest: torch.Tensor
    #: The last token and the one before it.
    contexts: torch.Tensor
    #: The column of the token that came next.
    following: torch.Tensor
    #: False in text that the base wrote, of which the corpus's trigrams know nothing.
    in_corpus: torch.Tensor
    in_chat: torch.Tensor

    def take(self, index: torch.Tensor) -> "Positions":
        return Positions(*(field[index] for field in self))


class Targets:
    """Its columns are the old tokens that spell new ones, then the new tokens, then one for all the rest.

    A group is an old token with the new tokens that begin with it. The base knows how likely each group is.
    """

    def __init__(self, model: FrozenModel, data: TrainingData) -> None:
        self._model, device = model, model.device
        self.old_ids = np.unique([part for spelling in data.spellings for part in spelling] or [0])
        ids = np.concatenate([self.old_ids, np.arange(data.first, data.size)])
        self._columns = np.full(data.size, len(ids))
        self._columns[ids] = range(len(ids))
        old = len(self.old_ids)
        firsts = [self._columns[spelling[0]] if spelling else old for spelling in data.spellings]
        self.groups = torch.tensor([*range(old), *firsts, old], device=device)
        kept = np.isin(np.arange(data.size), data.columns)
        self._in_rest = torch.from_numpy((kept & (self._columns == len(ids)))[: data.first]).to(device)
        self._kept = np.append(kept[ids], True)

        counts = torch.from_numpy(np.bincount(self._columns[data.ids], minlength=len(ids) + 1) + 0.3)
        counts = counts.float().to(device)[None]
        #: Each column's share of the uses of its group.
        self.shares = (counts / self._by_group(counts)[:, self.groups])[0]
        self.base_rows, self._base_bias = model.old_outputs(self.old_ids)
        self._bias = torch.cat([self._base_bias, model.old_outputs(data.parts_at(0))[1]])
        self._merged = MergedPairs(data)
        #: The trigrams' share of the target. The base has the rest.
        self.trigram_weight = 0.5

    def count(self, ids: np.ndarray) -> None:
        """Makes the trigrams. The text must not hold the positions that are trained on."""
        self._trigrams = Trigrams(ids, self._columns)

    def positions(self, rows: list[list[int]], kind: Literal["corpus", "prose", "chat"]) -> Positions:
        """Runs the model on the rows, with the input rows that it has now."""
        model, skipped = self._model, len(self._model.start) - 1
        read = model.head_inputs([row[:-1] for row in rows])
        states = torch.cat([each[skipped : len(row) - 1] for each, row in zip(read, rows, strict=True)])
        places = [(row, at) for row in rows for at in range(skipped, len(row) - 1)]
        contexts = [(row[at], row[max(at - 1, 0)]) for row, at in places]
        following = self._columns[[row[at + 1] for row, at in places]]
        flags = ([kind == each] * len(places) for each in ("corpus", "chat"))
        known = (torch.tensor(each, device=model.device) for each in (contexts, following, *flags))
        return Positions(states, model.joint_logit(states, self._in_rest), *known)

    def weigh_teachers(self, sample: Positions) -> None:
        """Finds the mix of base and trigrams that best predicts the sample, by expectation maximisation."""
        allowed = self._allowed(sample)
        trigrams = self._trigram_probabilities(sample, allowed)
        shares = self.shares * allowed
        base = (self._base_groups(sample, allowed) / (self._by_group(shares) + _TINY))[
            :, self.groups
        ] * shares
        first, second = (each.gather(1, sample.following[:, None]) + _TINY for each in (trigrams, base))
        weight = 0.5
        for _ in range(30):
            weight = float((weight * first / (weight * first + (1 - weight) * second)).mean())
        self.trigram_weight = weight

    def errors(self, batch: Positions, rows: torch.Tensor) -> torch.Tensor:
        """The gradient of the loss for each logit that `rows` give.

        Groups are taught by the base and the trigrams. The choice within a group is taught by the trigrams
        and by the token that really came, since the base would have to read on to tell it.
        """
        allowed, groups = self._allowed(batch), self.groups
        logits = torch.cat([batch.states @ rows.T + self._bias, batch.rest[:, None]], dim=1)
        predicted = logits.masked_fill_(~torch.from_numpy(self._kept).to(rows.device), -torch.inf).softmax(1)
        possible = predicted * allowed + _TINY
        trigrams = self._trigram_probabilities(batch, allowed)
        trigram_groups = self._by_group(trigrams)

        weight = self.trigram_weight * batch.in_corpus[:, None]
        wanted = torch.lerp(self._base_groups(batch, allowed), trigram_groups, weight)
        by_trigrams = wanted * (1 + weight) / 2 * batch.in_corpus[:, None]
        by_text = (1 - weight) / 2
        # What no teacher shares out follows the prediction itself, which leaves the choice as it is.
        by_itself = (wanted - by_trigrams).scatter_add_(1, groups[batch.following, None], -by_text)
        errors = predicted - possible * (by_itself / self._by_group(possible))[:, groups]
        errors -= trigrams * (by_trigrams / (trigram_groups + _TINY))[:, groups]
        following = batch.following[:, None]
        is_new = (following >= len(self.old_ids)) & (groups[following] < len(self.old_ids))
        cautious = _CAUTION * by_text * (is_new & batch.in_chat[:, None])
        errors.scatter_add_(1, following, cautious - by_text).scatter_add_(1, groups[following], -cautious)
        wasted = predicted * ~allowed
        errors += _MERGED_PENALTY * (wasted - predicted * wasted.sum(1, keepdim=True))
        return errors[:, :-1]

    def _by_group(self, values: torch.Tensor) -> torch.Tensor:
        return values.new_zeros(len(values), len(self.old_ids) + 1).index_add_(1, self.groups, values)

    def _allowed(self, batch: Positions) -> torch.Tensor:
        """A chat allows every token, since a cautious " of" must be able to go on with the article."""
        allowed, last = np.tile(self._kept, (len(batch.states), 1)), batch.contexts[:, 0].tolist()
        for at in (~batch.in_chat).nonzero()[:, 0].tolist():
            allowed[at, self._columns[self._merged.never_after(last[at])]] = False
        result = torch.from_numpy(allowed).to(batch.states.device)
        return result.scatter_(1, batch.following[:, None], True)

    def _base_groups(self, batch: Positions, allowed: torch.Tensor) -> torch.Tensor:
        logits = torch.cat([batch.states @ self.base_rows.T + self._base_bias, batch.rest[:, None]], dim=1)
        groups = logits.softmax(1) * self._by_group(self.shares * allowed)
        return groups / (groups.sum(1, keepdim=True) + _TINY)

    def _trigram_probabilities(self, batch: Positions, allowed: torch.Tensor) -> torch.Tensor:
        result = torch.from_numpy(self._trigrams.predict(batch.contexts.tolist())).to(batch.states) * allowed
        return result / result.sum(1, keepdim=True)

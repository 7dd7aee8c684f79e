"""The loss of the head: its prediction in the new vocabulary, against the base's, the trigrams' and the text.

A prediction has a column for each of `TokenIds.fitted`, and a last one for all other tokens together. A group
is an old token with the new tokens that begin with it. The base knows how likely each group is, but would
have to read on to choose within one.
"""

from collections import defaultdict
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .frozen_model import FrozenModel
from .training_data import FitText, TrainingData

#: Extra loss on tokens that the tokenizer never puts after the last one. Each that is written wastes a step.
_MERGED_PENALTY = 5.0
#: A wrong " of the" spoils an answer, where a needless " of" costs one step. So in the base's own chats, this
#: share of a new token's target goes to its first old token, and greedy search takes it only when it is sure.
_CAUTION = 0.4
#: Sampling at a low temperature picks shorter tokens than the corpus has. So in a language that is new to the
#: base, a new token's logit gains the first for each mean token length that it has, up to the second.
_LENGTH_BONUS, _MOST_BONUS = 0.3, 0.75
#: The language of an answer is settled by so many tokens.
OPENING_TOKENS = 3
_TINY = 1e-20


class Kind(IntEnum):
    """Says where a text is from. The corpus's trigrams know nothing of the last two kinds."""

    CORPUS = 0
    CORPUS_CHAT = 1
    ENGLISH = 2
    OWN_CHAT = 3


class Positions(NamedTuple):
    """Places in texts, with all that training the head needs to know of each."""

    states: Tensor
    #: The logit of the last column.
    rest: Tensor
    #: The ids of the last two tokens, and the column of the one that came next.
    before_last: Tensor
    last: Tensor
    following: Tensor
    kind: Tensor
    #: Whether that token is among the first of an answer.
    opens_answer: Tensor

    def take(self, index: Tensor) -> "Positions":
        return Positions(*(field[index] for field in self))


def joined(parts: list[Positions]) -> Positions:
    return Positions(*map(torch.cat, zip(*parts, strict=True)))


class Trigrams:
    """An interpolated Kneser-Ney model.

    The network has time to read a few percent of a corpus, and counting reads all of it in seconds. The
    distribution at each position is a target for every new row at once, where the text names only one.
    """

    def __init__(self, ids: np.ndarray, columns: np.ndarray, device: torch.device) -> None:
        """Counts the text `ids`. The probability of id i goes to column `columns[i]` of a prediction."""
        self._size, self._width = size, width = len(columns), int(columns.max()) + 1
        keys = (ids[:-2] * size + ids[1:-1]) * width + columns[ids[2:]]
        trigrams, counts = np.unique(keys, return_counts=True)
        bigrams, contexts = np.unique(trigrams % (size * width), return_counts=True)
        self._tables = []
        for keys, seen in ((bigrams, contexts), (trigrams, counts)):
            context = np.unique(keys // width, return_inverse=True)[1]
            discounted = (seen - np.minimum(0.8 * seen, 1.3)) / np.bincount(context, seen)[context]
            self._tables.append((torch.tensor(keys).to(device), torch.tensor(discounted).float().to(device)))
        unigrams = np.bincount(bigrams % width, minlength=width) + 0.02
        self._unigrams = torch.tensor(unigrams / unigrams.sum()).float().to(device)

    def predict(self, before_last: Tensor, last: Tensor) -> Tensor:
        """Returns a row of probabilities for each pair of ids."""
        result = self._unigrams.repeat(len(last), 1)
        contexts = last, before_last * self._size + last
        for context, (keys, discounted) in zip(contexts, self._tables, strict=True):
            start, end = (torch.searchsorted(keys, (context + step) * self._width) for step in (0, 1))
            rows = torch.repeat_interleave(end - start)
            entries = torch.arange(len(rows), device=rows.device) + (end - (end - start).cumsum(0))[rows]
            seen = discounted[entries]
            result *= 1 - seen.new_zeros(len(last)).index_add_(0, rows, seen)[:, None]
            result.view(-1).index_add_(0, keys[entries] + (rows - context[rows]) * self._width, seen)
        return result


class MergedPairs:
    """Tells which tokens never follow which, because the tokenizer would have merged across them.

    With a token for " of the", neither " the" nor " the first" can follow " of". New tokens are taken to be
    in the order of their merges. That holds for BPE and only roughly for other models, so a pair that occurs
    in the corpus is always allowed.
    """

    def __init__(self, data: TrainingData) -> None:
        tokens = self._tokens = data.tokens
        self._parts = {index: tokens.spellings.get(index, (index,)) for index in tokens.fitted.tolist()}
        spellings = set(self._parts.values())
        self._starting_with: dict[tuple[int, ...], list[int]] = defaultdict(list)
        #: By the left side of a merge: the token that it makes, and its right side.
        self._merges: dict[tuple[int, ...], list[tuple[int, tuple[int, ...]]]] = defaultdict(list)
        for token, parts in self._parts.items():
            for cut in range(1, len(parts) + 1):
                self._starting_with[parts[:cut]].append(token)
                if cut < len(parts) and parts[:cut] in spellings and parts[cut:] in spellings:
                    self._merges[parts[:cut]].append((token, parts[cut:]))
        self._seen = np.unique(data.ids[:-1] * tokens.size + data.ids[1:])
        self._found: dict[int, np.ndarray] = {}

    def never_after(self, token: int) -> np.ndarray:
        """Returns the places in `TokenIds.fitted` of the tokens that cannot follow this id."""
        if token not in self._found:
            parts, size = self._parts.get(token, ()), self._tokens.size
            merged = {
                following
                for cut in range(len(parts))
                for made, right in self._merges.get(parts[cut:], ())
                if cut == 0 or made < token
                for following in self._starting_with[right]
                if made < following or self._parts[following] == right
            }
            start, end = self._seen.searchsorted([token * size, (token + 1) * size])
            merged.difference_update((self._seen[start:end] % size).tolist())
            self._found[token] = self._tokens.places[list(merged)]
        return self._found[token]


class Targets:
    def __init__(self, model: FrozenModel, data: TrainingData) -> None:
        self._model, tokens = model, data.tokens
        self._tokens, self._old = tokens, tokens.old_count
        self._fitted = self._tensor(tokens.fitted)
        #: The group of each column, which is the column of its first old token. The last column is its own.
        self.groups = self._tensor([*range(self._old), *tokens.parts_at(0), self._old])
        self._rest = self._tensor(np.flatnonzero(tokens.in_new & (tokens.places == len(tokens.fitted))))
        self._present = np.append(tokens.in_new[tokens.fitted], True)
        self._barrier = self._tensor(self._present).float().log()
        counts = self._tensor(np.bincount(tokens.places, data.counts) + 0.3, torch.float32)[None]
        #: Each column's share of the uses of its group.
        self.shares = (counts / self._by_group(counts)[:, self.groups])[0]
        self._trigrams, self._merged = Trigrams(data.ids, tokens.places, model.device), MergedPairs(data)
        #: Whether the corpus is mostly written in new tokens, as a language is that the base had few for.
        self._new_language = bool(data.counts[tokens.first :].sum() > len(data.ids) / 2)
        lengths = tokens.lengths / np.average(tokens.lengths, weights=data.counts)
        bonus = np.minimum(_LENGTH_BONUS * lengths, _MOST_BONUS)
        self.bonus = self._tensor((bonus * ~tokens.in_old * self._new_language)[tokens.fitted], torch.float32)
        #: The trigrams' share of the target on the corpus. The base has the remainder.
        self.trigram_weight = 0.5

    def _tensor(self, values: object, dtype: torch.dtype | None = None) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=self._model.device)

    def positions(self, texts: list[FitText], kind: Kind) -> Positions:
        """Runs the model on the texts, with the input rows that it has now."""
        read = self._model.read([text.ids[:-1] for text in texts]).to(self._model.dtype)
        places = [(row, at) for row, text in enumerate(texts) for at in range(text.given, len(text.ids))]
        rows, ats = self._tensor(places).T
        states = read[rows, ats - 1]
        ids = np.array([[texts[row].ids[max(at - back, 0)] for back in (2, 1, 0)] for row, at in places])
        in_chat = kind in (Kind.CORPUS_CHAT, Kind.OWN_CHAT)
        opens = [in_chat and at < texts[row].given + OPENING_TOKENS for row, at in places]
        known = (ids[:, 0], ids[:, 1], self._tokens.places[ids[:, 2]], [kind] * len(places), opens)
        return Positions(states, self._model.joint_logit(states, self._rest), *map(self._tensor, known))

    def weigh_teachers(self, held_out: Positions) -> None:
        """Finds the mix of base and trigrams that best predicts each group, by expectation maximisation."""
        allowed, group = self._allowed(held_out), self.groups[held_out.following, None]
        trigrams = self._by_group(self._by_trigrams(held_out, allowed)).gather(1, group) + _TINY
        base = self._by_base(held_out, allowed).gather(1, group) + _TINY
        weight = 0.5
        for _ in range(30):
            weight = float((weight * trigrams / torch.lerp(base, trigrams, weight)).mean())
        self.trigram_weight = weight

    def surprise(self, batch: Positions, rows: Tensor) -> float:
        """Returns the cross-entropy of the tokens that really came."""
        return float(torch.nn.functional.cross_entropy(self._logits(batch, rows), batch.following))

    def loss(self, batch: Positions, rows: Tensor) -> Tensor:
        """Returns the mean loss of these output rows, in three parts.

        The base and the trigrams teach the choice of a group. The trigrams and the token that really came
        teach the choice within it. A token that the tokenizer would have merged with the last is penalised.
        """
        allowed = self._allowed(batch)
        with torch.no_grad():
            wanted_groups, wanted_within = self._wanted(batch, allowed)
        predicted = (self._logits(batch, rows) + self._barrier).softmax(1) * allowed + _TINY
        groups = self._by_group(predicted)
        # The log of a token's share of its group is its own log less that of the group.
        group_loss = -((wanted_groups - self._by_group(wanted_within)) * groups.log()).sum(1)
        token_loss = -(wanted_within * predicted.log()).sum(1)
        return (group_loss + token_loss + _MERGED_PENALTY * (1 - groups.sum(1))).mean()

    def _wanted(self, batch: Positions, allowed: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the weight of each group in the loss, and that of each token's share of its group."""
        kind, following = batch.kind[:, None], batch.following[:, None]
        from_corpus = kind <= Kind.CORPUS_CHAT
        # In a chat the base has half of the weight or more, since only it knows when to stop.
        weight = self.trigram_weight * from_corpus / (1 + (kind == Kind.CORPUS_CHAT))
        trigrams = self._by_trigrams(batch, allowed)
        trigram_groups = self._by_group(trigrams)
        groups = torch.lerp(self._by_base(batch, allowed), trigram_groups, weight)
        by_text = (1 - weight) / 2
        by_trigrams = groups * (1 - by_text) * from_corpus
        within = trigrams.mul_((by_trigrams / (trigram_groups + _TINY)).index_select(1, self.groups))
        first = torch.where(following < len(self._fitted), self.groups[following], following)
        cautious = _CAUTION * by_text * (kind == Kind.OWN_CHAT)
        return groups, within.scatter_add_(1, following, by_text - cautious).scatter_add_(1, first, cautious)

    def _logits(self, batch: Positions, rows: Tensor) -> Tensor:
        """Returns the logits of the first columns, which have these rows, and then of the last."""
        output = self._model.head_output(batch.states, rows, self._fitted[: len(rows)])
        return torch.cat([self._model.logits(output), batch.rest[:, None]], dim=1)

    def _by_group(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(values), self._old + 1).index_add(1, self.groups, values)

    def _allowed(self, batch: Positions) -> Tensor:
        """Says which tokens may follow at each place.

        The base's own chats allow every token, so that a cautious " of" can go on with " the".
        """
        allowed, last = np.tile(self._present, (len(batch.last), 1)), batch.last.tolist()
        for at in (batch.kind != Kind.OWN_CHAT).nonzero()[:, 0].tolist():
            allowed[at, self._merged.never_after(last[at])] = False
        # An answer in the corpus's language can begin with any of thousands of tokens, and an English one
        # with a few. Greedy search would take the English one, even where English is less likely.
        opens = (batch.opens_answer & (batch.kind == Kind.CORPUS_CHAT)).cpu().numpy()
        allowed[opens & self._new_language, -1] = False
        return self._tensor(allowed).float().scatter_(1, batch.following[:, None], 1)

    def _by_base(self, batch: Positions, allowed: Tensor) -> Tensor:
        """Returns the probability of each group."""
        groups = self._logits(batch, self._model.start.outputs[: self._old]).softmax(1)
        groups *= self._by_group(self.shares * allowed)
        return groups / (groups.sum(1, keepdim=True) + _TINY)

    def _by_trigrams(self, batch: Positions, allowed: Tensor) -> Tensor:
        """Returns the probability of each column."""
        columns = self._trigrams.predict(batch.before_last, batch.last).mul_(allowed)
        return columns.div_(columns.sum(1, keepdim=True))

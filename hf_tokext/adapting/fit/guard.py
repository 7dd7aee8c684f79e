"""Measures what a fit costs on English and on the base's own chats, and takes part of it back if it must."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from ...errors import TokextError
from .frozen_model import FrozenModel, Rows
from .output_rows import StateSpace
from .rehearsal import Rehearsal
from .training_data import TextPair

#: Nothing is written that loses more than the limit. The aim is lower, since other English may fare worse.
_LIMIT, _AIM = 0.01, 0.005
#: The new tokenizer counts as changing a kind of text if it replaces more than this share of its tokens.
_MOST_REPLACED = 0.01


class _Retreat(NamedTuple):
    """How far new logits are lowered in English, and the shares of the fit that old and new rows keep."""

    lowering: float
    old_share: float
    new_share: float


#: From the mildest to the last, in which old rows are the base's and each new row is their mean.
_RETREATS = [
    _Retreat(*each)
    for each in ((0, 1, 1), (2, 1, 1), (5, 1, 1), (8, 0.6, 1), (8, 0, 1), (8, 0, 0.5), (8, 0, 0), (0, 0, 0))
]


@dataclass(frozen=True)
class Harm:
    """What the result costs on one kind of text that the corpus lacks."""

    #: The result's bits over the base's, less 1.
    loss: float
    #: Whether the loss was held under 1%. It cannot be where the new tokenizer itself changes this text.
    guarded: bool


class Guarded(NamedTuple):
    rows: Rows
    english: Harm | None
    chats: Harm | None
    taken_back: bool


class Guard:
    def __init__(self, model: FrozenModel, rehearsal: Rehearsal, old_count: int) -> None:
        """Scores the base, so `model` must still have its own rows."""
        self._model, self._old = model, old_count
        self._kinds = [
            [(pair, model.bits(pair.old, new=False)) for pair in pairs]
            for pairs in (rehearsal.english, rehearsal.chats)
        ]

    def protect(self, rows: Rows, space: StateSpace) -> Guarded:
        """Returns as much of the fit as does no harm, and leaves the model with those rows."""
        tried = []
        for retreat in _RETREATS:
            self._model.set_rows(self._retreated(rows, space, retreat))
            (english, english_loss), (chats, chat_loss) = map(self._measure, self._kinds)
            # NaN stays NaN here, and then passes no comparison.
            worst = float(torch.tensor([english_loss, chat_loss]).max())
            tried.append((worst, retreat, english, chats))
            if worst <= _AIM:
                break
        else:
            if not (tried := [each for each in tried if each[0] < _LIMIT][:1]):
                raise TokextError(
                    f"The new tokens cost this model more than {_LIMIT:.0%} on English, however much of "
                    "the fit is taken back. Give it more --minutes, or leave out --corpus and fine-tune."
                )
        _, retreat, english, chats = tried[-1]
        rows = self._retreated(rows, space, retreat)
        self._model.set_rows(rows)
        return Guarded(rows, english, chats, retreat != _RETREATS[0])

    def _retreated(self, rows: Rows, space: StateSpace, retreat: _Retreat) -> Rows:
        if retreat == _RETREATS[0]:
            return rows
        model, fitted = self._model, rows.outputs
        # The old rows' mean logits in English go back to the base's, which costs the corpus little.
        change = (fitted - model.start.outputs)[: self._old] * retreat.old_share
        old = (
            model.start.outputs[: self._old]
            + change
            - (change @ space.english_mean).outer(space.english_bias)
        )
        new = model.mean_output.lerp(fitted[self._old :], retreat.new_share)
        outputs = torch.cat([old, new - retreat.lowering * space.english_bias])
        return Rows(outputs if model.tied else rows.inputs, outputs)

    def _measure(self, texts: list[tuple[TextPair, float]]) -> tuple[Harm | None, float]:
        """Returns the harm on all of these texts, and the loss on those that the guard answers for."""
        if not texts:
            return None, 0.0
        bits = torch.tensor([(base, self._model.bits(pair.new, new=True)) for pair, base in texts])
        same = torch.tensor([pair.old == pair.new for pair, _ in texts])
        replaced = sum(len(set(pair.old.ids) ^ set(pair.new.ids)) for pair, _ in texts) / 2
        guarded = bool(same.any()) and replaced <= _MOST_REPLACED * sum(
            len(pair.old.ids) for pair, _ in texts
        )
        base, result = (bits[same] if guarded else bits).sum(0).tolist()
        loss = result / base - 1
        return Harm(loss, guarded), loss if guarded else 0.0

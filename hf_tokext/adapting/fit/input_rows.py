"""Trains input rows, so that the model reads a new token as it read the old tokens that spell it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from .frozen_model import FrozenModel
from .training_data import FitText, TrainingData

#: A first input row is the state after this share of the layers, made so many times as long.
_START_DEPTH, _START_LENGTH = 0.2, 2.0
_CORRECTIONS = 0.7, 0.7
#: States are compared after a share of the layers that rises from the first to the second. Shallow steps are
#: cheaper, and deep ones teach what is left.
_DEPTHS = 0.45, 0.85
#: A step's length, as a share of the row's. It falls for a token that has had more than so many steps.
_RATE, _SETTLING_VISITS = 0.08, 20
#: How much of a step is passed on to tokens that begin or end alike.
_SHARING = 1.5


class InputTrainer:
    """Distils input rows: deep in the model, each state must be the one that the old spelling gives."""

    def __init__(self, model: FrozenModel, data: TrainingData) -> None:
        self._model, self._data, self._tokens = model, data, data.tokens
        self._old = old = data.tokens.old_count
        self._momentum = torch.zeros_like(model.start.inputs[old:])
        self._visits = self._momentum.new_zeros(len(self._momentum), 1)
        ends = [normalize(model.start.inputs[data.tokens.parts_at(at)] - model.mean_input) for at in (0, -1)]
        self._features = (torch.cat(ends, dim=1) / math.sqrt(2)).to(model.dtype)

    def from_states(self, inputs: Tensor, batch_size: int) -> Tensor:
        """Makes each new token's row from the base's state at its end, if the model reads those rows better.

        After a few layers the base has put a word together from its parts, and that state can stand in for
        the word. It is many times longer than an old row, so a tied model cannot use it.
        """
        model, layers = self._model, math.ceil(self._model.depth * _START_DEPTH)
        rows = self._data.every_token()

        def mean_states(read: Callable[[list[list[int]], int], Tensor]) -> Tensor:
            """Returns each new token's mean state in the corpus, which is NaN for a token that it lacks."""
            sums, counts = torch.zeros_like(self._momentum), torch.zeros_like(self._visits)
            for start in range(0, len(rows), batch_size):
                batch = rows[start : start + batch_size]
                is_new, places = self._new_tokens(batch)
                sums.index_add_(0, places, read(batch, layers)[:, : is_new.shape[1]][is_new].float())
                counts[:, 0] += torch.bincount(places, minlength=len(counts))
            return sums / counts

        # Granite and Gemma multiply a row on its way to the first layer.
        old_ids = self._tokens.fitted[: self._old][:64].tolist()
        entering = model.read([old_ids], 0)[0, : len(old_ids)]
        multiplier = (entering.norm(dim=1) / inputs[: len(old_ids)].norm(dim=1)).nanmedian()
        wanted, states = _START_LENGTH * mean_states(self._base_states), inputs.clone()
        states[self._old :] = torch.where(wanted.isnan(), inputs[self._old :], wanted / multiplier)
        # The first layers add their output to the row, so the row is corrected by the difference.
        for share in _CORRECTIONS:
            model.set_inputs(states)
            states[self._old :] += share * (wanted - mean_states(model.read)).nan_to_num(0) / multiplier
        probe = self._data.snippets(2 * batch_size)
        wanted = self._base_states([text.ids for text in probe], None)
        return min((inputs, states), key=lambda each: float(self._loss(each, probe, wanted, None)))

    def step(self, inputs: Tensor, texts: list[FitText], done: float, room: Tensor | None) -> None:
        """Changes `inputs` in place, within the directions `room`, when the share `done` is done."""
        # The language of an answer is decided in the last layers.
        rise = 1 if texts[0].given > len(self._tokens.opening) else done
        layers = math.ceil(self._model.depth * (_DEPTHS[0] + (_DEPTHS[1] - _DEPTHS[0]) * rise))
        batch = [text.ids for text in texts]
        wanted = self._base_states(batch, layers)
        with self._model.watching_inputs() as embedded:
            self._loss(inputs, texts, wanted, layers).backward()
        is_new, places = self._new_tokens(batch)
        # Each occurrence gets one vote. Raw gradients differ a thousandfold, and the largest lead astray.
        votes = normalize(embedded[0].grad[:, : is_new.shape[1]][is_new].float().nan_to_num(0, 0, 0))
        tokens, slots = places.unique(return_inverse=True)
        directions = votes.new_zeros(len(tokens), votes.shape[1]).index_add_(0, slots, votes)
        directions = normalize(directions if room is None else directions @ room)

        rows = inputs[self._old :]
        self._momentum[tokens] = 0.5 * self._momentum[tokens] + directions
        self._visits[tokens] += 1
        unsettled = (1 + self._visits / _SETTLING_VISITS).rsqrt()
        lengths = _RATE * min(1, 1.5 * (1 - done)) * unsettled * rows.norm(dim=1, keepdim=True)
        rows[tokens] -= lengths[tokens] * self._momentum[tokens]
        # A ridge regression from a token's first and last parts to its step gives every other token one too.
        likeness = self._features @ self._features[tokens].T
        kernel = likeness[tokens].float().cpu() + torch.eye(len(tokens))
        shared = likeness @ torch.linalg.solve(kernel, directions.cpu()).to(likeness)
        rows.addcmul_(shared.float(), lengths * unsettled, value=-_SHARING)

    def _loss(self, inputs: Tensor, texts: list[FitText], wanted: Tensor, layers: int | None) -> Tensor:
        """Returns the distance from the wanted states, from the end of each text's prompt on."""
        self._model.set_inputs(inputs)
        states = self._model.read([text.ids for text in texts], layers)[:, : wanted.shape[1]].float()
        # Every layer normalises the state that it reads, so only its direction is compared.
        distances = (normalize(states, dim=-1) - normalize(wanted, dim=-1)).norm(dim=-1)
        return torch.cat([distances[at, given - 1 : len(ids)] for at, (ids, given) in enumerate(texts)]).sum()

    def _base_states(self, batch: list[list[int]], layers: int | None) -> Tensor:
        """Returns the base's states where each token ends, when it reads the rows in its own tokens."""
        self._model.set_inputs(self._model.start.inputs[: self._old])
        spelled, ends = self._tokens.spelled(batch)
        index = pad_sequence([torch.tensor(row) for row in ends], batch_first=True)
        return self._model.read(spelled, layers)[torch.arange(len(batch))[:, None], index].float()

    def _new_tokens(self, batch: list[list[int]]) -> tuple[Tensor, Tensor]:
        """Returns where the rows have a new token, and the number of each of those among the new tokens."""
        rows = [torch.from_numpy(self._tokens.places[row] - self._old) for row in batch]
        places = pad_sequence(rows, batch_first=True, padding_value=-1).to(self._model.device)
        is_new = (places >= 0) & (places < len(self._visits))
        return is_new, places[is_new]

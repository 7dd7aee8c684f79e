"""Divides the time of a fit between reading, collecting states, and training the head on those."""

import math
import time
from collections.abc import Iterator
from itertools import islice

import psutil
import torch
from torch import Tensor

from ...progress import Progress
from .frozen_model import FrozenModel, Rows
from .guard import Rehearsal
from .input_rows import InputTrainer
from .output_rows import OutputTrainer, StateSpace, copying, trainable_rows
from .targets import Kind, Positions, Targets, joined
from .training_data import FitText, TrainingData

#: The share of the time for reading, and the share of the remainder for collecting.
_READING, _COLLECTING = 0.38, 0.6
#: Each job disturbs what the other taught a tied row, so they take turns.
_TIED_ROUNDS = 4
#: The tokens in a row of collecting, and the positions in a step of the head.
_WINDOW, _HEAD_BATCH = 96, 768
#: A small corpus is learned by heart long before the time is up, so each job ends after so many passes.
_MOST_PASSES, _LEAST_HEAD_STEPS = 6, 60
#: Rehearsed text is one in so many steps of reading, and each kind of it this share of the head's positions.
_REHEARSAL_TURN, _REHEARSAL_SHARE = 6, 0.05
#: The first tokens of an answer settle its language, so those positions get a share of their own.
_OPENING_SHARE = 0.025


class Training:
    def __init__(
        self, model: FrozenModel, data: TrainingData, rehearsal: Rehearsal, end: float, progress: Progress
    ) -> None:
        """Prepares the training, whose `run` returns by the time `end`."""
        self._model, self._data, self._rehearsal, self._progress = model, data, rehearsal, progress
        self._began, self._end = time.monotonic(), end
        # A processor gains nothing from a larger batch, and learns more from more steps.
        self._batch = 6 if model.device.type == "cpu" else 32
        self._rounds = _TIED_ROUNDS if model.tied else 1
        self._targets, self._reader = Targets(model, data), InputTrainer(model, data)
        self._windows = data.windows(_WINDOW)

    def run(self, inputs: Tensor) -> tuple[Rows, StateSpace]:
        """Trains from these input rows."""
        model, targets = self._model, self._targets
        trainable = trainable_rows(model, self._data)

        def first_outputs(space: StateSpace) -> Tensor:
            """Starts each output row as its first old token's, biased by its share of that token's uses."""
            rows = model.start.outputs[targets.groups[:-1]]
            return rows + trainable * targets.shares[:-1, None].log() * space.bias

        held_out = [pair.new for pair in self._data.held_out[-3 * self._batch :]]
        outputs, room = None, None
        if model.tied:
            space = self._space(self._in_old_tokens())
            outputs, room = first_outputs(space), space.quiet
            inputs = outputs = outputs + trainable * (inputs - outputs) @ room
        else:
            inputs = self._reader.from_states(inputs, 2 * self._batch)

        for turn in range(self._rounds):
            now = time.monotonic()
            deadline = now + (self._end - now) / (self._rounds - turn)
            self._read(inputs, room, now + (deadline - now) * _READING, turn)
            model.set_inputs(inputs)
            targets.weigh_teachers(unseen := self._positions(held_out, Kind.CORPUS))
            for part, positions in enumerate(self._collections(deadline), 1):
                space = self._space(positions)
                outputs = first_outputs(space) if outputs is None else outputs
                trainer = OutputTrainer(self._data.tokens, targets, space, outputs, trainable)
                self._predict(trainer, positions, deadline, (1 - turn / self._rounds) / math.sqrt(part))
                outputs = trainer.result(positions)
                inputs = outputs if model.tied else inputs
                model.set_inputs(inputs)
        corpus = positions.take(positions.kind == Kind.CORPUS)
        change = copying(model, inputs, self._data.tokens.old_count, corpus, space)
        choices = (outputs + spread / 10 * change for spread in range(6))
        outputs = min(choices, key=lambda rows: targets.surprise(unseen, rows))
        outputs = outputs + targets.bonus.outer(space.bias - space.english_bias)
        return Rows(outputs if model.tied else inputs, outputs), space

    def _steps(self, deadline: float, most: int) -> Iterator[float]:
        """Yields the share of the job that is done, by the clock or by `most`, for at least one step."""
        began = now = time.monotonic()
        for step in range(most):
            done = max(step / most, (now - began) / max(deadline - began, 1e-9))
            if done >= 1:
                return
            overall = (now - self._began) / max(self._end - self._began, 1e-9)
            self._progress("Fitting to the corpus", min(int(overall * 1000), 1000), 1000)
            yield done
            now = time.monotonic()

    def _read(self, inputs: Tensor, room: Tensor | None, deadline: float, turn: int) -> None:
        data, rehearsed = self._data, self._rehearsal.rows
        size = len(data.snippets(1)[0].ids) * self._batch * self._rounds
        for step, done in enumerate(self._steps(deadline, math.ceil(_MOST_PASSES * len(data.ids) / size))):
            if rehearsed and step % _REHEARSAL_TURN == _REHEARSAL_TURN - 1:
                batch = [rehearsed[at] for at in data.chance.integers(len(rehearsed), size=self._batch // 2)]
            else:
                batch = data.snippets(self._batch)
            self._reader.step(inputs, batch, (turn + done) / self._rounds, room)

    def _collections(self, deadline: float) -> Iterator[Positions]:
        """Yields the positions to train the head on: once, or in parts if they outgrow the memory."""
        size, model = self._batch * _WINDOW, self._model
        on_gpu = model.device.type == "cuda"
        free = torch.cuda.mem_get_info()[0] if on_gpu else psutil.virtual_memory().available
        # The states take a quarter of the free memory, and as much again while they are joined.
        most = max(free // (4 * size * model.start.inputs.shape[1] * model.dtype.itemsize), 1)
        for left in range(math.ceil(len(self._data.ids) / size), 0, -most):
            now, parts = time.monotonic(), self._rehearsed()
            count = len(parts)
            for _ in self._steps(now + (deadline - now) * _COLLECTING, min(left, most)):
                parts.append(self._positions(list(islice(self._windows, self._batch)), Kind.CORPUS))
            filled, parts = len(parts) - count == most, [joined(parts)]
            yield parts[0]
            if not filled or time.monotonic() >= deadline:
                return

    def _in_old_tokens(self) -> Positions:
        """Returns a sample of the states that the base has when it reads in its own tokens."""
        tokens = self._data.tokens
        rows = tokens.spelled([text.ids for text in islice(self._windows, 2 * self._batch)])[0]
        texts = [FitText(row[: 2 * _WINDOW], len(tokens.opening)) for row in rows]
        return joined([self._positions(texts, Kind.CORPUS), *self._rehearsed()])

    def _rehearsed(self) -> list[Positions]:
        return [self._positions(texts, kind) for kind, texts in self._rehearsal.texts.items() if texts]

    def _positions(self, texts: list[FitText], kind: Kind) -> Positions:
        texts = sorted(texts, key=lambda text: len(text.ids))
        batches = (texts[at : at + self._batch] for at in range(0, len(texts), self._batch))
        return joined([self._targets.positions(batch, kind) for batch in batches])

    def _epoch(self, positions: Positions) -> Tensor:
        """Returns a shuffled order, in which each kind of text is repeated until it has its share."""
        kinds, opens, parts = positions.kind.cpu(), positions.opens_answer.cpu(), []
        for kind in Kind:
            of_kind = kinds == kind
            for chosen, share in ((of_kind, _REHEARSAL_SHARE), (of_kind & opens, _OPENING_SHARE)):
                if count := int(chosen.sum()):
                    parts.append(chosen.nonzero()[:, 0].repeat(math.ceil(share * len(kinds) / count)))
        order = torch.cat(parts)
        return order[self._data.chance.permutation(len(order))].to(self._model.device)

    def _space(self, positions: Positions) -> StateSpace:
        sample = self._epoch(positions)[: 16 * positions.states.shape[1]]
        return StateSpace(self._model, positions.take(sample))

    def _predict(self, trainer: OutputTrainer, positions: Positions, deadline: float, rate: float) -> None:
        most = max(_MOST_PASSES * len(positions.states) // _HEAD_BATCH, _LEAST_HEAD_STEPS // self._rounds)
        batches: list[Tensor] = []
        for step, done in enumerate(self._steps(deadline, most)):
            if not batches:
                order = self._epoch(positions)
                batches = list(order.tensor_split(math.ceil(len(order) / _HEAD_BATCH)))
            expected = max(step / done, 10) if step else most
            batch = positions.take(batches.pop())
            trainer.step(batch, rate * min(1, 2 * (1 - done)), expected * self._rounds)

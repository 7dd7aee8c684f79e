"""Divides the time of a fit between the input rows and the output rows."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch

from ..progress import Progress
from .frozen_model import FrozenModel
from .input_rows import InputTrainer, enlargement
from .output_rows import OutputTrainer, StateSpace
from .rehearsal import Rehearsal
from .rows import NewRows
from .targets import Positions, Targets
from .training_data import TrainingData

#: Of the time: for the input rows, and for collecting states. The rest is for training the head on those.
_READING, _COLLECTING = 0.48, 0.32
#: Each job disturbs what the other taught a tied row, so they take turns.
_TIED_ROUNDS = 3
#: A row of a batch is one window of so many tokens, or so many snippets.
_WINDOW, _SNIPPETS = 96, 6
_HEAD_BATCH = 512
#: Small corpora are learned by heart long before the time is up.
_MOST_PASSES, _MOST_EPOCHS, _LEAST_HEAD_STEPS = 6, 5, 60
#: The collected states take at most 2 GB.
_MOST_STATE_VALUES = 500_000_000
#: The base's own text is one in so many batches of reading, and about this share of the head's positions.
_REHEARSAL_TURN, _REHEARSAL_SHARE = 12, 0.15


class Trained(NamedTuple):
    rows: NewRows
    #: The old tokens whose output rows changed, and those rows.
    old_ids: list[int]
    old_outputs: torch.Tensor | None


class Training:
    def __init__(
        self,
        model: FrozenModel,
        data: TrainingData,
        rehearsal: Rehearsal,
        end: float,
        progress: Progress,
    ) -> None:
        self._model, self._data, self._rehearsal, self._progress = model, data, rehearsal, progress
        self._began, self._end = time.monotonic(), end
        # A processor gains nothing from a larger batch, and learns more from more steps.
        self._batch = 6 if model.device.type == "cpu" else 16
        self._rounds = _TIED_ROUNDS if model.tied else 1
        self._random = torch.Generator().manual_seed(0)
        #: How many tokens the model has read.
        self.tokens = 0

    def run(self, seed: torch.Tensor, *, old_rows: bool) -> Trained:
        """`seed` is the input rows to begin from. `old_rows` lets old output rows change too."""
        model, data = self._model, self._data
        inputs = seed.to(model.device) * (1.0 if model.tied else enlargement(model, data))
        # The head is trained on the start of the text, and the trigrams are counted on the remainder.
        most = min(len(data.ids) // 2, _MOST_STATE_VALUES // seed.shape[1])
        windows = data.windows(most, _WINDOW)
        targets, head, room = Targets(model, data), None, None
        if model.tied:
            windows = windows[: math.ceil(len(windows) / 2)]
            targets.count(data.ids[len(windows) * _WINDOW :])
            spelled, _ = data.spelled(windows[: 2 * self._batch] + self._rehearsal.prose[-4:])
            space = StateSpace(targets.positions(spelled, "corpus").states)
            head = OutputTrainer(model, data, targets, space, old_rows=False)
            room = torch.eye(seed.shape[1], device=model.device) - space.loud
            inputs = head.new_rows.add_((inputs - head.new_rows) @ room)
        reader = InputTrainer(model, data, inputs, room)
        for turn in range(self._rounds):
            rate = 1 - turn / self._rounds
            self._read(reader, inputs, self._deadline(turn, _READING), rate)
            model.set_inputs(inputs)
            positions, used = self._collect(targets, windows, self._deadline(turn, _READING + _COLLECTING))
            if head is None:
                targets.count(data.ids[used * _WINDOW :])
                space = StateSpace(positions.states[self._order(positions)[:20_000]])
                head = OutputTrainer(model, data, targets, space, old_rows=old_rows)
            windows = windows[used:] + windows[:used]
            targets.weigh_teachers(positions.take(positions.in_corpus.nonzero()[:1024, 0]))
            self._predict(head, positions, self._deadline(turn, 1.0), rate)
            head.settle(positions)
        assert head is not None
        old_ids, old_outputs = head.changed_old_rows()
        rows = NewRows(inputs.cpu(), head.new_rows.cpu(), model.old_bias(data.parts_at(0)))
        return Trained(rows, old_ids, old_outputs.cpu())

    def _deadline(self, turn: int, share: float) -> float:
        return self._began + (self._end - self._began) * (turn + share) / self._rounds

    def _steps(self, deadline: float, most: int) -> Iterator[float]:
        """For each of at least one step, the share of the job that is done, by the clock or by `most`."""
        began = now = time.monotonic()
        for step in range(most):
            done = max(step / most, (now - began) / max(deadline - began, 1e-9))
            if done >= 1:
                return
            overall = (now - self._began) / max(self._end - self._began, 1e-9)
            self._progress("Fitting to the corpus", min(int(overall * 1000), 1000), 1000)
            yield done
            now = time.monotonic()

    def _read(self, reader: InputTrainer, inputs: torch.Tensor, deadline: float, rate: float) -> None:
        data = self._data
        rehearsal = [row for rows in self._rehearsal for row in rows if max(row) >= data.first]
        size = len(data.snippets(1, _SNIPPETS)[0]) * self._batch * self._rounds
        for step, done in enumerate(self._steps(deadline, math.ceil(_MOST_PASSES * len(data.ids) / size))):
            if rehearsal and step % _REHEARSAL_TURN == _REHEARSAL_TURN - 1:
                batch = [rehearsal[int(torch.randint(len(rehearsal), (), generator=self._random))]]
            else:
                batch = data.snippets(self._batch, _SNIPPETS)
            self.tokens += sum(map(len, batch))
            self._model.set_inputs(inputs)
            reader.step(batch, rate * min(1, 1.5 * (1 - done)))

    def _collect(self, targets: Targets, windows: list[list[int]], deadline: float) -> tuple[Positions, int]:
        """The positions of the rehearsal and of the first windows, and the number of those windows."""
        size, used = self._batch, 0
        chats, prose = self._rehearsal
        parts = [targets.positions(chats[at : at + size], "chat") for at in range(0, len(chats), size)]
        parts += [targets.positions(prose[at : at + size], "prose") for at in range(0, len(prose), size)]
        for _ in self._steps(deadline, math.ceil(len(windows) / size)):
            batch = windows[used : used + size]
            parts.append(targets.positions(batch, "corpus"))
            used += len(batch)
        positions = Positions(*map(torch.cat, zip(*parts, strict=True)))
        self.tokens += len(positions.states)
        return positions, used

    def _order(self, positions: Positions) -> torch.Tensor:
        """One shuffled epoch, in which the rehearsal is repeated until it has its share."""
        everything = torch.arange(len(positions.states))
        rehearsed = everything[~positions.in_corpus.cpu()]
        repeats = int(_REHEARSAL_SHARE * len(everything) / max(len(rehearsed), 1))
        order = torch.cat([everything, rehearsed.repeat(max(repeats - 1, 0))])
        return order[torch.randperm(len(order), generator=self._random)].to(self._model.device)

    def _predict(self, head: OutputTrainer, positions: Positions, deadline: float, rate: float) -> None:
        most = max(_MOST_EPOCHS * len(positions.states) // _HEAD_BATCH, _LEAST_HEAD_STEPS // self._rounds)
        batches: list[torch.Tensor] = []
        for step, done in enumerate(self._steps(deadline, most)):
            batches = batches or list(self._order(positions).split(_HEAD_BATCH))[::-1]
            expected = max(round(step / done), 10) if step else most
            head.step(positions.take(batches.pop()), rate * min(1, 2 * (1 - done)), expected)

"""Fits the new rows to a corpus before a deadline, and measures what that gave."""

import time
from dataclasses import dataclass

import torch

from ..progress import Progress
from .frozen_model import Frozen
from .learners import Predictor, Reader, base_states
from .rows import NewRows
from .training_data import Lessons

#: Of the time: for scoring the base, which decides how much text is held out, and for warming up.
_SCORING_SHARE = 0.015
_WARM_SHARE = 0.06
_WARM_TOKENS = 8192
#: A row of a batch is one window of so many tokens, or so many snippets.
_WINDOW = 96
_SNIPPETS = 6
#: Until this point reading takes nearly all the time: output rows can only fit states that have settled.
_TURN = 0.6
#: Small corpora are learned by heart long before the time is up.
_MOST_PASSES = 12


@dataclass(frozen=True)
class Fit:
    """Bits per byte on `held_out_bytes` of the corpus that the fit never saw. Less is better."""

    base: float
    start: float
    #: Equal to `start` where the fit did no better, and its rows were thrown away.
    result: float
    held_out_bytes: int
    #: How many tokens the model read.
    tokens: int
    device: str


@torch.no_grad()
def fit(
    model: Frozen,
    lessons: Lessons,
    start: NewRows,
    seed: NewRows,
    deadline: float,
    progress: Progress,
) -> tuple[NewRows, Fit]:
    """`start` is the rows to beat, and `seed` those to begin from."""
    progress("Scoring the base", 0, None)
    began = time.monotonic()
    old_columns = torch.arange(lessons.first, device=model.device)
    columns = torch.from_numpy(lessons.columns).to(model.device)
    texts, base = [], 0.0
    for text in lessons.held_out:
        texts.append(text)
        base += model.bits(text.old, old_columns)
        if len(texts) >= 4 and time.monotonic() - began > (deadline - began) * _SCORING_SHARE:
            break
    size = sum(text.bytes for text in texts)

    def score(rows: NewRows) -> float:
        model.set_rows(rows.inputs, rows.outputs)
        return sum(model.bits(text.new, columns) for text in texts) / size

    if start.bias is not None:
        model.set_bias(start.bias)
    began = time.monotonic()
    before = score(start)
    training = _Training(model, lessons, seed, deadline - (time.monotonic() - began), progress)
    fitted = training.run()
    progress("Scoring the result", 0, None)
    after = score(fitted)
    rows, result = (fitted, after) if after < before else (start, before)
    return rows, Fit(base / size, before, result, size, training.tokens, model.device.type)


class _Training:
    def __init__(
        self, model: Frozen, lessons: Lessons, seed: NewRows, end: float, progress: Progress
    ) -> None:
        self._model, self._lessons, self._seed, self._progress = model, lessons, seed, progress
        self._began, self._end = time.monotonic(), end
        self._inputs = seed.inputs.to(model.device, copy=True)
        self._outputs = self._inputs if model.tied else seed.outputs.to(model.device, copy=True)
        # A processor gains nothing from a larger batch, and learns more from more steps.
        self._rows = 3 if model.device.type == "cpu" else 12
        self.tokens = 0

    def _done(self) -> float:
        elapsed = (time.monotonic() - self._began) / max(self._end - self._began, 1e-9)
        done = min(max(elapsed, self.tokens / (_MOST_PASSES * len(self._lessons.ids))), 1.0)
        self._progress("Fitting the new rows", int(done * 1000), 1000)
        return done

    def run(self) -> NewRows:
        model, lessons = self._model, self._lessons
        predictor = self._warm_predictor()
        room = torch.eye(len(predictor.loud), device=model.device) - predictor.loud if model.tied else None
        reader = Reader(model, lessons, self._inputs, room)
        # Time that reading has had beyond its share.
        surplus = 0.0
        while (done := self._done()) < 1:
            model.set_rows(self._inputs, self._outputs)
            share = 0.9 if done < _TURN else 0.45
            began = time.monotonic()
            if surplus <= 0:
                reader.step(
                    self._counted(lessons.snippets(self._rows * 3, _SNIPPETS)), min(1, 1.2 * (1 - done))
                )
                surplus += (time.monotonic() - began) * (1 - share)
            else:
                batch = self._counted(lessons.windows(self._rows, _WINDOW))
                predictor.step(batch, model.head_inputs([row[:-1] for row in batch]), min(1, 3 * (1 - done)))
                surplus -= (time.monotonic() - began) * share
        return NewRows(self._inputs.cpu(), self._outputs.cpu(), self._seed.bias)

    def _counted(self, batch: list[list[int]]) -> list[list[int]]:
        self.tokens += sum(map(len, batch))
        return batch

    def _warm_predictor(self) -> Predictor:
        """Starts on the states of the base's reading, which are those that the input rows will aim at."""
        taught: list[tuple[list[list[int]], torch.Tensor]] = []
        while not taught or (self.tokens < _WARM_TOKENS and self._done() < _WARM_SHARE):
            batch = self._counted(self._lessons.windows(self._rows, _WINDOW))
            taught.append((batch, base_states(self._model, self._lessons, batch, None)))
        sample = torch.cat([states[:, len(self._model.start) :].flatten(0, 1) for _, states in taught])
        predictor = Predictor(self._model, self._lessons, self._outputs, sample, self._model.tied)
        if self._model.tied:
            self._outputs += (self._seed.outputs.to(self._outputs) - self._outputs) @ predictor.loud
        predictor.calibrate(sample[:2048])
        for batch, states in taught:
            predictor.step(batch, states, 1.0)
        return predictor

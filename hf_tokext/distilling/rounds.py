"""Trains in rounds, until the student passes the comparison on the text for choosing, or stops gaining."""

from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property, partial

import torch

from ..comparing.examination import Examination, scored_text
from ..comparing.network import Network
from ..comparing.speaker import Speaker
from ..comparing.texts import Texts
from ..progress import Progress
from ..resizing.layout import Scope
from .job import Job
from .merging import stored_matrices
from .reading import learn_to_read
from .regression import spare_english
from .schedule import reported_steps, round_steps
from .starts import Starts
from .state import State
from .student import Student
from .trainer import Trainer, averaged
from .training_data import Batch, TrainingData


class Stop(Enum):
    """Why training ended."""

    #: The student passed on the text for choosing, or is as good as its rows alone can make it.
    PROMISING = auto()
    NO_GAIN = auto()
    LIMIT = auto()


class Rounds:
    """Trains `state` on a loaded base. `run` calls its `must_stop` after each step."""

    def __init__(self, job: Job, texts: Texts, network: Network, state: State, progress: Progress) -> None:
        self._job, self._texts, self._state, self._progress = job, texts, state, progress
        self._network, self._settings = network, job.settings
        self.data = TrainingData(texts.training, job, network.device)
        self.student = Student(network, job)
        self._trainer = Trainer(self.student, job, state, self.data.size)
        self.base = Speaker(network, job.tokens[0])
        state.move(network.device)

    def run(self, choosing: Examination, must_stop: Callable[[], bool], was_refused: bool) -> Stop:
        """`was_refused` says that the written model has failed once, so a pass here alone proves little."""
        state, settings, job = self._state, self._settings, self._job
        while not (state.step and must_stop()):
            if not state.round_end:
                self.begin_round()
            for _ in reported_steps(self.step, job, self.data, state, self._progress):
                if must_stop():
                    return Stop.LIMIT
            if state.matrices and self._texts.is_foreign and state.regressed < state.step:
                spare_english(self.student, settings, self.data, state)
            self._progress(f"Comparing after {state.step:,} steps", 0, None)
            failure = choosing.first_failure(self.base, self.result())
            state.round_end = 0
            if failure is None and not was_refused:
                return Stop.PROMISING
            loss = sum(self.held_out_losses())
            is_gaining, state.loss = loss < (1 - settings.least_gain) * state.loss, loss
            may_add_lora = job.scope is not Scope.ROWS and not state.has_lora
            # Learned pieces get a LoRA after the first round, and terms only once the rows stop improving.
            state.has_lora |= may_add_lora and (bool(job.new.pieces) or not is_gaining)
            if failure is None or not is_gaining:
                return Stop.PROMISING if is_gaining or may_add_lora else Stop.NO_GAIN
            self._progress(f"Not there yet, at a loss of {loss:.3f}. {failure}", 0, None)
        return Stop.LIMIT

    def begin_round(self) -> None:
        """Sets the length of the next round, and makes its texts and tensors."""
        state = self._state
        steps, seed = round_steps(self._job, self.data, state.step), [self._settings.seed, state.step]
        self._progress("Letting the base write", 0, None)
        state.written = self.data.write(self.base, steps, seed, state.written, state.has_lora)
        self.prepare()
        if not state.step and (passages := self._texts.reporting.passages):
            state.start_bits = self.result().bits_per_byte(scored_text(passages))
        state.round_end = max(state.step, len(self.data.readings)) + steps

    def prepare(self) -> None:
        """Makes the tensors that the student lacks."""
        state, network = self._state, self._network
        starts = partial(Starts, self._job, self.student, self.data, state.written)
        state.head_name = network.head_name
        with network.seeded(self._settings.seed):
            state.tensors = state.tensors or starts().rows()
            if state.has_lora and not state.matrices:
                matrices = stored_matrices(self.student.linears, self._job.checkpoint)
                state.tensors, state.matrices = state.tensors | starts().lora(matrices), matrices

    def step(self) -> None:
        state, readings = self._state, self.data.readings
        if state.step < len(readings):
            learn_to_read(self.student, self._settings, state.tensors, readings[state.step])
        else:
            self._trainer.step(self.data.batch(state.step - len(readings), state.written))
        state.step += 1

    def result(self) -> Speaker:
        weights, student = averaged(self._state), self.student
        logits, active = partial(student.logits, weights), partial(student.active, weights)
        return Speaker(self._network, self._job.tokens[1], logits, active)

    @cached_property
    def held_out(self) -> list[Batch]:
        data = TrainingData(self._texts.choosing, self._job, self._network.device)
        count = self._settings.held_out_steps
        written = data.write(self.base, count, [self._settings.seed, 0, 1], {})
        # The kinds of text are taken in reverse order, so that even a few batches include English.
        return [data.batch(-step % len(data.turns), written) for step in range(count)]

    def held_out_losses(self) -> list[float]:
        """Returns the result's mean KL divergence and its mean distance between states."""
        weights = averaged(self._state)
        return torch.stack([self._trainer.loss(rows, weights) for rows in self.held_out]).mean(0).tolist()

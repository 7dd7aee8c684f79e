"""Trains in rounds, until the student passes the comparison on the text for choosing, or stops gaining."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import chain
from statistics import mean

import torch

from ...progress import Progress
from ..comparison.examination import Examination, scored_text
from ..layout import Layout, Scope
from ..matching import Matching
from ..network import Network
from ..rows import INPUT, TIED, start_rows
from ..speaker import Speaker, Tokens
from ..texts import Texts
from ..weight_files import WeightFiles
from .estimate import expected_tokens, forecast
from .losses import Trie
from .merging import stored_matrices
from .new_tokens import NewTokens
from .settings import Settings
from .starts import rows_from_states, start_inputs, start_lora, start_outputs
from .state import State
from .student import Student, student_weights
from .trainer import Trainer, averaged
from .training_data import Batch, TrainingData, shared_start

#: A kill loses at most so many seconds of training.
_SAVE_SECONDS = 300


class Stop(Enum):
    """Why training ended."""

    #: The student passed on the text for choosing, or is as good as its rows alone can make it.
    PROMISING = auto()
    NO_GAIN = auto()
    LIMIT = auto()


@dataclass(frozen=True)
class Job:
    """What is fitted, and how."""

    checkpoint: WeightFiles
    layout: Layout
    matching: Matching
    new: NewTokens
    #: The base's tokens and the result's.
    tokens: tuple[Tokens, Tokens]
    scope: Scope
    settings: Settings

    @property
    def tied(self) -> bool:
        """Whether the result is tied."""
        return self.layout.tied and self.scope is not Scope.MODEL

    @property
    def yielding(self) -> list[bool]:
        """Whether the row of each of `new.firsts` is trained."""
        wanted = self.new.yielding(*(each.meanings for each in self.tokens))
        return [each and self.scope is not Scope.ROWS for each in wanted]


class Rounds:
    """Trains `state` on a loaded base, and calls `save` now and then."""

    def __init__(
        self,
        job: Job,
        texts: Texts,
        network: Network,
        state: State,
        save: Callable[[], None],
        progress: Progress,
    ) -> None:
        self._job, self._texts, self._state, self._save, self._progress = job, texts, state, save, progress
        self._network, self._settings = network, (settings := job.settings)
        self._size = settings.cpu_tokens if network.device.type == "cpu" else settings.accelerator_tokens
        self._data, self._held_out = (
            TrainingData(part, job.tokens[1], job.new, settings, self._size, job.tied)
            for part in (texts.training, texts.choosing)
        )
        self._data.require_new_tokens()
        self._student, self._trie = (
            Student(network, job.matching, job.new),
            Trie(job.matching, job.new, network.device),
        )
        self._trainer = Trainer(self._student, self._trie, state, settings)
        self.base = Speaker(network, job.tokens[0])
        self._validation: list[Batch] = []
        state.move(network.device)

    def run(self, choosing: Examination, is_at_limit: Callable[[], bool]) -> Stop:
        state, settings, job = self._state, self._settings, self._job
        while True:
            if state.step == state.round_end:
                self._begin_round()
            if not self._train(is_at_limit):
                return Stop.LIMIT
            self._progress(f"Comparing after {state.step:,} steps", 0, None)
            failure = choosing.first_failure(self.base, self.result())
            loss = self.held_out_loss()
            is_gaining, state.loss = loss < (1 - settings.least_gain) * state.loss, loss
            if failure is None:
                return Stop.PROMISING
            self._progress(
                f"Not there after {state.step:,} steps, at a loss of {loss:.3f}. {failure}", 0, None
            )
            may_add_lora = job.scope is not Scope.ROWS and settings.rank and not state.has_lora
            if not (is_gaining or may_add_lora):
                return Stop.NO_GAIN
            # Rows alone do not learn pieces well enough. They do learn terms, so those get every chance.
            state.has_lora |= bool(may_add_lora and (job.new.pieces or not is_gaining))
            if may_add_lora and not is_gaining:
                return Stop.PROMISING
            if is_at_limit():
                return Stop.LIMIT

    def step(self) -> None:
        state, snippets = self._state, self._data.snippet_steps
        if state.step < snippets:
            self._trainer.snippet_step(self._data.snippets(state.step, state.written), state.step / snippets)
            return
        if state.step == snippets:
            # The gradients of the whole loss have another size.
            state.moments.clear()
        self._trainer.step(self._data.batch(state.step, state.written))

    def result(self) -> Speaker:
        weights, student = averaged(self._state), self._student
        return Speaker(
            self._network,
            self._job.tokens[1],
            partial(student.logits, weights),
            partial(student.active, weights),
        )

    def held_out_loss(self) -> float:
        if not self._validation:
            count = min(len(self._held_out.turns), self._settings.held_out_steps)
            written = self._held_out.write(self.base, count, [self._settings.seed, 0, 1], {})
            self._validation = [
                self._held_out.batch(-step % len(self._held_out.turns), written) for step in range(count)
            ]
        weights = averaged(self._state)
        return mean(float(self._trainer.loss(rows, weights).sum()) for rows in self._validation)

    def _begin_round(self) -> None:
        state, settings = self._state, self._settings
        snippets = self._data.snippet_steps
        share = settings.first_piece_share if self._job.new.pieces else settings.first_term_share
        first = share * expected_tokens(self._job.new, settings) / self._size
        steps = min(
            max(math.ceil((state.step - snippets) / 2 if state.step else first), settings.least_round),
            settings.longest_round,
        )
        self._progress("Letting the base write", 0, None)
        written = self._data.write(self.base, steps, [settings.seed, state.step], state.written)
        state.written = written
        if not state.tensors:
            state.tensors = self._seeded(self._start)
            state.head_name = next(
                f"{name}.weight"
                for name, each in self._network.model.named_modules()
                if each is self._network.head
            )
            if passages := self._texts.reporting.passages:
                state.start_bits = self.result().bits_per_byte(scored_text(passages))
        if state.has_lora and not state.matrices:
            state.matrices = stored_matrices(self._student.linears, self._job.checkpoint)
            state.tensors |= self._seeded(start_lora, self._student, state.matrices, self._sample(), settings)
        state.round_end = max(state.step, snippets) + steps

    def _train(self, is_at_limit: Callable[[], bool]) -> bool:
        """Trains to the end of the round, and says whether it got there. It takes at least one step."""
        state = self._state
        first, read, began = state.step, state.tokens, time.monotonic()
        saved, stage = began, f"Training to step {state.round_end:,}"
        while state.step < state.round_end:
            self.step()
            if state.step == 3:
                # A token of a snippet goes through only some of the layers.
                share = self._settings.depths[0] if self._data.snippet_steps else 1
                rate = share * (state.tokens - read) / (time.monotonic() - began)
                stage = forecast(self._job.new, self._data.counts, rate, self._settings)
                self._progress(stage, 0, None)
            elif first or state.step < 3:
                self._progress(stage, state.step - first, state.round_end - first)
            if time.monotonic() - saved > _SAVE_SECONDS:
                self._save()
                saved = time.monotonic()
            if is_at_limit():
                return False
        return True

    def _seeded(
        self, make: Callable[..., dict[str, torch.Tensor]], *arguments: object
    ) -> dict[str, torch.Tensor]:
        """Calls `make` with torch's random numbers seeded, and leaves them as they were for the caller."""
        with torch.random.fork_rng([] if self._network.device.type != "cuda" else [self._network.device]):
            torch.manual_seed(self._settings.seed)
            return make(*arguments)

    def _sample(self) -> Batch:
        """Returns rows of one length in old ids, with text of each kind."""
        batches = (self._data.batch(step, self._state.written) for step in range(len(self._data.turns)))
        rows = [row[shared_start(batch) + 1 :] for batch in batches for row in batch[:3]]
        ids, length = [*chain(*self._trie.spell([*chain(*rows)]))], self._settings.row_tokens
        starts = range(0, max(len(ids) - length, 1), max(length, len(ids) // 14))
        return [self._job.tokens[0].opening + ids[start : start + length] for start in starts]

    def _start(self) -> dict[str, torch.Tensor]:
        job, network, settings = self._job, self._network, self._settings
        new, device = job.new, network.device
        places = [at for at, index in enumerate(job.matching.spellings) if index in new.spellings]
        rows = start_rows(
            job.checkpoint.tensor(job.layout.inputs[0]), job.matching, TIED if job.tied else INPUT
        )
        mask = torch.tensor(job.yielding + [True] * len(places), device=device)[:, None]
        states = network.read(self._sample())[-1][:, 1:].flatten(0, 1)
        tensors = start_inputs(network, new, rows[places].to(device), states, mask, job.tied, settings)
        if job.tied:
            return tensors
        uses = torch.tensor(
            [math.nan if at in new.of_terms else float(self._data.counts[at]) for at in new.columns],
            device=device,
        )

        def with_outputs(inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
            return inputs | start_outputs(network, new, inputs, states, mask, uses, settings)

        starts = [with_outputs(tensors)]
        if settings.start_depth:
            examples = self._data.examples()
            starts.append(
                with_outputs(
                    tensors | rows_from_states(self._student, self._trie, starts[0], examples, settings)
                )
            )
        # Whether a state can stand in for a row depends on the model.
        probe = self._data.batch(0, self._state.written)
        return min(starts, key=lambda each: float(self._trainer.loss(probe, student_weights(each)).sum()))

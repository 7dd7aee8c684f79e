"""Where training starts: the student's first rows, and a LoRA that changes nothing yet.

These are the tensors from which `student_weights` computes. Those to train require a gradient.
"""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor, nn

from ..comparing.network import Rows
from ..resizing.rows import INPUT, TIED, start_rows
from .job import Job
from .student import Student, damped, damping
from .training_data import Pool, TrainingData

Tensors = dict[str, Tensor]


class Starts:
    def __init__(self, job: Job, student: Student, data: TrainingData, written: Pool) -> None:
        self._job, self._student, self._data, self._written = job, student, data, written
        self._network, self._settings = student.network, job.settings
        self._tensor = partial(torch.tensor, device=student.network.device)
        self._sample, self._old = self._spelled(data.sample(written)), len(job.new.firsts)
        self._spellings = job.new.spell(job.new.columns)
        self._firsts = [parts[0] for parts in self._spellings]
        self._is_new = self._tensor([[at >= self._old] for at in range(len(self._firsts))])
        self._is_term = self._tensor([[index in job.new.of_terms] for index in job.new.columns])
        self._is_trained = self._tensor([*job.yielding, *[True] * len(job.new.spellings)])[:, None]

    def _spelled(self, rows: Rows) -> Rows:
        rows = [[*chain(*self._job.new.spell(row))] for row in rows]
        return [row[: min(map(len, rows))] for row in rows]

    def rows(self) -> Tensors:
        states = self._network.read(self._sample)[-1][:, 1:].flatten(0, 1)
        tensors = self._inputs(states)
        # A row along `level` adds about 1 to its logit at every position.
        level = damped(states.mean(0), tensors["head.directions"])
        # Damping it again makes it more even, but twice as long, which spoils a row that is also read.
        level = level if self._job.tied else damped(level, tensors["head.directions"])
        level = level / (states.mean(0) @ level) / self._network.logit_scale
        if self._job.tied:
            firsts = self._network.embedding.weight[self._firsts].float()
            tensors["start.inputs"].lerp_(firsts, self._settings.start_first * (~self._is_term).float())
            tensors["start.inputs"] -= self._settings.term_silence * self._is_term * level
            return tensors
        if self._settings.start_depth:
            rows = tensors["start.inputs"] = self._inputs_from_states(tensors["start.inputs"])
            tensors["unit.inputs"] = rows.square().mean(1, keepdim=True).sqrt() * self._is_new
        return tensors | self._outputs(tensors, states, level)

    def _inputs(self, states: Tensor) -> Tensors:
        """Makes input rows from the old rows that spell them. In a tied model they are output rows too."""
        job, embedding, bias = self._job, self._network.embedding.weight, self._network.head.bias
        rows = start_rows(embedding.cpu(), job.matching, TIED if job.tied else INPUT).to(states.device)
        rows = rows[[index in job.new.spellings for index in job.matching.spellings]]
        # Pieces share the changes of their old tokens, and a term shares one with and without a space.
        meanings, pairs = job.tokens[1].meanings, zip(job.new.columns, self._spellings, strict=True)
        shares = [[meanings[at].strip()] if at in job.new.of_terms else parts for at, parts in pairs]
        places = {part: at for at, part in enumerate(dict.fromkeys(chain(*shares)))}
        name, entry = "tied" if job.tied else "inputs", embedding[::50].float().std(1).median()
        return {
            "parts": self._tensor([places[part] for part in chain(*shares)]),
            "offsets": self._tensor([0, *accumulate(map(len, shares[:-1]))]),
            "own": 1 - self._is_term / 2,
            "head.directions": damping(states, self._settings.damped)[0],
            "bias": rows.new_zeros(len(self._firsts)) if bias is None else bias[self._firsts].float(),
            "start.inputs": torch.cat([embedding[job.new.firsts].float(), rows]),
            "unit.inputs": entry * (self._is_trained if job.tied else self._is_new),
            name: rows.new_zeros(len(self._firsts), rows.shape[1], requires_grad=True),
            f"{name}.parts": rows.new_zeros(len(places), rows.shape[1], requires_grad=True),
        }

    def _inputs_from_states(self, old: Tensor) -> Tensor:
        """Makes input rows from the base's states on each new token's spelling.

        After a few layers the base has put a word together from its parts, and that state can stand in for
        the word (Kaplan et al., "From Tokens to Words"). Its norm is too large for a tied row.
        """
        network, depths = self._network, self._network.depths([self._settings.start_depth])
        rows = torch.zeros_like(old)
        for step in self._data.readings:
            rows[self._student.places[step.ids]] = step.states(self._student, step.contexts[0], depths)[0]
        # Granite and Gemma multiply a row on its way to the first layer.
        entering = network.read(self._sample[:1], 0, [0], stop=True)[0]
        multiplier = entering.norm() / network.embedding.weight[self._sample[0]].float().norm()
        return torch.where(self._is_new, self._settings.start_length * rows / multiplier, old)

    def _outputs(self, tensors: Tensors, states: Tensor, level: Tensor) -> Tensors:
        """Makes the rows of an untied head."""
        new, old, head = self._job.new, self._old, self._network.head.weight
        directions, firsts = tensors["head.directions"], self._tensor(self._firsts)
        # The base chooses a token at its first old token, so the tokens that begin alike share that one's
        # probability by their frequency.
        uses = (self._tensor(self._data.counts[new.columns]).float()[:, None] + 0.5) * ~self._is_term
        shares = uses / uses.new_zeros(len(head), 1).index_add(0, firsts, uses)[firsts]
        change = torch.where(self._is_term, -self._settings.term_silence, shares.log()) * level
        # When the base copies from its context, it attends to a word's last old token, so that row is added.
        lasts = head[[parts[-1] for parts in new.spellings.values()]].float()
        lasts = damped(lasts - lasts.mean(0), directions)
        change[old:] += self._settings.start_last * lasts * ~self._is_term[old:]
        size = self._network.logit_scale * damped(states, directions).norm(dim=1).median()
        return {
            "start.outputs": head[firsts].float() + self._is_trained * change,
            "unit.outputs": self._is_trained / size,
            "outputs": torch.zeros_like(tensors["inputs"], requires_grad=True),
            "outputs.parts": torch.zeros_like(tensors["inputs.parts"], requires_grad=True),
        }

    def lora(self, names: Iterable[str]) -> Tensors:
        """Returns a LoRA (Hu et al.) for these modules, scaled to their inputs and outputs."""
        tensors, settings = {}, self._settings

        def measure(name: str, module: nn.Module, arguments: Any, output: Tensor) -> None:
            given, made = (each.float().flatten(0, -2) for each in (arguments[0], output))
            tensors[f"{name}.directions"], size = damping(given, settings.lora_damped)
            tensors[f"{name}.unit"] = made.std(0).median() / size
            down = torch.randn(settings.rank, given.shape[1]) / math.sqrt(given.shape[1])
            tensors[f"{name}.down"] = down.to(given.device).requires_grad_()
            tensors[f"{name}.dropped"] = given.new_zeros(down.shape)
            tensors[f"{name}.up"] = made.new_zeros(made.shape[1], settings.rank, requires_grad=True)

        with ExitStack() as hooks:
            for name in names:
                hooks.enter_context(self._student.linears[name].register_forward_hook(partial(measure, name)))
            self._network.read(self._spelled(self._data.english_sample(self._written)))
        return tensors

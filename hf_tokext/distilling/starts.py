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
from torch.nn.functional import normalize

from ..comparing.network import Rows
from ..resizing.rows import INPUT, TIED, start_rows
from .job import Job
from .student import Student, Weights, damped, damping, student_weights
from .trainer import Trainer
from .training_data import Pool, TrainingData

Tensors = dict[str, Tensor]
#: A term's output row starts with this probability beside that of its first old token.
_TERM_SHARE = 0.01


class Starts:
    def __init__(
        self, job: Job, student: Student, trainer: Trainer, data: TrainingData, written: Pool
    ) -> None:
        self._job, self._student, self._trainer, self._data = job, student, trainer, data
        self._network, self._settings, self._written = student.network, job.settings, written
        self._tensor = partial(torch.tensor, device=student.network.device)
        self._sample = [[*chain(*job.new.spell(row))] for row in data.sample(written)]
        self._sample = [row[: min(map(len, self._sample))] for row in self._sample]
        self._old = len(job.new.firsts)
        self._spellings = job.new.spell(job.new.columns)
        self._firsts = [parts[0] for parts in self._spellings]
        self._is_new = self._tensor([[at >= self._old] for at in range(len(self._firsts))])
        self._is_trained = self._tensor([*job.yielding, *[True] * len(job.new.spellings)])[:, None]

    def rows(self) -> Tensors:
        states = self._network.read(self._sample)[-1][:, 1:].flatten(0, 1)
        tensors = self._inputs(states)
        if self._job.tied:
            return tensors
        starts = [tensors | self._outputs(tensors, states)]
        if self._settings.start_depth:
            tensors = tensors | self._inputs_from_states(starts[0])
            starts.append(tensors | self._outputs(tensors, states))
        # A hidden state is a good input row only in some models, so the start with the lower loss is taken.
        probe = self._data.batch(0, self._written)
        return min(starts, key=lambda each: float(self._trainer.loss(probe, student_weights(each)).sum()))

    def _inputs(self, states: Tensor) -> Tensors:
        """Makes input rows from the old rows that spell them. In a tied model they are output rows too."""
        job, embedding, bias = self._job, self._network.embedding.weight, self._network.head.bias
        rows = start_rows(embedding.cpu(), job.matching, TIED if job.tied else INPUT).to(states.device)
        rows = rows[[index in job.new.spellings for index in job.matching.spellings]]
        places = {part: at for at, part in enumerate(sorted({*chain(*self._spellings)}))}
        name, entry = "tied" if job.tied else "inputs", embedding[::50].float().std(1).median()
        return {
            "parts": self._tensor([places[part] for part in chain(*self._spellings)]),
            "offsets": self._tensor([0, *accumulate(map(len, self._spellings[:-1]))]),
            "head.directions": damping(states, self._settings.damped)[0],
            "bias": rows.new_zeros(len(self._firsts)) if bias is None else bias[self._firsts].float(),
            "start.inputs": torch.cat([embedding[job.new.firsts].float(), rows]),
            "unit.inputs": entry * (self._is_trained if job.tied else self._is_new),
            name: rows.new_zeros(len(self._firsts), rows.shape[1], requires_grad=True),
            f"{name}.parts": rows.new_zeros(len(places), rows.shape[1], requires_grad=True),
        }

    def _inputs_from_states(self, tensors: Tensors) -> Tensors:
        """Makes input rows from the base's states at the end of each new token's spelling.

        After a few layers the base has put a word together from its parts, and that state can stand in for
        the word (Kaplan et al., "From Tokens to Words"). Its norm is too large for a tied row.
        """
        network, examples, first = self._network, self._data.examples(), len(self._job.tokens[1].opening) + 1
        depths = [math.ceil(len(network.layers) * self._settings.start_depth)]

        def teachers(rows: Rows) -> list[Tensor]:
            (states,), all_ends = self._trainer.teach(rows, 0, depths, stop=True)
            return [each[ends[first::2]] for each, ends in zip(states, all_ends, strict=True)]

        def students(rows: Rows) -> list[Tensor]:
            (states,) = network.read(rows, 0, depths, stop=True)
            return [each[first : len(row) : 2] for each, row in zip(states, rows, strict=True)]

        # Granite and Gemma multiply a row on its way to the first layer.
        entering = network.read(self._sample[:1], 0, [0], stop=True)[0]
        multiplier = entering.norm() / network.embedding.weight[self._sample[0]].float().norm()
        wanted = self._settings.start_length * torch.cat(network.in_batches(examples, teachers))
        rows = torch.cat([tensors["start.inputs"][: self._old], wanted / multiplier])
        # The first layers add their output to the row, so the row is corrected by the difference.
        for _ in range(2):
            with self._student.active(student_weights(tensors)._replace(inputs=rows)):
                rows[self._old :] += (
                    0.7 * (wanted - torch.cat(network.in_batches(examples, students))) / multiplier
                )
        return {
            "start.inputs": rows,
            "unit.inputs": rows.square().mean(1, keepdim=True).sqrt() * self._is_new,
        }

    def _outputs(self, tensors: Tensors, states: Tensor) -> Tensors:
        """Makes the rows of an untied head."""
        new, old, head, directions = (
            self._job.new,
            self._old,
            self._network.head.weight,
            tensors["head.directions"],
        )
        # The base chooses a token at its first old token, so the tokens that begin alike share that one's
        # probability by their frequency. A row along `level` adds about 1 to its logit at every position.
        level = damped(damped(states.mean(0), directions), directions)
        level = level / (states.mean(0) @ level) / self._network.logit_scale
        is_term, firsts = self._tensor([at in new.of_terms for at in new.columns]), self._tensor(self._firsts)
        uses = (self._tensor(self._data.counts[new.columns]).float() + 0.5) * ~is_term
        totals = uses.new_zeros(len(head)).index_add(0, firsts, uses)[firsts]
        change = torch.where(is_term, _TERM_SHARE, uses / totals).log()[:, None] * level
        # When the base copies from its context, it attends to a word's last old token, so that row is added.
        lasts = head[[parts[-1] for parts in new.spellings.values()]].float()
        lasts = damped(lasts - lasts.mean(0), directions)
        change[old:] += self._settings.start_last * lasts
        # A linear map from a token's input row and last old token lets rare tokens learn from the others.
        rows = tensors["start.inputs"][old:] - tensors["start.inputs"][old:].mean(0)
        rows = damped(rows, damping(rows, self._settings.damped)[0])
        features = torch.cat([normalize(rows), normalize(lasts)], dim=1)
        size = self._network.logit_scale * damped(states, directions).norm(dim=1).median()
        sizes = {
            "outputs": len(firsts),
            "outputs.parts": len(tensors["inputs.parts"]),
            "map": features.shape[1],
        }
        return {
            "start.outputs": head[firsts].float() + self._is_trained * change,
            "unit.outputs": self._is_trained / size,
            "features": nn.functional.pad(features / math.sqrt(features.shape[1]), (0, 0, old, 0)),
            **{name: states.new_zeros(n, states.shape[1], requires_grad=True) for name, n in sizes.items()},
        }

    def lora(self, names: Iterable[str]) -> Tensors:
        """Returns a LoRA (Hu et al.) for these modules, scaled to their inputs and outputs."""
        tensors, settings = {}, self._settings

        def measure(name: str, module: nn.Module, arguments: Any, output: Tensor) -> None:
            given, made = (each.float().flatten(0, -2) for each in (arguments[0], output))
            tensors[f"{name}.directions"], size = damping(given, settings.damped)
            tensors[f"{name}.unit"] = made.std(0).median() / size
            down = torch.randn(settings.rank, given.shape[1]) / math.sqrt(given.shape[1])
            tensors[f"{name}.down"] = down.to(given.device).requires_grad_()
            tensors[f"{name}.up"] = made.new_zeros(made.shape[1], settings.rank, requires_grad=True)

        with ExitStack() as hooks:
            for name in names:
                hooks.enter_context(self._student.linears[name].register_forward_hook(partial(measure, name)))
            self._network.read(self._sample)
        return tensors


def starting_at(tensors: Tensors, weights: Weights) -> Tensors:
    """Returns the entries to replace in fresh `tensors`, so that training starts from these `weights`."""
    device = tensors["bias"].device
    changed = {"start.inputs": weights.inputs.to(device), "start.outputs": weights.outputs.to(device)}
    for name in weights.lora.keys() & {key.removesuffix(".up") for key in tensors}:
        (up, down), directions = (
            (each.to(device) for each in weights.lora[name]),
            tensors[f"{name}.directions"],
        )
        changed[f"{name}.up"] = (up / tensors[f"{name}.unit"]).requires_grad_()
        # The inverse of `damped`.
        restored = down @ directions / (1 - directions.square().sum(0)).clamp(min=1e-4) @ directions.T
        changed[f"{name}.down"] = (down + restored).requires_grad_()
    return changed

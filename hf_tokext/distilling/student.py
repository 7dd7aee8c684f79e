"""The student: the frozen base, with trained rows and a LoRA laid over it by hooks.

Without the hooks, the same weights are the teacher, so a fit needs the memory of one model.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize

from ..comparing.network import Network, Rows
from .job import Job


class Weights(NamedTuple):
    """What the student has in place of the base's weights. Rows are those of `NewTokens.columns`."""

    inputs: Tensor
    outputs: Tensor
    bias: Tensor
    #: For each linear module by name, the LoRA's two factors, [outputs, rank] and [rank, inputs].
    lora: dict[str, tuple[Tensor, Tensor]]


def damping(sample: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Finds the principal directions of `sample`, which `damped` shrinks to the size of the others.

    A few such directions dominate a transformer's states. Updates along them change every position, in every
    language, and so force a low learning rate. Returns them, and the sample's RMS after damping.
    """
    sample = clipped(sample)
    _, sizes, directions = torch.svd_lowrank(sample, q=max(min(count, *(n // 4 for n in sample.shape)), 1))
    directions = directions * (1 - sizes[-1] / sizes).nan_to_num(0).sqrt()
    return directions, damped(sample, directions).square().mean().sqrt().clamp(min=1e-8)


def damped(rows: Tensor, directions: Tensor) -> Tensor:
    return rows - rows @ directions @ directions.T


def student_weights(tensors: Mapping[str, Tensor]) -> Weights:
    """Adds the trained changes to the start. `starts.py` makes these tensors."""

    def change(name: str) -> Tensor:
        """A token's own change, plus the mean of those that it shares with other tokens."""
        return tensors["own"] * tensors[name] + embedding_bag(
            tensors["parts"], tensors[f"{name}.parts"], tensors["offsets"], mode="mean"
        )

    inputs, directions = tensors["start.inputs"], tensors["head.directions"]
    if "tied" in tensors:
        inputs = outputs = inputs + tensors["unit.inputs"] * damped(change("tied"), directions)
    else:
        inputs = inputs + tensors["unit.inputs"] * change("inputs")
        outputs = tensors["start.outputs"] + tensors["unit.outputs"] * damped(change("outputs"), directions)
    lora = {}
    for name in (key.removesuffix(".up") for key in tensors if key.endswith(".up")):
        down = damped(tensors[f"{name}.down"], tensors[f"{name}.directions"]) - tensors[f"{name}.dropped"]
        lora[name] = tensors[f"{name}.up"] * tensors[f"{name}.unit"], down
    return Weights(inputs, outputs, tensors["bias"], lora)


class Student:
    """Runs the network on new ids, with other weights."""

    def __init__(self, network: Network, job: Job) -> None:
        self.network, self._new, matching, new = network, job.new, job.matching, job.new
        on_device = partial(torch.tensor, device=network.device)
        self.columns = on_device(new.columns)
        self._sources = on_device([source or 0 for source in matching.sources])
        #: The place of each new id among the columns, or else -1.
        self.places = torch.full_like(self._sources, -1)
        self.places[self.columns] = torch.arange(len(self.columns), device=network.device)
        self._unfitted = [index for index in matching.spellings if index not in new.spellings]
        # Gemma multiplies a row on its way out of the embedding module.
        embedding, some = network.embedding, self._sources[:64]
        self._multiplier = embedding(some).float().norm() / embedding.weight[some].float().norm()
        modules = network.layers.named_modules()
        self.linears = {name: each for name, each in modules if type(each).__name__ in ("Linear", "Conv1D")}

    @contextmanager
    def active(self, weights: Weights) -> Iterator[None]:
        """Makes the network read new ids, with these weights."""
        places: list[Tensor] = []

        def to_old_ids(module: nn.Module, arguments: Sequence[Tensor]) -> Tensor:
            places.append(self.places[arguments[0]])
            return self._sources[arguments[0]]

        def with_rows(module: nn.Module, arguments: Any, output: Tensor) -> Tensor:
            fitted = (found := places.pop()) >= 0
            if not fitted.any():
                return output
            rows = weights.inputs[found[fitted]] * self._multiplier
            if rows.requires_grad:
                rows.register_hook(clipped)
            return output.index_put((fitted,), rows.to(output.dtype))

        def with_lora(up: Tensor, down: Tensor, module: nn.Module, arguments: Any, output: Tensor) -> Tensor:
            return output + (arguments[0].float() @ down.T @ up.T).to(output.dtype)

        with ExitStack() as hooks:
            hooks.enter_context(self.network.embedding.register_forward_pre_hook(to_old_ids))
            hooks.enter_context(self.network.embedding.register_forward_hook(with_rows))
            for name, factors in weights.lora.items():
                hooks.enter_context(self.linears[name].register_forward_hook(partial(with_lora, *factors)))
            yield

    @torch.no_grad()
    def teach(
        self, rows: Rows, shared: int, depths: list[int], stop: bool = False
    ) -> tuple[list[Tensor], list[list[int]]]:
        """Returns the base's states on the rows in old tokens, and where in those each new token ends."""
        spelled = [self._new.spell(row) for row in rows]
        skipped = sum(map(len, spelled[0][:shared]))
        states = self.network.read([[*chain(*row)] for row in spelled], skipped, depths, stop)
        return states, [[end - 1 for end in accumulate(map(len, row[shared:]))] for row in spelled]

    def column_logits(self, weights: Weights, states: Tensor) -> Tensor:
        return self.network.scaled(states @ weights.outputs.T + weights.bias)

    def logits(self, weights: Weights, states: Tensor) -> Tensor:
        """Returns the logits of all new ids. New control tokens are left out of the fit."""
        logits = self.network.logits(states)[:, self._sources]
        logits[:, self.columns] = self.column_logits(weights, states)
        logits[:, self._unfitted] = -math.inf
        return logits


def clipped(rows: Tensor) -> Tensor:
    """Clips each token's gradient or state to twice the median norm, since norms differ a thousandfold."""
    lengths = rows.norm(dim=1, keepdim=True)
    return normalize(rows) * lengths.clamp(max=2 * lengths.median())

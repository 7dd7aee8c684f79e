"""The base model, frozen, with the new rows appended to its embeddings.

Its ids are the base's, followed by one for each new token, so that it can read a text in either spelling.
Hooks take the states that a fit needs and stop the model there, which works whatever its class.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy, linear, normalize

from .layout import Layout
from .rows import mean_row
from .sampling import Sampling

#: Turns a row of logits for each text into a token for each.
Choice = Callable[[torch.Tensor], torch.Tensor]
#: Logits are summed over so many tokens at a time, which keeps them in the processor's cache.
_LOGIT_BLOCK = 2048


class _Stop(Exception):
    pass


class FrozenModel:
    def __init__(
        self,
        model: Any,
        layout: Layout,
        old_size: int,
        added: int,
        start: Sequence[int],
        *,
        untie: bool = False,
    ) -> None:
        """`start` is what the model expects before a text."""
        self._model = model
        self.old_size, self.tied = old_size, layout.tied and not untie
        self.start = list(start)
        self._embedding = _module(model, layout.inputs[0]) or model.get_input_embeddings()
        self._head = _module(model, layout.output) or model.get_output_embeddings()
        #: The name under which a checkpoint stores an untied head.
        self.head_name = next(f"{name}.weight" for name, each in model.named_modules() if each is self._head)
        stacks = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
        self._layers = max(stacks, key=lambda stack: sum(p.numel() for p in stack.parameters()))
        self.depth = len(self._layers)
        self.device = self._embedding.weight.device
        #: Whether it writes through `generate`, with a cache. A model's own code is often too old for that.
        self.caches = type(model).__module__.startswith("transformers.")

        def grown(tensor: torch.Tensor) -> nn.Parameter:
            return nn.Parameter(
                torch.cat([tensor[:old_size], tensor.new_zeros(added, *tensor.shape[1:])]), False
            )

        self._embedding.weight = grown(self._embedding.weight)
        self._head.weight = self._embedding.weight if self.tied else grown(self._head.weight)
        if layout.bias:
            self._head.bias = grown(self._head.bias)
        self._bias = self._head.bias if layout.bias else None
        if self.device.type == "cpu" and self._head.weight.dtype == torch.float32:
            for module in self._layers.modules():
                if isinstance(module, nn.Linear):
                    # The same values, laid out for the forward product, which is then a fifth faster.
                    module.weight.data = module.weight.data.T.contiguous().T
        probe = self._padded([[*start, 1, 2]] * (len(start) + 3))
        # ChatGLM keeps its states as [position, row, width].
        self._sequence_first = False
        self._sequence_first = len(self._states(probe, None)) != len(probe)
        # Some models multiply their logits by a constant after the head.
        plain = self._head(self._states(probe[:1], None)).float()
        self._logit_scale = float(
            (self._model(input_ids=probe[:1]).logits * plain).sum() / plain.square().sum()
        )

    def set_inputs(self, inputs: torch.Tensor) -> None:
        self._embedding.weight[self.old_size :] = inputs

    def set_old_outputs(self, ids: list[int], outputs: torch.Tensor) -> None:
        self._head.weight[ids] = outputs.to(self._head.weight)

    def input_directions(self, ids: np.ndarray) -> torch.Tensor:
        """Old input rows as unit vectors from their mean."""
        rows = self._embedding.weight[: self.old_size]
        return normalize(rows[ids].float() - mean_row(rows, self.old_size), dim=1)

    def old_outputs(self, ids: np.ndarray | list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """Old output rows, and what the head's bias adds to their logits."""
        rows = self._head.weight[ids].float()
        if self._bias is None:
            return rows, rows.new_zeros(len(ids))
        return rows, self._bias[ids].float() * self._logit_scale

    def old_bias(self, ids: np.ndarray) -> torch.Tensor | None:
        return None if self._bias is None else self._bias[ids].float().cpu()

    def set_rows(self, inputs: torch.Tensor, outputs: torch.Tensor) -> None:
        self._embedding.weight[self.old_size :] = inputs
        self._head.weight[self.old_size :] = outputs

    def set_bias(self, bias: torch.Tensor) -> None:
        self._head.bias[self.old_size :] = bias

    def read(self, rows: Sequence[Sequence[int]], layers: int | None = None) -> torch.Tensor:
        """[row, position, width] after that many layers, or else as the head gets them."""
        return self._states(self._padded(rows), layers).float()

    def head_inputs(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        """Scaled so that their product with an output row is the logit."""
        return self.read(rows) * self._logit_scale

    def joint_logit(self, states: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        """The logit of all `chosen` old tokens together."""
        states, parts = states.to(self._head.weight.dtype), []
        for ids in chosen.nonzero()[:, 0].split(_LOGIT_BLOCK):
            logits = linear(states, self._head.weight[ids]).float()
            if self._bias is not None:
                logits += self._bias[ids].float() * self._logit_scale
            parts.append(logits.logsumexp(-1))
        return torch.stack(parts).logsumexp(0)

    def write(
        self, prompts: list[list[int]], steps: int, allowed: Iterable[int], sampling: Sampling
    ) -> list[list[int]]:
        """Samples `steps` of the `allowed` tokens after each prompt, with a fixed seed.

        It ignores the checkpoint's own settings, such as a repetition penalty, which would hide faults.
        """
        barred = torch.ones(len(self._head.weight), dtype=torch.bool, device=self.device)
        barred[list(allowed)] = False
        random = torch.Generator().manual_seed(0)

        def choose(logits: torch.Tensor) -> torch.Tensor:
            return sampling.choose(logits.float().masked_fill(barred, -math.inf), random)

        return (self._generate if self.caches else self._reread)(prompts, steps, choose)

    def _generate(self, prompts: list[list[int]], steps: int, choose: Choice) -> list[list[int]]:
        from transformers import GenerationConfig

        width = max(map(len, prompts))
        ids = self._padded([[self.start[0]] * (width - len(prompt)) + prompt for prompt in prompts])
        mask = self._padded([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
        self._model.generation_config = GenerationConfig(max_new_tokens=steps, pad_token_id=self.start[0])
        # The search is greedy, so it takes the token whose logit is made infinite.
        processors = [lambda _, logits: logits.scatter(1, choose(logits)[:, None], math.inf)]
        written = self._model.generate(input_ids=ids, attention_mask=mask, logits_processor=processors)
        return written[:, width:].tolist()

    def _reread(self, prompts: list[list[int]], steps: int, choose: Choice) -> list[list[int]]:
        """Generates without a cache, by reading every row again from its start at each step."""
        rows = [list(prompt) for prompt in prompts]
        for _ in range(steps):
            states = self._states(self._padded(rows), None)[range(len(rows)), [len(row) - 1 for row in rows]]
            for row, token in zip(rows, choose(self._head(states) * self._logit_scale).tolist(), strict=True):
                row.append(token)
        return [row[-steps:] for row in rows]

    def bits(self, ids: Sequence[int], columns: torch.Tensor) -> float:
        """What a text costs in the vocabulary whose id i is our id `columns[i]`, by the real logits."""
        targets = torch.tensor(ids, device=self.device, dtype=torch.long)
        row = self._padded([[*self.start, *columns[targets[:-1]].tolist()]])
        logits = self._model(input_ids=row).logits[0, len(self.start) - 1 :][: len(ids), columns]
        return float(cross_entropy(logits.float(), targets, reduction="sum")) / math.log(2)

    @contextmanager
    def watching_inputs(self) -> Iterator[list[torch.Tensor]]:
        """Collects the embedded rows as leaves, so that no gradient is made for the whole matrix."""
        leaves: list[torch.Tensor] = []

        def detach(module: nn.Module, arguments: Any, output: torch.Tensor) -> torch.Tensor:
            leaves.append(output.detach().requires_grad_())
            return leaves[-1].clone()

        # On a processor, the fused attention's backward pass takes a third of a step in bfloat16.
        slow = self.device.type == "cpu" and self._embedding.weight.dtype == torch.bfloat16
        attention = sdpa_kernel(SDPBackend.MATH) if slow else nullcontext()
        with self._embedding.register_forward_hook(detach), attention:
            yield leaves

    def _states(self, ids: torch.Tensor, layers: int | None) -> torch.Tensor:
        def stop(module: nn.Module, arguments: tuple[Any, ...], output: Any = None) -> None:
            states = arguments if output is None else output
            raise _Stop(states if isinstance(states, torch.Tensor) else states[0])

        if layers is None:
            hook = self._head.register_forward_pre_hook(stop)
        else:
            hook = self._layers[layers - 1].register_forward_hook(stop)
        try:
            with hook:
                self._model(input_ids=ids, use_cache=False)
        except _Stop as stopped:
            return stopped.args[0].transpose(0, 1) if self._sequence_first else stopped.args[0]
        raise RuntimeError("it never calls its head or its layers as modules")

    def _padded(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        """On the right, where a causal model needs no mask."""
        return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(
            self.device
        )


def eigen(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Ascending. On the processor, since not every accelerator can."""
    values, axes = torch.linalg.eigh(matrix.cpu())
    return values.clamp(min=0).to(matrix), axes.to(matrix)


def _module(model: nn.Module, tensor: str | None) -> Any:
    """Checkpoints may leave out the first part of a name, as GPT-2's does."""
    ending = "." + (tensor or "").removesuffix(".weight")
    return (
        next((module for name, module in model.named_modules() if f".{name}".endswith(ending)), None)
        if tensor
        else None
    )

"""The base model, frozen, with rows for the new tokens appended to its embedding matrix and its head.

Its ids are the base's, followed by one for each new token, so that it can read a text in either spelling.
Hooks take the states that a fit needs and stop the model there, which works whatever its class.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from ..layout import Layout, Scope
from ..rows import NewRows, mean_row
from .training_data import FitText, TokenIds

#: Turns a row of logits for each text into a token for each.
Choice = Callable[[Tensor], Tensor]
#: Logits are summed over so many tokens at a time, which keeps them in the processor's cache.
_LOGIT_BLOCK = 2048
#: Sampling considers only so many of the likeliest tokens, since sorting a whole vocabulary is slow.
_CANDIDATES = 2000


class Rows(NamedTuple):
    """The input and output rows of `TokenIds.fitted`, in float32. In a tied model they are equal."""

    inputs: Tensor
    outputs: Tensor


class _Stop(Exception):
    """Carries states out of a forward pass that need not go on."""


def fastest_hardware() -> tuple[torch.device, torch.dtype]:
    """Returns a device, with bfloat16 if it is fast there. float16 would let gradients underflow."""
    device = torch.accelerator.current_accelerator().type if torch.accelerator.is_available() else "cpu"
    if device == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # A processor with these instructions multiplies four times as fast. The others emulate them slowly.
        fast = device == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.device(device), torch.bfloat16 if fast else torch.float32


class FrozenModel:
    def __init__(self, model: Any, layout: Layout, tokens: TokenIds, start: NewRows, scope: Scope) -> None:
        """Appends the `start` rows to `model`."""
        self._model, self._tokens, self.scope = model, tokens, scope
        #: Whether a tied head gets a matrix of its own, and whether it stays tied.
        self.unties = layout.tied and scope is Scope.MODEL
        self.tied = layout.tied and not self.unties
        self._embedding = _module(model, layout.inputs[0]) or model.get_input_embeddings()
        self._head = _module(model, layout.output) or model.get_output_embeddings()
        #: The name under which a checkpoint stores an untied head.
        self.head_name = next(f"{name}.weight" for name, each in model.named_modules() if each is self._head)
        stacks = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
        self._layers = max(stacks, key=lambda stack: sum(p.numel() for p in stack.parameters()))
        self.depth = len(self._layers)
        #: `dtype` is the type in which matrices are multiplied.
        self.device, self.dtype = fastest_hardware()
        #: Whether it writes through `generate`, with a cache. A model's own code is often too old for that.
        self.caches = type(model).__module__.startswith("transformers.")
        #: How many tokens it has read.
        self.tokens_read = 0
        # A float32 model multiplies in the faster type, and keeps its states in its own.
        mixed = self._embedding.weight.dtype != self.dtype
        self._precision: Any = partial(torch.autocast, self.device.type, self.dtype) if mixed else nullcontext
        for module in self._layers.modules():
            if type(module).__name__ in ("Linear", "Conv1D"):
                module.to(self.dtype)

        def grown(tensor: Tensor, rows: Tensor) -> Tensor:
            return torch.cat([tensor[: tokens.first], rows.to(tensor)])

        #: The model multiplies the head's output by `logit_scale`.
        self.logit_scale, self._cap = self._measure_logit_function()
        inputs, outputs = grown(self._embedding.weight, start.inputs), grown(self._head.weight, start.outputs)
        self._fitted = torch.from_numpy(tokens.fitted).to(self.device)
        #: The base's rows for old tokens, and the `start` rows for new ones.
        self.start = Rows(inputs[self._fitted].float(), outputs[self._fitted].float())
        self.mean_input, self.mean_output = (mean_row(each, tokens.first) for each in (inputs, outputs))
        # GPT-2's logits lie near -100, where bfloat16 counts in halves. Taking the mean row from every row
        # brings them near 0, and changes no probability unless the logits are capped.
        self._centre = self.mean_output * (self._cap is None)
        self._embedding.weight = nn.Parameter(inputs, False)
        self._head.weight = nn.Parameter(outputs.sub_(self._centre).to(self.dtype), False)
        self._bias = outputs.new_zeros(len(outputs))
        if start.bias is not None:
            self._head.bias = self._bias = nn.Parameter(grown(self._head.bias, start.bias), False)
        # ChatGLM keeps its states as [position, row, width].
        self._sequence_first = False
        self._sequence_first = len(self.read([[*tokens.opening, 1]])) > 1

    def _measure_logit_function(self) -> tuple[float, float | None]:
        """Finds what the model does to the head's output: Cohere scales it, and Gemma 2 caps it."""
        small, large = 1e-2, 1e6

        def logit(value: float) -> float:
            with self._head.register_forward_hook(lambda _, __, out: torch.full_like(out.float(), value)):
                return float(self._run([[*self._tokens.opening, 1]]).logits.flatten()[0])

        scale, highest = logit(small) / small, logit(large)
        return scale, highest if highest < scale * large / 2 else None

    def set_inputs(self, inputs: Tensor) -> None:
        """Sets the input rows of the first `len(inputs)` fitted tokens."""
        self._embedding.weight[self._fitted[: len(inputs)]] = inputs.to(self._embedding.weight.dtype)

    def set_rows(self, rows: Rows) -> None:
        self.set_inputs(rows.inputs)
        self._head.weight[self._fitted] = (rows.outputs - self._centre).to(self.dtype)

    def read(self, rows: Sequence[Sequence[int]], layers: int | None = None) -> Tensor:
        """Returns padded states as [row, position, width], after that many layers or else at the head."""

        def stop(module: nn.Module, arguments: tuple[Any, ...], output: Any = None) -> None:
            states = arguments if output is None else output
            raise _Stop(states if isinstance(states, Tensor) else states[0])

        # With no layer to stop after, it stops before the first or before the head.
        stop_before = (self._head if layers is None else self._layers[0]).register_forward_pre_hook
        try:
            with self._layers[layers - 1].register_forward_hook(stop) if layers else stop_before(stop):
                self._run(rows)
        except _Stop as stopped:
            return stopped.args[0].transpose(0, 1) if self._sequence_first else stopped.args[0]
        raise RuntimeError("it never calls its head or its layers as modules")

    def head_output(self, states: Tensor, rows: Tensor, ids: Tensor) -> Tensor:
        """Returns what the head would give for the tokens `ids`, if they had these output rows."""
        return (states @ (rows - self._centre).to(self.dtype).T).float() + self._bias[ids]

    def logits(self, head_output: Tensor) -> Tensor:
        """Does to the head's output what the model does."""
        scaled = head_output * self.logit_scale
        return scaled if self._cap is None else self._cap * torch.tanh(scaled / self._cap)

    def joint_logit(self, states: Tensor, ids: Tensor) -> Tensor:
        """Returns the logit of all these tokens together."""
        outputs = (states @ self._head.weight[part].T + self._bias[part] for part in ids.split(_LOGIT_BLOCK))
        return torch.stack([self.logits(output.float()).logsumexp(-1) for output in outputs]).logsumexp(0)

    def bits(self, text: FitText, *, new: bool) -> float:
        """Returns what the text costs, by the model's real logits, in the new vocabulary or in the old."""
        logits = self._run([text.ids[:-1]]).logits[0, text.given - 1 : len(text.ids) - 1].float()
        targets = torch.tensor(text.ids[text.given :], device=self.device)
        return float(cross_entropy(logits + self._barrier(new), targets, reduction="sum")) / math.log(2)

    def _barrier(self, new: bool) -> Tensor:
        """Returns minus infinity for each token that the new or the old vocabulary lacks, and else 0."""
        present = self._tokens.in_new if new else self._tokens.in_old
        return torch.from_numpy(present).to(self.device).float().log()

    def write(
        self, prompts: list[list[int]], steps: int, *, new: bool, temperature: float, top_p: float
    ) -> list[list[int]]:
        """Samples `steps` tokens of the new or the old vocabulary after each prompt, with a fixed seed.

        It ignores the checkpoint's own settings, such as a repetition penalty, which would hide faults.
        """
        barrier, random = self._barrier(new), torch.Generator().manual_seed(0)

        def choose(logits: Tensor) -> Tensor:
            probabilities = ((logits.float() + barrier) / temperature).softmax(1)
            best, tokens = (each.cpu() for each in probabilities.topk(min(_CANDIDATES, logits.shape[1])))
            best[best.cumsum(1) - best >= top_p] = 0
            return tokens.gather(1, torch.multinomial(best, 1, generator=random))[:, 0].to(self.device)

        with self._precision():
            return (self._generate if self.caches else self._reread)(prompts, steps, choose)

    def _generate(self, prompts: list[list[int]], steps: int, choose: Choice) -> list[list[int]]:
        from transformers import GenerationConfig

        width, pad = max(map(len, prompts)), self._tokens.opening[0]
        ids = self._padded([[pad] * (width - len(prompt)) + prompt for prompt in prompts])
        mask = self._padded([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
        self._model.generation_config = GenerationConfig(max_new_tokens=steps, pad_token_id=pad)
        # The search is greedy, so it takes the token whose logit is made infinite.
        processors = [lambda _, logits: logits.scatter(1, choose(logits)[:, None], math.inf)]
        written = self._model.generate(input_ids=ids, attention_mask=mask, logits_processor=processors)
        return written[:, width:].tolist()

    def _reread(self, prompts: list[list[int]], steps: int, choose: Choice) -> list[list[int]]:
        """Generates without a cache, by reading every row again from its start at each step."""
        rows = [list(prompt) for prompt in prompts]
        for _ in range(steps):
            states = self.read(rows)[range(len(rows)), [len(row) - 1 for row in rows]]
            for row, token in zip(rows, choose(self.logits(self._head(states))).tolist(), strict=True):
                row.append(token)
        return [row[-steps:] for row in rows]

    @contextmanager
    def watching_inputs(self) -> Iterator[list[Tensor]]:
        """Collects the embedded rows as leaves, so that no gradient is made for the whole matrix."""
        leaves: list[Tensor] = []

        def detach(module: nn.Module, arguments: Any, output: Tensor) -> Tensor:
            leaves.append(output.detach().requires_grad_())
            return leaves[-1].clone()

        # On a processor, the fused attention's backward pass takes a third of a step in bfloat16.
        slow = self.device.type == "cpu" and self.dtype == torch.bfloat16
        attention = sdpa_kernel(SDPBackend.MATH) if slow else nullcontext()
        with torch.enable_grad(), self._embedding.register_forward_hook(detach), attention:
            yield leaves

    def _run(self, rows: Sequence[Sequence[int]]) -> Any:
        self.tokens_read += sum(map(len, rows))
        ids = self._padded(rows)
        # A processor compiles a kernel for each new length, so lengths are rounded up.
        with self._precision():
            return self._model(input_ids=nn.functional.pad(ids, (0, -ids.shape[1] % 8)), use_cache=False)

    def _padded(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """Pads on the right, where a causal model needs no mask."""
        padded = nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
        return padded.to(self.device)


def _module(model: nn.Module, tensor: str | None) -> Any:
    """Finds the module that holds a tensor. GPT-2's checkpoint leaves out the first part of each name."""
    if tensor is None:
        return None
    ending = "." + tensor.removesuffix(".weight")
    return next((module for name, module in model.named_modules() if f".{name}".endswith(ending)), None)

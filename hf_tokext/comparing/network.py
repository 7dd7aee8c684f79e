"""Loads a causal language model and runs it, whatever its class, in batches that fit the memory.

Hooks take the states that go into the head, so logits are only ever made for the positions that need them.
"""

import ctypes
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor, nn

from ..checkpoints.files import MODEL_CONFIG_FILE
from ..errors import Message, Option, TokextError, one_line
from ..files.reading import read_json
from ..resizing.layout import FOR_TRAINING, Layout
from ..resizing.weight_files import WeightFiles
from ..text import common_start

Rows = Sequence[Sequence[int]]
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

#: The most rows in one pass. More gain no speed, and their cache costs memory.
_MOST_ROWS = 64


class _Stop(Exception):
    """Ends a forward pass whose later layers are not needed."""


def shared_length(rows: Sequence[list[int]]) -> int:
    """Returns how many first ids all rows share. The first and last in sorted order differ earliest."""
    return common_start(min(rows), max(rows))


def release_memory() -> None:
    """Gives freed memory back. Otherwise glibc keeps it, and a fit grows to many times the model."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def choose_device(name: str | None) -> torch.device:
    """Returns the device of that name, or else the accelerator if there is one."""
    if name is None:
        return (
            torch.accelerator.current_accelerator()
            if torch.accelerator.is_available()
            else torch.device("cpu")
        )
    try:
        return torch.ones(1, device=name).cpu().to(name).device
    except Exception as error:  # each backend has its own kind
        raise TokextError(
            Option("device", name),
            f": torch cannot use it ({one_line(error)}). Name one such as cpu, cuda:0 or mps.",
        ) from None


def weight_types(device: torch.device) -> list[torch.dtype]:
    """Lists the types to try, smallest first. float16 overflows in some models, which only a run shows."""
    if device.type == "cpu":
        # Without AVX-512 BF16, a processor multiplies 16-bit numbers many times more slowly.
        is_fast = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
        return [torch.bfloat16 if is_fast else torch.float32]
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return [torch.bfloat16]
    return [torch.float16, torch.float32]


def is_out_of_memory(error: BaseException) -> bool:
    # torch has a class for this error on CUDA alone.
    said = isinstance(error, RuntimeError) and (
        "out of memory" in str(error) or "allocate memory" in str(error)
    )
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)


@dataclass(frozen=True)
class Runtime:
    """Where and how models are run."""

    device: torch.device
    trust_remote_code: bool

    def require_runnable(self, checkpoint: WeightFiles) -> None:
        """Refuses a model whose code is not trusted, or whose weights exceed the device's free memory."""
        from transformers import CONFIG_MAPPING

        config = read_json(checkpoint.folder / MODEL_CONFIG_FILE)
        if (
            config.get("auto_map")
            and not self.trust_remote_code
            and config.get("model_type") not in CONFIG_MAPPING
        ):
            raise TokextError(
                f"{checkpoint.shown}: a fit runs this model's own code. Read that code and pass ",
                Option("trust_remote_code", True),
                ".",
                *FOR_TRAINING,
            )
        dtype = weight_types(self.device)[0]
        needed = dtype.itemsize * sum(map(math.prod, checkpoint.shapes.values()))
        on_cuda = self.device.type == "cuda"
        free = torch.cuda.mem_get_info(self.device)[0] if on_cuda else psutil.virtual_memory().available
        if needed > free:
            raise TokextError(
                f"{checkpoint.shown}: its weights need {needed / 1e9:,.1f} GB, and {self.device} has "
                f"{free / 1e9:,.1f} GB free. Choose a larger one with ",
                Option("device"),
                ".",
                *FOR_TRAINING,
            )

    @contextmanager
    def running(self, checkpoint: WeightFiles, layout: Layout, opening: Sequence[int]) -> Iterator["Network"]:
        """Yields the loaded model, frees it afterwards, and names the cause of any failure in between."""
        network = None
        try:
            for dtype in weight_types(self.device):
                network = None
                network = Network(self._load(checkpoint, dtype), layout, opening)
                if network.is_finite:
                    break
            assert network is not None
            with torch.no_grad():
                yield network
        except (TokextError, OSError):
            raise
        except Exception as error:  # the model's own code can raise anything
            cause: Message = (f"running it failed ({type(error).__name__}: {one_line(error)})",)
            if is_out_of_memory(error):
                cause = (
                    f"{self.device} ran out of memory. Free some, or choose another with ",
                    Option("device"),
                )
            raise TokextError(f"{checkpoint.shown}: ", *cause, ".", *FOR_TRAINING) from error
        finally:
            if network is not None:
                network.model.to("meta")
                release_memory()

    def _load(self, checkpoint: WeightFiles, dtype: torch.dtype) -> Any:
        import transformers

        own = read_json(checkpoint.folder / MODEL_CONFIG_FILE).get("auto_map") or {}
        # ChatGLM-6B registers its language model as AutoModel only.
        bare = self.trust_remote_code and "AutoModel" in own and "AutoModelForCausalLM" not in own
        loader = transformers.AutoModel if bare else transformers.AutoModelForCausalLM
        model = loader.from_pretrained(
            checkpoint.folder, dtype=dtype, trust_remote_code=self.trust_remote_code
        )
        # ChatGLM's code makes its layers in the config's type, whatever it is asked for.
        if any(parameter.dtype != dtype for parameter in model.parameters()):
            model.to(dtype)
        return model.to(self.device).eval().requires_grad_(False)


class Network:
    """A loaded model. States are float32, as [row, position, width], and rows are padded on the right."""

    def __init__(self, model: Any, layout: Layout, opening: Sequence[int]) -> None:
        """`opening` has the control tokens that the model expects before any text."""
        self.model = model
        self.embedding = _module(model, layout.inputs[0]) or model.get_input_embeddings()
        self.head = _module(model, layout.output) or model.get_output_embeddings()
        #: The name under which a checkpoint stores an untied head.
        self.head_name = next(f"{name}.weight" for name, each in model.named_modules() if each is self.head)
        stacks = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
        self.layers = max(stacks, key=lambda stack: sum(each.numel() for each in stack.parameters()))
        self.device = self.head.weight.device
        if self.device.type == "cpu" and self.head.weight.dtype == torch.float32:
            # A CPU multiplies a few dozen rows 1.4 times as fast by a matrix that is stored by columns.
            for each in self.layers.modules():
                if type(each) is nn.Linear:
                    each.weight.data = each.weight.data.T.contiguous().T
        self._most_rows = _MOST_ROWS
        # transformers 5 is renaming this argument.
        takes_cache = "cache" in inspect.signature(model.forward).parameters
        self._cache_name = "cache" if takes_cache else "past_key_values"
        self._probe = [*opening, 5, 6, 7]
        self.logit_scale, self._cap = self._measure_logit_function()
        # ChatGLM keeps its states as [position, row, width].
        self._positions_first = self._caches = False
        self._positions_first = len(self.read([self._probe])[-1]) > 1
        self._caches = self._cache_works()
        states = self.read([self._probe])[-1]
        self.is_finite = bool(states.isfinite().all())
        # GPT-2's logits lie near -100, where 16 bits are too coarse. So the logits of one typical state are
        # computed in 32 bits, and the head only multiplies each state's difference from that one.
        self._centre = states[0, -1]
        self._offset = torch.cat([block.float() @ self._centre for block in self.head.weight.split(4096)])
        self._offset += 0 if self.head.bias is None else self.head.bias

    def _measure_logit_function(self) -> tuple[float, float | None]:
        """Finds what the model does to the head's output: Cohere scales it, and Gemma 2 caps it."""
        small, large = 1e-2, 1e6

        def logit(value: float) -> float:
            with self.head.register_forward_hook(lambda _, __, out: torch.full_like(out.float(), value)):
                ids = torch.tensor([self._probe], device=self.device)
                return float(self.model(input_ids=ids, use_cache=False).logits.flatten()[0])

        scale, highest = logit(small) / small, logit(large)
        return scale, highest if highest < scale * large / 2 else None

    def _cache_works(self) -> bool:
        """Says whether rows can share a cache. A model's own code is often too old for that."""
        rows, shared = [[*self._probe, 8, 9], [*self._probe, 9, 8]], len(self._probe)
        with suppress(Exception):
            cached = self._pass([row[shared:] for row in rows], self._cache_for(rows, shared))[0][-1]
            expected = self.read(rows, shared)[-1]
            return bool((cached - expected).norm() < 0.05 * expected.norm())
        return False

    def logits(self, states: Tensor) -> Tensor:
        """Returns the model's logits, in float32, for states of the shape [position, width]."""
        centred = (states - self._centre).to(self.head.weight.dtype)
        return self.scaled((centred @ self.head.weight.T).float() + self._offset)

    def scaled(self, scores: Tensor) -> Tensor:
        """Does to the head's output what the model does."""
        scores = scores if self.logit_scale == 1 else scores * self.logit_scale
        return scores if self._cap is None else self._cap * torch.tanh(scores / self._cap)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seeds torch's random numbers on this device, and gives the caller's own back afterwards."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield

    def depths(self, shares: Sequence[float]) -> list[int]:
        """Returns the numbers of layers that make up these shares of all, in rising order."""
        return sorted({math.ceil(share * len(self.layers)) for share in shares})

    def read(
        self,
        rows: Rows,
        shared: int = 0,
        depths: Sequence[int] = (),
        stop: bool = False,
        caches: dict[Any, Any] | None = None,
    ) -> list[Tensor]:
        """Returns the states after each number of layers in `depths`, and then those at the head.

        Args:
            rows: The ids.
            shared: How many first ids all rows have in common. They are read once, and get no states.
            depths: Rising numbers of layers. 0 gives the states that enter the first layer.
            stop: Whether to stop at the last depth.
            caches: Keeps what the model made of the shared ids, for later calls in which that is the same.
        """
        if self._caches and shared > 1:
            return self._pass(
                [row[shared:] for row in rows], self._cache_for(rows, shared, caches), depths, stop
            )[0]
        return [states[:, shared:] for states in self._pass(rows, None, depths, stop)[0]]

    def by_row(self, states: Tensor) -> Tensor:
        """Orders a layer's states as [row, position, width]."""
        return states.transpose(0, 1) if self._positions_first else states

    def _cache_for(self, rows: Rows, shared: int, caches: dict[Any, Any] | None = None) -> Any:
        start = tuple(rows[0][:shared])
        if caches is None:
            cache = self._pass([start], None, keep=True)[1]
        else:
            if start not in caches:
                with torch.no_grad():
                    caches[start] = self._pass([start], None, keep=True)[1]
            cache = deepcopy(caches[start])
        cache.reorder_cache(torch.zeros(len(rows), dtype=torch.long, device=self.device))
        return cache

    def _pass(
        self, rows: Rows, cache: Any, depths: Sequence[int] = (), stop: bool = False, keep: bool = False
    ) -> tuple[list[Tensor], Any]:
        taken: list[Tensor] = []

        def take(module: nn.Module, arguments: tuple[Any, ...], output: Any = None) -> Tensor | None:
            states = arguments if output is None else output
            states = states if isinstance(states, Tensor) else states[0]
            taken.append(self.by_row(states).float())
            if stop and len(taken) == len(depths):
                raise _Stop
            # The head's input is cut to zero positions, so that the model computes no logits.
            return states[:, :0] if module is self.head else None

        ids = nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
        options = {"use_cache": keep} if cache is None else {"use_cache": True, self._cache_name: cache}
        with ExitStack() as hooks, suppress(_Stop):
            hooks.enter_context(self.head.register_forward_pre_hook(take))
            for depth in depths:
                layer = self.layers[max(depth - 1, 0)]
                hooks.enter_context(
                    (layer.register_forward_hook if depth else layer.register_forward_pre_hook)(take)
                )
            cache = getattr(self.model(input_ids=ids.to(self.device), **options), self._cache_name, None)
        return taken, cache

    def in_batches(
        self, items: Sequence[Item], work: Callable[[Sequence[Item]], list[Outcome]]
    ) -> list[Outcome]:
        """Joins what `work` gives for parts of `items`. Where memory runs out, the parts are halved."""
        done: list[Outcome] = []
        start = 0
        while start < len(items):
            part = items[start : start + self._most_rows]
            try:
                done += work(part)
                start += len(part)
            except Exception as error:
                if len(part) == 1 or not is_out_of_memory(error):
                    raise
                self._most_rows = len(part) // 2
        return done

    def write(
        self, prompts: Rows, choose: Callable[[Tensor], Tensor], is_done: Callable[[int, list[int]], bool]
    ) -> list[list[int]]:
        """Continues each prompt. The checkpoint's own settings, such as a repetition penalty, are ignored.

        Args:
            prompts: The ids.
            choose: Picks a token for each of some states at the head.
            is_done: Tells from a prompt's number and its continuation so far whether to stop.
        """

        def write_batch(numbers: Sequence[int]) -> list[list[int]]:
            rows = {number: list(prompts[number]) for number in numbers}
            active, cache, read = list(numbers), None, 0
            if self._caches and (shared := shared_length([row[:-1] for row in rows.values()])):
                cache, read = self._cache_for([*rows.values()], shared), shared
            while active:
                # All rows advance together, and a longer prompt is still being read while others write.
                # That needs neither padding nor a mask, which models treat in different ways.
                length = min(len(rows[number]) for number in active)
                (states,), cache = self._pass(
                    [rows[n][read:length] for n in active], cache, keep=self._caches
                )
                writing = [at for at, number in enumerate(active) if len(rows[number]) == length]
                for at, token in zip(writing, choose(states[writing, -1]).tolist(), strict=True):
                    rows[active[at]].append(token)
                going = [at for at, n in enumerate(active) if not is_done(n, rows[n][len(prompts[n]) :])]
                if self._caches and 0 < len(going) < len(active):
                    cache.reorder_cache(torch.tensor(going, device=self.device))
                active = [active[at] for at in going]
                cache, read = (cache, length) if self._caches else (None, 0)
            return [rows[number][len(prompts[number]) :] for number in numbers]

        return self.in_batches(range(len(prompts)), write_batch)


def _module(model: nn.Module, tensor: str | None) -> Any:
    """Finds the module that holds a tensor. GPT-2's checkpoint leaves out the first part of each name."""
    if tensor is None:
        return None
    ending = "." + tensor.removesuffix(".weight")
    return next((module for name, module in model.named_modules() if f".{name}".endswith(ending)), None)

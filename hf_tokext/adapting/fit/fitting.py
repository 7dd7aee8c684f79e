"""Runs a fit before a deadline: loads the model, measures it, trains, guards, and measures the result."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...corpus import Corpus
from ...errors import TokextError, one_line
from ...progress import Progress
from ...vocabulary import Vocabulary
from ..generation_metrics import STEPS, TEMPERATURE, TOP_P, Continuation, Writing, measure
from ..layout import Layout, Scope
from ..matching import Matching
from ..rows import INPUT, as_stored, by_rules, rebuilt, start_rows, start_rules
from ..weight_files import WeightFiles
from .frozen_model import FrozenModel, Rows, fastest_hardware
from .guard import Guard, Harm, rehearse
from .training import Training
from .training_data import TokenIds, TrainingData, sample_passages

#: The share of the time for scoring the base. It decides how much text is held out, sampled and rehearsed.
_SCORING_SHARE = 0.01
#: Without a cache, writing a token takes about so many times as long.
_REREADING_COST = 30
_PROMPT_TOKENS, _MOST_PROMPTS = 10, 32
#: The base writes at most so many times the steps, to have as much text as the result to compare repetition.
_MOST_LENGTHENING = 2.5


@dataclass(frozen=True)
class Fit:
    """Bits per byte on `held_out_bytes` of the corpus that the fit never saw, and other measures."""

    base: float
    start: float
    #: That of the start's rows, where the fit did no better and was thrown away.
    result: float
    #: The standard error of `result` over `base`, from how the held-out passages differ.
    error: float
    held_out_bytes: int
    #: How many tokens the model read.
    tokens: int
    device: str
    #: The new tokenizer's bytes a token over the old one's, on that text.
    tokenizer_gain: float
    #: How the base and the result continue that text.
    base_writing: Writing
    writing: Writing
    #: The cost on English, and on chats that the base wrote. A model without a chat template has no chats.
    english: Harm | None
    chats: Harm | None
    #: Whether part of the fit was taken back to protect those, and whether all of it was thrown away.
    taken_back: bool
    discarded: bool
    #: How many output rows of old tokens were changed, and whether a tied head got a matrix of its own.
    changed_rows: int
    untied: bool

    @property
    def speedup(self) -> float:
        """The text that the result writes in a step, over the base's."""
        return self.writing.bytes_per_step / max(self.base_writing.bytes_per_step, 1e-9)


@dataclass(frozen=True)
class FittedTensors:
    """The result of `fit_tensors`. It is empty where there was no fit."""

    fit: Fit | None = None
    #: The new tokens' rows, by the name of their tensor.
    new_rows: dict[str, Tensor] = field(default_factory=dict)
    #: The whole head by its name or names, if it was untied or its old rows changed.
    head: dict[str, Tensor] = field(default_factory=dict)
    #: Whether there was time to read the corpus to its end.
    whole_corpus: bool = True


def fit_tensors(
    checkpoint: WeightFiles,
    config: dict[str, Any],
    layout: Layout,
    vocabularies: tuple[Vocabulary, Vocabulary],
    matching: Matching,
    corpus: Corpus,
    *,
    rows: int,
    scope: Scope,
    deadline: float,
    trust_remote_code: bool,
    progress: Progress,
) -> FittedTensors:
    """Fits the new rows. `vocabularies` is the old and the new, and `rows` is the new tables' length."""
    tokens = TokenIds(*vocabularies, matching)
    loaded = _load(checkpoint, config, layout, trust_remote_code)
    # Reading and encoding get a tenth of the time, and reading gets half of that.
    now = time.monotonic()
    passages, whole = sample_passages(corpus, now + (deadline - now) / 20, progress)
    data = TrainingData(passages, tokens, now + (deadline - now) / 10)
    made = by_rules(checkpoint, layout, matching, *start_rules(layout))
    # The fitted tokens are `old` old ones, and then these of the new ones.
    old, new = tokens.old_count, tokens.fitted[tokens.old_count :] - tokens.first
    with _running(checkpoint.shown):
        model = FrozenModel(loaded, layout, tokens, made, scope)
        inputs = model.start.inputs.clone()
        inputs[old:] = start_rows(checkpoint.tensor(layout.inputs[0]), matching, INPUT)[new]
        trained, fit = _fit(model, data, inputs, deadline, progress)
    head_names = layout.inputs if model.tied else (layout.output or model.head_name,)
    changed = (trained.outputs != model.start.outputs)[:old].any(1).cpu()
    del loaded, model

    made.inputs[new], made.outputs[new] = trained.inputs[old:].cpu(), trained.outputs[old:].cpu()
    head = {}
    if fit.untied or fit.changed_rows:
        matrix = checkpoint.tensor(layout.output or layout.inputs[0]).clone()
        matrix[tokens.fitted[:old][changed.numpy()]] = trained.outputs[:old].cpu()[changed].to(matrix.dtype)
        head = {name: rebuilt(matrix, matching, made.outputs.to(matrix.dtype), rows) for name in head_names}
    return FittedTensors(fit, as_stored(made, checkpoint, layout), head, whole)


@torch.no_grad()
def _fit(
    model: FrozenModel, data: TrainingData, inputs: Tensor, deadline: float, progress: Progress
) -> tuple[Rows, Fit]:
    """Trains from the input rows `inputs`. The result must beat the rows that `model` has at first."""
    progress("Scoring the base", 0, None)
    began, base = time.monotonic(), []
    for text in data.held_out:
        base.append(model.bits(text.old, new=False))
        if len(base) >= 4 and time.monotonic() - began > (deadline - began) * _SCORING_SHARE:
            break
    texts, tokens = data.held_out[: len(base)], data.tokens
    size, old_tokens = sum(text.bytes for text in texts), sum(text.old.predicted for text in texts)
    gain = old_tokens / sum(text.new.predicted for text in texts)

    def score() -> np.ndarray:
        return np.array([model.bits(text.new, new=True) for text in texts])

    affordable = old_tokens if model.caches else old_tokens // _REREADING_COST
    rehearsal = rehearse(model, data, max(affordable // 120, 4))
    began, prompts = time.monotonic(), min(max(affordable // 300, 4), _MOST_PROMPTS)
    guard, before = Guard(model, rehearsal, tokens), score()
    base_steps = math.ceil(STEPS * min(max(gain, 1), _MOST_LENGTHENING))
    base_samples = _samples(model, data, prompts, base_steps, new=False)
    # Measuring the result will take about as long.
    training = Training(model, data, rehearsal, deadline - (time.monotonic() - began), progress)
    trained, space = training.run(inputs)

    progress("Checking the result", 0, None)
    discarded = not all(each.isfinite().all() for each in trained)
    guarded, after = guard.protect(model.start if discarded else trained, space), score()
    if not discarded and after.sum() >= before.sum():
        discarded, guarded, after = True, guard.protect(model.start, space), score()
    samples = _samples(model, data, prompts, STEPS, new=True)
    deviations = after - np.array(base) * after.sum() / sum(base)
    return guarded.rows, Fit(
        base=sum(base) / size,
        start=float(before.sum()) / size,
        result=float(after.sum()) / size,
        error=float(np.linalg.norm(deviations) / sum(base) * math.sqrt(len(texts) / max(len(texts) - 1, 1))),
        held_out_bytes=size,
        tokens=model.tokens_read,
        device=model.device.type,
        tokenizer_gain=gain,
        base_writing=measure(base_samples, samples, lambda text: len(tokens.encode([text], new=False)[0])),
        writing=measure(samples, base_samples, lambda text: len(tokens.encode([text], new=True)[0])),
        english=guarded.english,
        chats=guarded.chats,
        taken_back=guarded.taken_back,
        discarded=discarded,
        changed_rows=int((guarded.rows.outputs != model.start.outputs)[: tokens.old_count].any(1).sum()),
        untied=model.unties and not torch.equal(*guarded.rows),
    )


def _samples(model: FrozenModel, data: TrainingData, count: int, steps: int, new: bool) -> list[Continuation]:
    """Samples after the starts of held-out texts, cut between two new tokens and between two characters."""
    tokens = data.tokens
    prompts = [text.new.ids[text.new.given :][:_PROMPT_TOKENS] for text in data.held_out[:count]]
    for ids in prompts:
        while len(ids) > 1 and tokens.decode(ids).decode(errors="replace").endswith("\ufffd"):
            ids.pop()
    rows = [tokens.opening + ids for ids in (prompts if new else tokens.spelled(prompts)[0])]
    written = model.write(rows, steps, new=new, temperature=TEMPERATURE, top_p=TOP_P)
    parts = ([tokens.decode([index]) for index in tokens.until_control(ids)] for ids in written)
    return list(map(Continuation, (tokens.decode(ids).decode(errors="ignore") for ids in prompts), parts))


def _load(checkpoint: WeightFiles, config: dict[str, Any], layout: Layout, trust_remote_code: bool) -> Any:
    import transformers

    own = config.get("auto_map") or {}
    if own and not trust_remote_code and config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise TokextError(
            f"{checkpoint.shown}: fitting to a corpus runs this model's own code. Read that code and pass "
            "--trust-remote-code, or leave out --corpus."
        )
    # ChatGLM-6B registers its language model as AutoModel only.
    bare = trust_remote_code and "AutoModel" in own and "AutoModelForCausalLM" not in own
    device, dtype = fastest_hardware()
    dtype = torch.float32 if checkpoint.tensor(layout.inputs[0]).dtype == torch.float32 else dtype
    with _running(checkpoint.shown):
        loader = transformers.AutoModel if bare else transformers.AutoModelForCausalLM
        model = loader.from_pretrained(checkpoint.folder, dtype=dtype, trust_remote_code=trust_remote_code)
        # ChatGLM's code makes its layers in the config's type, whatever it is asked for.
        if any(parameter.dtype != dtype for parameter in model.parameters()):
            model.to(dtype)
        return model.to(device).eval().requires_grad_(False)


@contextmanager
def _running(shown: str) -> Iterator[None]:
    try:
        yield
    except TokextError:
        raise
    except Exception as error:  # the model's own code can raise anything
        cause = one_line(error)
        raise TokextError(
            f"{shown}: running it as a causal language model failed ({type(error).__name__}: {cause}). "
            "Without --corpus, adapt does not run it."
        ) from error

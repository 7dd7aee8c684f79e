"""Runs a fit before a deadline: measures the base, trains, guards, and measures the result."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch

from ...progress import Progress
from ...vocabulary import Vocabulary
from .frozen_model import FrozenModel, Rows
from .guard import Guard, Harm
from .rehearsal import rehearse
from .training import Training
from .training_data import TextPair, TokenIds, TrainingData
from .writing import STEPS, TEMPERATURE, TOP_P, Sample, Writing, measure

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


@torch.no_grad()
def fit(
    model: FrozenModel,
    data: TrainingData,
    old: Vocabulary,
    inputs: torch.Tensor,
    *,
    old_rows: bool,
    untie: bool,
    deadline: float,
    progress: Progress,
) -> tuple[Rows, Fit]:
    """Trains from the input rows `inputs`. The result must beat the rows that `model` has at first."""
    tokens = data.tokens
    progress("Scoring the base", 0, None)
    texts, base = _score_base(model, data, deadline)
    size, old_tokens = (
        sum(text.bytes for text in texts),
        sum(len(text.old.ids) - text.old.given for text in texts),
    )
    gain = old_tokens / sum(len(text.new.ids) - text.new.given for text in texts)

    def score() -> np.ndarray:
        return np.array([model.bits(text.new, new=True) for text in texts])

    affordable = old_tokens if model.caches else old_tokens // _REREADING_COST
    rehearsal = rehearse(model, data, old, max(affordable // 120, 4))
    began = time.monotonic()
    guard = Guard(model, rehearsal, tokens.old_count)
    prompts = _prompts(data, min(max(affordable // 300, 4), _MOST_PROMPTS))
    base_steps = math.ceil(STEPS * min(max(gain, 1), _MOST_LENGTHENING))
    base_samples = _samples(model, tokens, prompts, base_steps, new=False)
    before = score()
    # Measuring the result will take about as long.
    training = Training(model, data, rehearsal, deadline - (time.monotonic() - began), progress)
    trained, space = training.run(inputs, old_rows=old_rows)

    progress("Checking the result", 0, None)
    finite = all(each.isfinite().all() for each in trained)
    guarded, after = guard.protect(trained if finite else model.start, space), score()
    discarded = not finite
    if finite and after.sum() >= before.sum():
        start, start_bits = guard.protect(model.start, space), score()
        if discarded := bool(start_bits.sum() <= after.sum()):
            guarded, after = start, start_bits
        model.set_rows(guarded.rows)
    samples = _samples(model, tokens, prompts, STEPS, new=True)
    changed = (guarded.rows.outputs != model.start.outputs)[: tokens.old_count].any(1)
    deviations = after - base * after.sum() / base.sum()
    return guarded.rows, Fit(
        base=float(base.sum()) / size,
        start=float(before.sum()) / size,
        result=float(after.sum()) / size,
        error=float(np.linalg.norm(deviations) / base.sum() * math.sqrt(len(texts) / max(len(texts) - 1, 1))),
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
        changed_rows=int(changed.sum()),
        untied=untie and not torch.equal(*guarded.rows),
    )


def _score_base(model: FrozenModel, data: TrainingData, deadline: float) -> tuple[list[TextPair], np.ndarray]:
    """Returns the held-out texts that there was time for, and the bits of each."""
    began, bits = time.monotonic(), []
    for text in data.held_out:
        bits.append(model.bits(text.old, new=False))
        if len(bits) >= 4 and time.monotonic() - began > (deadline - began) * _SCORING_SHARE:
            break
    return data.held_out[: len(bits)], np.array(bits)


def _prompts(data: TrainingData, count: int) -> list[list[int]]:
    """Returns the starts of held-out texts, cut between two new tokens and between two characters."""
    prompts = []
    for text in data.held_out[:count]:
        ids = text.new.ids[text.new.given :][:_PROMPT_TOKENS]
        while len(ids) > 1 and data.tokens.decode(ids).decode(errors="replace").endswith("\ufffd"):
            ids.pop()
        prompts.append(ids)
    return prompts


def _samples(
    model: FrozenModel, tokens: TokenIds, prompts: list[list[int]], steps: int, *, new: bool
) -> list[Sample]:
    rows = [tokens.opening + ids for ids in (prompts if new else tokens.spelled(prompts)[0])]
    written = model.write(rows, steps, new=new, temperature=TEMPERATURE, top_p=TOP_P)
    return [
        Sample(
            tokens.decode(prompt).decode(errors="ignore"),
            [tokens.decode([index]) for index in tokens.until_control(ids)],
        )
        for prompt, ids in zip(prompts, written, strict=True)
    ]

"""Fits the new rows to a corpus before a deadline, and measures what that gave."""

import math
import time
from dataclasses import dataclass

import torch

from ..formats.encoder import Encoder
from ..progress import Progress
from ..vocabulary import Vocabulary
from .frozen_model import FrozenModel
from .rehearsal import rehearse
from .rows import NewRows
from .sampling import Sampling
from .training import Trained, Training
from .training_data import HeldOut, TrainingData
from .writing import STEPS, TEMPERATURE, TOP_P, Sample, Writing, measure, until_control

#: The share of the time for scoring the base. It decides how much text is held out, sampled and rehearsed.
_SCORING_SHARE = 0.01
#: Without a cache, writing a token takes about so many times as long.
_REREADING_COST = 30
_PROMPT_TOKENS = 10
_MOST_PROMPTS, _MOST_REHEARSED = 32, 96
#: The base writes at most so many times the steps, to have as much text as the result to compare repetition.
_MOST_LENGTHENING = 2.5


@dataclass(frozen=True)
class Fit:
    """Bits per byte on `held_out_bytes` of the corpus that the fit never saw. Less is better."""

    base: float
    start: float
    #: Equal to `start` where the fit did no better, and its rows were thrown away.
    result: float
    held_out_bytes: int
    #: How many tokens the model read.
    tokens: int
    device: str
    #: The new tokenizer's bytes a token over the old one's, on that text.
    tokenizer_gain: float = 1.0
    #: How the base and the result continue that text.
    base_writing: Writing | None = None
    writing: Writing | None = None
    #: How many output rows of old tokens were changed, and whether a tied head got a matrix of its own.
    changed_rows: int = 0
    untied: bool = False


@torch.no_grad()
def fit(
    model: FrozenModel,
    data: TrainingData,
    vocabularies: tuple[Vocabulary, Vocabulary],
    start: NewRows,
    seed: torch.Tensor,
    *,
    old_rows: bool,
    deadline: float,
    progress: Progress,
) -> tuple[Trained, Fit]:
    """`start` is the rows to beat, and `seed` the input rows to begin from. `vocabularies` is old, new."""
    progress("Scoring the base", 0, None)
    texts, base = _score_base(model, data, deadline)
    size, old_tokens = sum(text.bytes for text in texts), sum(len(text.old) for text in texts)
    gain = old_tokens / sum(len(text.new) for text in texts)
    columns = torch.from_numpy(data.columns).to(model.device)

    def score(trained: Trained) -> float:
        model.set_rows(trained.rows.inputs, trained.rows.outputs)
        if trained.rows.bias is not None:
            model.set_bias(trained.rows.bias)
        if trained.old_outputs is not None:
            model.set_old_outputs(trained.old_ids, trained.old_outputs)
        return sum(model.bits(text.new, columns) for text in texts) / size

    affordable = old_tokens if model.caches else old_tokens // _REREADING_COST
    rehearsal = rehearse(model, data, *vocabularies, min(max(affordable // 30, 2), _MOST_REHEARSED))
    began = time.monotonic()
    prompts = _prompts(data, min(max(affordable // 200, 4), _MOST_PROMPTS))
    lengthening = min(max(gain, 1), _MOST_LENGTHENING)
    base_samples = _samples(model, data, prompts, math.ceil(STEPS * lengthening), new=False)
    before = score(Trained(start, [], None))
    # Measuring the result will take about as long, but for the base's longer samples.
    training = Training(model, data, rehearsal, deadline - (time.monotonic() - began), progress)
    trained = training.run(seed, old_rows=old_rows)

    progress("Scoring the result", 0, None)
    original = model.old_outputs(trained.old_ids)[0]
    if not (after := score(trained)) < before:
        score(Trained(start, trained.old_ids, original))
        trained, after = Trained(start, [], None), before
    samples = _samples(model, data, prompts, STEPS, new=True)
    writing = (
        _measure(base_samples, samples, data.old_encoder),
        _measure(samples, base_samples, data.new_encoder),
    )
    figures = (base / size, before, after, size, training.tokens, model.device.type, gain)
    return trained, Fit(*figures, *writing, len(trained.old_ids))


def _score_base(model: FrozenModel, data: TrainingData, deadline: float) -> tuple[list[HeldOut], float]:
    """The held-out texts that there was time for, and their bits."""
    began = time.monotonic()
    columns = torch.arange(data.first, device=model.device)
    texts, bits = [], 0.0
    for text in data.held_out:
        texts.append(text)
        bits += model.bits(text.old, columns)
        if len(texts) >= 4 and time.monotonic() - began > (deadline - began) * _SCORING_SHARE:
            break
    return texts, bits


def _prompts(data: TrainingData, count: int) -> list[list[int]]:
    """The starts of held-out texts, cut between two new tokens and between two characters."""
    prompts = []
    for text in data.held_out[:count]:
        ids = data.columns[text.new[:_PROMPT_TOKENS]].tolist()
        while len(ids) > 1 and data.text(ids).decode(errors="replace").endswith("\ufffd"):
            ids.pop()
        prompts.append(ids)
    return prompts


def _samples(
    model: FrozenModel, data: TrainingData, prompts: list[list[int]], steps: int, *, new: bool
) -> list[Sample]:
    rows = [data.start + ids for ids in (prompts if new else data.spelled(prompts)[0])]
    allowed = data.columns.tolist() if new else range(data.first)
    written = model.write(rows, steps, allowed, Sampling(TEMPERATURE, TOP_P))
    return [
        Sample(
            data.text(prompt).decode(errors="ignore"),
            [data.text([index]) for index in until_control(ids, data.controls.__contains__)],
        )
        for prompt, ids in zip(prompts, written, strict=True)
    ]


def _measure(samples: list[Sample], others: list[Sample], encoder: Encoder) -> Writing:
    return measure(samples, others, lambda text: len(encoder.encode([text])[0]))

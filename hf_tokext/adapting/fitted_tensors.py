"""Loads a checkpoint, fits it to a corpus, and turns the result into the tensors to store."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..corpus import Corpus
from ..errors import TokextError
from ..progress import Progress
from ..vocabulary import Vocabulary
from .checkpoint import Checkpoint
from .fitting import Fit, fit
from .frozen_model import FrozenModel
from .layout import Layout
from .loading import load_model, running
from .matching import Matching
from .rows import INPUT, as_stored, by_rules, rebuilt, start_rows
from .tables import start_rules
from .training import Trained
from .training_data import TrainingData, sample_passages
from .writing import unused_tokens_warning


@dataclass(frozen=True)
class FittedTensors:
    """Empty where there was no fit."""

    fit: Fit | None = None
    #: The new tokens' rows, by the name of their tensor.
    new_rows: dict[str, torch.Tensor] = field(default_factory=dict)
    #: The whole head by its name, if it was untied or its old rows changed.
    head: dict[str, torch.Tensor] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def fit_tensors(
    checkpoint: Checkpoint,
    config: dict[str, Any],
    layout: Layout,
    vocabularies: tuple[Vocabulary, Vocabulary],
    matching: Matching,
    corpus: Corpus,
    *,
    rows: int,
    train_head: bool,
    deadline: float,
    trust_remote_code: bool,
    progress: Progress,
) -> FittedTensors:
    """`vocabularies` is old, new. `rows` is the length that the tables will have."""
    loaded = load_model(checkpoint, config, layout, trust_remote_code)
    # Reading and encoding get a tenth of the time.
    reading_deadline = (9 * time.monotonic() + deadline) / 10
    passages, whole = sample_passages(corpus, reading_deadline, progress)
    data = TrainingData(passages, *vocabularies, matching, reading_deadline)
    start = by_rules(checkpoint, layout, matching, *start_rules(layout))
    seed = start_rows(checkpoint.tensor(layout.inputs[0]), matching, INPUT)
    untie = train_head and layout.tied
    with running(checkpoint.shown):
        model = FrozenModel(loaded, layout, data.first, len(matching.spellings), data.start, untie=untie)
        trained, result = fit(
            model, data, vocabularies, start, seed, old_rows=train_head, deadline=deadline, progress=progress
        )
    head_name = layout.output or model.head_name
    del loaded, model

    improved = result.result < result.start
    result = replace(result, untied=untie and improved)
    head = {}
    if result.untied or trained.old_ids:
        head[head_name] = _trained_head(checkpoint, layout, matching, trained, rows)
    notes = []
    if not whole:
        notes.append("There was time to read only the start of the corpus. Shuffle it if it is sorted.")
    if not improved:
        notes.append("The fit did not beat its start, which was kept. Give it more text or more --minutes.")
    if unused := unused_tokens_warning(
        result.base_writing, result.writing, result.tokenizer_gain, train_head
    ):
        notes.append(unused)
    return FittedTensors(result, as_stored(trained.rows, checkpoint, layout), head, tuple(notes))


def require_fittable(layout: Layout, shown: str) -> None:
    if not layout.causal:
        raise TokextError(
            f"{shown}: --corpus fits new rows by predicting the next token, and this is a masked model, an "
            "encoder or an encoder-decoder. Leave out --corpus, and fine-tune the result on its own task."
        )
    if layout.input_rows > layout.rows:
        raise TokextError(
            f"{shown}: --corpus needs an output row for each input row, and this model has fewer. "
            "Leave out --corpus, and fine-tune the result."
        )
    if further := [table.name for table in layout.further]:
        raise TokextError(
            f"{shown}: --corpus fits one embedding matrix and one head, and {further[0]} has a row for each "
            "token too. Leave out --corpus, and fine-tune the result."
        )


def _trained_head(
    checkpoint: Checkpoint, layout: Layout, matching: Matching, trained: Trained, rows: int
) -> torch.Tensor:
    """The whole matrix, in the checkpoint's type."""
    matrix = checkpoint.tensor(layout.output or layout.inputs[0]).clone()
    if trained.old_outputs is not None:
        matrix[trained.old_ids] = trained.old_outputs.to(matrix.dtype)
    return rebuilt(matrix, matching, trained.rows.outputs.to(matrix.dtype), rows)

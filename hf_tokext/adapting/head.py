"""The head of a model whose old output rows were trained."""

from typing import Any

import torch

from .checkpoint import Checkpoint
from .layout import Layout
from .matching import Matching
from .model_config import sections
from .rows import rebuilt
from .training import Trained


def trained_head(
    checkpoint: Checkpoint, layout: Layout, matching: Matching, trained: Trained, rows: int
) -> torch.Tensor:
    """The whole matrix, in the checkpoint's type."""
    matrix = checkpoint.tensor(layout.output or layout.inputs[0]).clone()
    if trained.old_outputs is not None:
        matrix[trained.old_ids] = trained.old_outputs.to(matrix.dtype)
    return rebuilt(matrix, matching, trained.rows.outputs.to(matrix.dtype), rows)


def untied_config(config: dict[str, Any]) -> dict[str, Any]:
    nested = {
        key: untied_config(value)
        for key, value in config.items()
        if isinstance(value, dict) and any("tie_word_embeddings" in section for section in sections(value))
    }
    return config | nested | {"tie_word_embeddings": False}

"""Initialises new embedding rows from old ones, and builds the resized matrices."""

from typing import NamedTuple

import torch

from .layout import Layout
from .matching import Matching


class RowRule(NamedTuple):
    """How a new row is mixed from the old tokens that spell the new token.

    `first`, `last` and `mean` weight the first of those tokens, the last, and their mean. The remaining
    weight goes to the mean of all rows.
    """

    first: float
    last: float
    mean: float
    #: Below 1, new rows move toward each other. Their differences are partly noise, which logits amplify.
    spread: float = 1.0


# Input rows favour the last old token of the spelling, at which the model has read the whole word. Output
# rows favour the first, which the model would predict next.
INPUT = RowRule(first=0.0, last=0.7, mean=0.3)
OUTPUT = RowRule(first=0.6, last=0.0, mean=0.3, spread=0.7)
TIED = RowRule(first=0.0, last=0.0, mean=1.0, spread=0.8)
#: An encoder reads a word from both sides, so no token of its spelling counts for more than another.
MEAN = RowRule(first=0.0, last=0.0, mean=1.0)


def start_rules(layout: Layout) -> tuple[RowRule, RowRule]:
    """Returns the rules for new input rows and for new output rows."""
    if not layout.causal:
        return MEAN, MEAN
    return (TIED, TIED) if layout.tied else (INPUT, OUTPUT)


def mean_row(matrix: torch.Tensor, count: int) -> torch.Tensor:
    """Returns the mean row. It sums in blocks, since a float32 copy can be twice the size of a shard."""
    return sum(block.float().sum(0) for block in matrix[:count].split(4096)) / count


def start_rows(matrix: torch.Tensor, matching: Matching, rule: RowRule) -> torch.Tensor:
    """Returns one float32 row for each new token. `matrix` may also be a vector of biases."""
    table = matrix.reshape(len(matrix), -1)
    centre = mean_row(table, matching.old_size)
    rows = centre.repeat(len(matching.spellings), 1)
    for row, spelling in zip(rows, matching.spellings.values(), strict=True):
        if spelling:
            parts = table[list(spelling)].float() - centre
            row += rule.first * parts[0] + rule.last * parts[-1] + rule.mean * parts.mean(0)
    rows.lerp_(rows.mean(0), 1 - rule.spread)
    return rows.reshape(len(rows), *matrix.shape[1:])


def row_count(old_rows: int, matching: Matching, multiple: int) -> int:
    """Returns the new number of rows. Padding rows are kept, unless the vocabulary was pruned."""
    tokens = len(matching.sources)
    rows = tokens if tokens < matching.old_size else max(tokens, old_rows)
    return rows + -rows % multiple


def rebuilt(matrix: torch.Tensor, matching: Matching, new_rows: torch.Tensor, rows: int) -> torch.Tensor:
    tokens = len(matching.sources)
    order = [source or 0 for source in matching.sources] + [
        min(i, len(matrix) - 1) for i in range(tokens, rows)
    ]
    result = matrix[order]
    result[list(matching.spellings)] = new_rows
    # Padding rows get the mean row. A row of zeros would beat every real token in a model whose logits are
    # all negative.
    added = [i for i in range(tokens, rows) if not matching.old_size <= i < len(matrix)]
    result[added] = mean_row(matrix, matching.old_size).to(matrix.dtype)
    return result

"""Resizes every tensor that has an entry for each token."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ..progress import Progress
from .control_rows import ControlRows
from .layout import Layout, Table
from .matching import Matching
from .rows import mean_row, rebuilt, row_count, start_rows, start_rules
from .weight_files import Edit, WeightFiles

#: Rounding the number of rows to a larger multiple than this makes no hardware faster.
_LARGEST_MULTIPLE = 128


def base_multiple(rows: int, tokens: int) -> int:
    """Returns the power of two to which the model's number of embedding rows was rounded, or 1.

    Any size may be a multiple of 8 to 32 by chance, so those count only if the embedding has padding rows.
    """
    multiple = math.gcd(rows, _LARGEST_MULTIPLE)
    return multiple if multiple >= (8 if rows > tokens else 64) else 1


def new_row_count(layout: Layout, matching: Matching, multiple: int) -> int:
    """Returns the new vocab_size. Trailing tokens that had no row in the head still get none."""
    written = len(matching.sources)
    while written and (matching.sources[written - 1] or 0) >= layout.rows:
        written -= 1
    head = replace(matching, sources=matching.sources[:written], old_size=min(matching.old_size, layout.rows))
    return row_count(layout.rows, head, multiple)


def new_sizes(checkpoint: WeightFiles, layout: Layout, rows: int) -> dict[int, int]:
    """Maps each vocabulary-sized tensor's old length to its new length."""
    sizes = {checkpoint.shapes[table.name][table.axis]: rows + table.extra for table in layout.tables}
    return sizes | {layout.rows: rows}


def write_weights(
    checkpoint: WeightFiles,
    layout: Layout,
    matching: Matching,
    controls: ControlRows,
    rows: int,
    fitted: Mapping[str, Edit],
    folder: Path,
    progress: Progress,
) -> None:
    """Writes the weights into `folder`, resized to `rows` rows, and with any trained values in `fitted`.

    `layout` describes the new model. If it has a head that the checkpoint lacks, the head starts as a copy of
    the embedding.
    """
    input_rule, output_rule = start_rules(layout)

    def resized(table: Table, tensor: torch.Tensor) -> torch.Tensor:
        is_input, length = table.role == "input", rows + table.extra
        matrix = covering(tensor.movedim(table.axis, 0), matching.old_size)
        new_rows = start_rows(matrix, matching, input_rule if is_input else output_rule).to(matrix.dtype)
        matrix = rebuilt(matrix, matching, new_rows, length)[:length].contiguous()
        matrix = fitted[table.name](matrix) if table.name in fitted else matrix
        matrix = controls.start(matrix, is_input=is_input, scores=not is_input or layout.tied)
        return matrix.movedim(0, table.axis).contiguous()

    edits: dict[str, Edit] = {**fitted, **{table.name: partial(resized, table) for table in layout.tables}}
    head = {}
    if layout.output and layout.output not in checkpoint.shapes:
        head[layout.output] = edits[layout.output](checkpoint.tensor(layout.inputs[0]))
    checkpoint.write(folder, edits, progress, head)


def covering(matrix: torch.Tensor, tokens: int) -> torch.Tensor:
    """Appends the mean row for each token that the matrix is too short for."""
    if len(matrix) >= tokens:
        return matrix
    mean = mean_row(matrix, len(matrix)).to(matrix.dtype)
    return torch.cat([matrix, mean.expand(tokens - len(matrix), *mean.shape)])


def parameters(checkpoint: WeightFiles, layout: Layout, rows: int | None = None) -> int:
    """Counts the model's parameters, now or with `rows`. Tied copies count once."""
    shapes = {name: list(shape) for name, shape in checkpoint.shapes.items()}
    if rows is not None:
        for table in layout.tables:
            shapes[table.name][table.axis] = rows + table.extra
    counted = (name for name in shapes if name not in layout.inputs[1:] and not name.endswith("position_ids"))
    return sum(math.prod(shapes[name]) for name in counted)

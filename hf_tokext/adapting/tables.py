"""The new length and content of every tensor that has an entry for each token."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import torch

from .control_rows import ControlRows
from .layout import Layout, Table
from .matching import Matching
from .rows import RowRule, mean_row, rebuilt, row_count, start_rows, start_rules
from .weight_files import WeightFiles

#: No hardware gains from a larger multiple.
_LARGEST_MULTIPLE = 128

Edit = Callable[[torch.Tensor], torch.Tensor]


def base_multiple(rows: int, tokens: int) -> int:
    """Returns the power of two that the base's rows were rounded to, or 1.

    A small one counts only where spare rows show that someone rounded, since any size may have it by chance.
    """
    multiple = math.gcd(rows, _LARGEST_MULTIPLE)
    return multiple if multiple >= (8 if rows > tokens else 64) else 1


def new_row_count(layout: Layout, matching: Matching, multiple: int) -> int:
    """Returns the size to declare. Last tokens that had no output row stay without one."""
    written = len(matching.sources)
    while written and (matching.sources[written - 1] or 0) >= layout.rows:
        written -= 1
    head = replace(matching, sources=matching.sources[:written], old_size=min(matching.old_size, layout.rows))
    return row_count(layout.rows, head, multiple)


def new_sizes(checkpoint: WeightFiles, layout: Layout, rows: int) -> dict[int, int]:
    """Returns each table's new length, by its old one."""
    sizes = {checkpoint.shapes[table.name][table.axis]: rows + table.extra for table in layout.tables}
    return sizes | {layout.rows: rows}


def table_edits(
    layout: Layout, matching: Matching, controls: ControlRows, rows: int, made: Mapping[str, torch.Tensor]
) -> dict[str, Edit]:
    """Returns the function that resizes each table. New rows come from `made`, or else from a rule."""
    inputs, outputs = start_rules(layout)
    return {
        table.name: partial(
            _resized,
            table=table,
            matching=matching,
            rows=rows + table.extra,
            made=made.get(table.name),
            rule=inputs if table.role == "input" else outputs,
            finish=partial(controls.start, scores=table.role != "input" or layout.tied),
        )
        for table in layout.tables
    }


def _resized(
    tensor: torch.Tensor,
    table: Table,
    matching: Matching,
    rows: int,
    made: torch.Tensor | None,
    rule: RowRule,
    finish: Edit,
) -> torch.Tensor:
    matrix = covering(tensor.movedim(table.axis, 0), matching.old_size)
    if made is None:
        made = start_rows(matrix, matching, rule).to(matrix.dtype)
    return (
        finish(rebuilt(matrix, matching, made, rows)[:rows].contiguous()).movedim(0, table.axis).contiguous()
    )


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

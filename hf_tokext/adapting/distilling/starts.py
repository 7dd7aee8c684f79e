"""Where training starts: the student's first rows, and a LoRA that changes nothing yet.

These functions make the tensors from which `student_weights` computes. Those to train require a gradient.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..network import Network
from .losses import Trie
from .new_tokens import NewTokens
from .settings import Settings
from .student import Student, damped, damping, student_weights
from .training_data import Batch

#: A term's output row starts with this probability beside that of its first old token.
_TERM_SHARE = 0.01


def start_inputs(
    network: Network,
    new: NewTokens,
    rows: Tensor,
    states: Tensor,
    trained: Tensor,
    tied: bool,
    settings: Settings,
) -> dict[str, Tensor]:
    """Returns the tensors of the input rows, which in a `tied` model are the output rows too.

    Args:
        network: The base.
        new: The new tokens.
        rows: Their input rows, made from the old rows that spell them.
        states: A sample of the base's states at the head, as [position, width].
        trained: Whether each column's output row may change, as [column, 1].
        tied: Whether the result is tied.
        settings: The settings.
    """
    on_device = partial(torch.tensor, device=network.device)
    spellings = [*((first,) for first in new.firsts), *new.spellings.values()]
    places = {part: at for at, part in enumerate(sorted({*chain(*spellings)}))}
    firsts, name = [parts[0] for parts in spellings], "tied" if tied else "inputs"
    is_new = on_device([[at >= len(new.firsts)] for at in range(len(spellings))])
    entry = network.embedding.weight[::50].float().square().mean(1).sqrt().median()
    return {
        "parts": on_device([places[part] for part in chain(*spellings)]),
        "offsets": on_device([0, *accumulate(map(len, spellings[:-1]))]),
        "head.directions": damping(states, settings.damped)[0],
        "bias": rows.new_zeros(len(firsts))
        if network.head.bias is None
        else network.head.bias[firsts].float(),
        "start.inputs": torch.cat([network.embedding.weight[new.firsts].float(), rows]),
        "unit.inputs": entry * (trained if tied else is_new),
        name: rows.new_zeros(len(spellings), rows.shape[1], requires_grad=True),
        f"{name}.parts": rows.new_zeros(len(places), rows.shape[1], requires_grad=True),
    }


def start_outputs(
    network: Network,
    new: NewTokens,
    tensors: dict[str, Tensor],
    states: Tensor,
    trained: Tensor,
    uses: Tensor,
    settings: Settings,
) -> dict[str, Tensor]:
    """Returns the tensors of an untied head. `uses` counts each column in the corpus, and is NaN for terms."""
    old, width, directions = len(new.firsts), states.shape[1], tensors["head.directions"]
    firsts = torch.tensor(
        [*new.firsts, *(parts[0] for parts in new.spellings.values())], device=network.device
    )
    # The base chooses a token at its first old token, so the tokens that begin alike share that one's
    # probability by their frequency. A row along `level` adds about 1 to its logit at every position.
    scale = float(network.scaled(torch.tensor(0.01))) / 0.01
    level = damped(damped(states.mean(0), directions), directions)
    level = level / (states.mean(0) @ level) / scale
    counted = torch.where(uses.isnan(), 0, uses + 0.5)
    totals = counted.new_zeros(int(firsts.max()) + 1).index_add(0, firsts, counted)[firsts]
    change = torch.where(uses.isnan(), _TERM_SHARE, counted / totals).log()[:, None] * level
    # What the base copies from an earlier occurrence is the old token at that place, which is the last one.
    lasts = network.head.weight[[parts[-1] for parts in new.spellings.values()]].float()
    lasts = damped(lasts - lasts.mean(0), directions)
    change[old:] += settings.start_last * lasts
    # One linear map, from a token's input row and its last old token, lets rare tokens learn from the others.
    rows = tensors["start.inputs"][old:] - tensors["start.inputs"][old:].mean(0)
    features = torch.cat(
        [normalize(damped(rows, damping(rows, settings.damped)[0])), normalize(lasts)], dim=1
    )
    return {
        "start.outputs": network.head.weight[firsts].float() + trained * change,
        "unit.outputs": trained / (scale * damped(states, directions).norm(dim=1).median()),
        "features": nn.functional.pad(features / math.sqrt(features.shape[1]), (0, 0, old, 0)),
        "outputs": states.new_zeros(len(firsts), width, requires_grad=True),
        "outputs.parts": states.new_zeros(len(tensors["inputs.parts"]), width, requires_grad=True),
        "map": states.new_zeros(features.shape[1], width, requires_grad=True),
    }


def rows_from_states(
    student: Student, trie: Trie, tensors: dict[str, Tensor], examples: Batch, settings: Settings
) -> dict[str, Tensor]:
    """Returns input rows that are the base's states at the end of each new token's spelling.

    After a few layers the base has put a word together from its parts, and that state can stand in for the
    word (Kaplan et al., "From Tokens to Words"). It is far longer than a row, so a tied model cannot use it.
    Each of the `examples` ends in pairs of a token and a new token, with each new token once and in order.
    """
    network = student.network
    depth = math.ceil(len(network.layers) * settings.start_depth)
    is_new = tensors["unit.inputs"][:, 0] > 0
    opening = examples[0].index(int(student.columns[is_new][0])) - 1

    def states(in_old_ids: bool, rows: Sequence[list[int]]) -> list[Tensor]:
        spelled = [trie.spell(row) if in_old_ids else [(index,) for index in row] for row in rows]
        (read,) = network.read([[*chain(*row)] for row in spelled], depths=[depth], stop=True)
        ends = [[end - 1 for end in accumulate(map(len, row))] for row in spelled]
        return [each[places[opening + 1 :: 2]] for each, places in zip(read, ends, strict=True)]

    # Granite and Gemma multiply a row on its way to the first layer.
    ids = [*chain(*trie.spell(examples[0]))]
    entering = network.read([ids], depths=[0], stop=True)[0]
    multiplier = entering.norm() / network.embedding.weight[ids].float().norm()
    wanted = settings.start_length * torch.cat(network.in_batches(examples, partial(states, True)))
    rows = tensors["start.inputs"].index_put((is_new,), wanted / multiplier)
    # The first layers add their output to the row, so the row is corrected by the difference.
    for _ in range(2):
        with student.active(student_weights(tensors)._replace(inputs=rows)):
            found = torch.cat(network.in_batches(examples, partial(states, False)))
        rows[is_new] += 0.7 * (wanted - found) / multiplier
    return {"start.inputs": rows, "unit.inputs": rows.square().mean(1, keepdim=True).sqrt() * is_new[:, None]}


def start_lora(
    student: Student, names: Iterable[str], sample: Batch, settings: Settings
) -> dict[str, Tensor]:
    """Returns a LoRA (Hu et al.) for these modules, scaled to their inputs and outputs on the `sample`."""
    tensors = {}

    def measure(name: str, module: nn.Module, arguments: Any, output: Tensor) -> None:
        given, made = (each.float().flatten(0, -2) for each in (arguments[0], output))
        tensors[f"{name}.directions"], size = damping(given, settings.damped)
        tensors[f"{name}.unit"] = made.std(0).median() / size
        down = torch.randn(settings.rank, given.shape[1]) / math.sqrt(given.shape[1])
        tensors[f"{name}.down"] = down.to(given.device).requires_grad_()
        tensors[f"{name}.up"] = made.new_zeros(made.shape[1], settings.rank, requires_grad=True)

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(student.linears[name].register_forward_hook(partial(measure, name)))
        student.network.read(sample)
    return tensors

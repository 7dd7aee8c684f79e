"""Initialises the embedding rows of new or repurposed control tokens, which ordinary text cannot train."""

from collections.abc import Mapping
from typing import Any

import torch

from ..alignment import control_ids
from ..formats.encoder import Encoder
from ..vocabulary import Vocabulary
from .layout import Layout
from .matching import Matching
from .rows import mean_row
from .weight_files import WeightFiles

#: A new row is the mean row plus two offsets: one toward its description's embedding, and a random one. Each
#: is this share of an old row's distance from the mean. A logit near the mean keeps the token improbable.
_NEAR = 0.2
#: An untied input row gives no logit, so it can move all the way to its description's embedding.
_FAR = 1.0
#: The random offset is a mix of this many old rows, so that it points in a direction that the model uses.
_MIXED = 16
#: A row counts as untrained if its norm, or its distance to other reserved rows, is under this share of the
#: median.
_DEGENERATE = 0.1
_BLOCK = 256


class ControlRows:
    """Chooses initial rows for new or repurposed control tokens, and writes them into the new matrices.

    Args:
        old, new: The vocabulary that the model was trained with, and the one that it gets.
        matching: Maps new tokens to old ids.
        edits: What `edit` recorded: the `descriptions` of tokens, and which were `renamed`.
        checkpoint, layout: The model's weights, which show whether an old token was ever trained.
    """

    def __init__(
        self,
        old: Vocabulary,
        new: Vocabulary,
        matching: Matching,
        edits: Mapping[str, Any],
        checkpoint: WeightFiles,
        layout: Layout,
    ) -> None:
        self._tokens = len(new)
        controls, described = control_ids(new), edits.get("descriptions", {})
        reused = _put_to_use(old, new, matching, controls, {*described, *edits.get("renamed", ())})
        untrained = _untrained(checkpoint, layout, old, [*reused.values()])
        added = controls & matching.spellings.keys()
        #: The ids to initialise in the embedding and in the head. `to_train` also has repurposed ids that
        #: keep their rows.
        self._started_in = {
            role: sorted(added | {index for index, source in reused.items() if source in found})
            for role, found in untrained.items()
        }
        self.started = sorted({*self._started_in["input"], *self._started_in["head"]})
        self.to_train = sorted(added | reused.keys())

        texts = {i: described[text] for i in self.started if (text := new.entries[i].text) in described}
        spelled = Encoder(old).encode([*texts.values()]) if texts else []
        moved = matching.new_ids
        self._described = {
            i: [moved[j] for j in ids if j in moved] for i, ids in zip(texts, spelled, strict=True)
        }
        # A token that takes over a role, such as bos, starts from the old token's row. The pad token need
        # not, since the model never attends to it.
        self._predecessors: dict[int, int] = {}
        # Two copies of the eos row would raise the odds of stopping. So a new eos takes the old one's row
        # only if the old one is no longer in use, and can be made improbable.
        self._eos = (
            None if _still_uses_old_eos(old, new) else new.ids.get(new.conventions.roles.get("eos_token", ""))
        )
        for role, text in sorted(new.conventions.roles.items(), key=lambda item: item[0] == "eos_token"):
            before = old.ids.get(old.conventions.roles.get(role, ""))
            if role != "pad_token" and new.ids[text] in self.started and before in moved:
                self._predecessors[new.ids[text]] = moved[before]
        if self._eos is not None and self._eos in self._predecessors:
            self._started_in = {role: sorted({*ids, self._eos}) for role, ids in self._started_in.items()}

    def start(self, table: torch.Tensor, *, is_input: bool, scores: bool) -> torch.Tensor:
        """Writes the initial rows into `table`, in the new id order. `scores` is true if it gives logits."""
        if not (started := self._started_in["input" if is_input else "head"]):
            return table
        matrix = table.view(len(table), -1)
        mean = mean_row(matrix, self._tokens)
        others = torch.tensor(sorted(set(range(min(self._tokens, len(matrix)))).difference(self.started)))
        generator = torch.Generator().manual_seed(self.started[0])
        for block in torch.tensor([index for index in started if index < len(matrix)]).split(_BLOCK):
            mixed = others[torch.randint(len(others), (len(block), _MIXED), generator=generator)]
            signs = torch.randn(len(block), _MIXED, 1, generator=generator) / _MIXED**0.5
            rows = mean + _NEAR * ((matrix[mixed].float() - mean) * signs).sum(1)
            for row, index in zip(rows, block.tolist(), strict=True):
                if index in self._predecessors:
                    # The model always saw the old token in this role, so keep most of its row.
                    row += (1 - 2 * _NEAR if scores else _FAR) * (matrix[self._predecessors[index]] - mean)
                elif ids := self._described.get(index):
                    row += (_NEAR if scores else _FAR) * (matrix[ids].float().mean(0) - mean)
            matrix[block] = rows.to(matrix.dtype)
        if self._eos in self._predecessors:
            before = self._predecessors[self._eos]
            improbable, matrix[self._eos] = matrix[self._eos].clone(), matrix[before]
            if scores:
                matrix[before] = improbable
        return table


def _still_uses_old_eos(old: Vocabulary, new: Vocabulary) -> bool:
    """Says whether the new tokenizer still emits the old eos, other than as padding."""
    eos, conventions = old.conventions.roles.get("eos_token", ""), new.conventions
    roles = [text for role, text in conventions.roles.items() if role != "pad_token"]
    return eos in (*roles, *conventions.single) or eos in str(conventions.config.get("chat_template"))


def _put_to_use(
    old: Vocabulary, new: Vocabulary, matching: Matching, controls: set[int], named: set[str]
) -> dict[int, int]:
    """Maps new id to old id for each control token that was renamed, or is newly in a role or template."""
    was_special, is_special = ({t.text for t in each.added if t.special} for each in (old, new))
    templates = [str(each.conventions.config.get("chat_template")) for each in (old, new)]
    roles = {*new.conventions.roles.values()} - {*old.conventions.roles.values()}
    reused = {}
    for index in controls - matching.spellings.keys():
        text, source = new.entries[index].text, matching.sources[index] or 0
        changed = text != old.entries[source].text or (text in was_special) != (text in is_special)
        if changed or text in named or text in roles or (text in templates[1] and text not in templates[0]):
            reused[index] = source
    return reused


def _untrained(
    checkpoint: WeightFiles, layout: Layout, old: Vocabulary, ids: list[int]
) -> dict[str, set[int]]:
    """Finds which old `ids` look untrained: their rows are near zero, or near two other reserved rows."""
    in_use = {old.ids.get(text) for text in old.conventions.roles.values()}
    found: dict[str, set[int]] = {"input": set(), "head": set()}
    for role in found if ids else ():
        matrix = checkpoint.tensor((role == "head" and layout.output) or layout.inputs[0])
        sample = matrix[: len(old) : len(old) // 1024 + 1].float()
        length, spread = sample.norm(dim=1).median(), (sample - sample.mean(0)).norm(dim=1).median()
        reserved = [i for i in (*sorted(control_ids(old)), *range(len(old), len(matrix))) if i < len(matrix)]
        peers = matrix[reserved[:: len(reserved) // 2048 + 1]].float()
        for block in torch.tensor([i for i in ids if i < len(matrix)], dtype=torch.long).split(_BLOCK):
            rows = matrix[block].float()
            alike = (torch.cdist(rows, peers) < _DEGENERATE * spread).sum(1) > 2
            found[role].update(block[alike | (rows.norm(dim=1) < _DEGENERATE * length)].tolist())
    return {role: each - in_use for role, each in found.items()}

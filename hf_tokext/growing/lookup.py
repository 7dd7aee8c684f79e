"""Looks up single tokens of a vocabulary: by id, by text, or by edit distance."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import TokextError
from ..learning.editors import BpeEditor
from ..runtime.segmenters.text_arrays import code_points
from ..vocabulary import SPACE, Vocabulary
from .state import State


@dataclass(frozen=True)
class TokenDetails:
    """A token's `id`, `text` and `type`, its `uses` in watched text, and the `parts` that BPE merges into it.

    `update` is the number of the update that added it, or None for a piece of the base.
    """

    id: int
    text: str
    type: str
    uses: int
    update: int | None
    parts: tuple[str, ...]


def token_details(vocabulary: Vocabulary, state: State, token: int | str) -> TokenDetails:
    if isinstance(token, str):
        texts = list(map(vocabulary.readable, range(len(vocabulary))))
        if token.replace(" ", SPACE) not in texts:
            raise TokextError(f"{token[:40]!r} is no token. nearest() gives those that are like it.")
        token = texts.index(token.replace(" ", SPACE))
    if not 0 <= token < len(vocabulary):
        raise TokextError(f"there is no id {token}. The ids are 0 to {len(vocabulary) - 1}.")
    piece, parts = vocabulary.entries[token], []
    if (
        vocabulary.model.is_bpe
        and len(piece.text) > 1
        and piece.text in (model := BpeEditor(vocabulary)).scores
    ):
        parts = [vocabulary.ids[part] for part in model.parts(piece.text) if part in vocabulary.ids]
    update = max((each.number for each in state.history if token in each.added), default=None)
    text, *spelled = map(vocabulary.readable, [token, *parts])
    return TokenDetails(token, text, piece.type.name.lower(), state.uses[token], update, tuple(spelled))


def nearest_tokens(vocabulary: Vocabulary, uses: list[int], text: str, count: int) -> list[tuple[str, int]]:
    texts = list(map(vocabulary.readable, range(len(vocabulary))))
    distances = edit_distances(text.replace(" ", SPACE), texts)
    order = np.lexsort((np.negative(uses), distances))
    return [(texts[index], int(distances[index])) for index in order[: max(count, 0)]]


def edit_distances(text: str, others: Sequence[str]) -> np.ndarray:
    """Returns Levenshtein distances. Texts of one length are computed together, in one table."""
    by_length = defaultdict(list)
    for index, other in enumerate(others):
        by_length[len(other)].append(index)
    distances = np.zeros(len(others), np.int64)
    for length, indices in by_length.items():
        points = code_points("".join(others[index] for index in indices)).reshape(len(indices), length)
        steps = np.arange(length + 1)
        row = np.tile(steps, (len(indices), 1))
        for point in code_points(text):
            row[:, 1:] = np.minimum(row[:, 1:] + 1, row[:, :-1] + (points != point))
            row[:, 0] += 1
            row = np.minimum.accumulate(row - steps, axis=1) + steps
        distances[indices] = row[:, -1]
    return distances

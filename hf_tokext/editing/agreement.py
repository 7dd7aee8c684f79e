"""How much held-out text a pruned vocabulary cuts exactly as its base does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..formats.encoder import Encoder
from ..vocabulary import Vocabulary
from .usage import Counts


@dataclass(frozen=True)
class Agreement:
    """Of `documents` held-out documents, `unchanged` are cut exactly as before."""

    documents: int = 0
    unchanged: int = 0
    #: The base's tokens in them, and how many of those are pieces that stayed.
    tokens: int = 0
    kept_tokens: int = 0

    @property
    def share(self) -> float:
        """`unchanged` as a share of `documents`."""
        return self.unchanged / max(self.documents, 1)


def agreement_of_ids(documents: Sequence[Counts], removed: Sequence[int], size: int) -> Agreement:
    """Computes the agreement from the base's ids, without encoding the documents again.

    Removing pieces never makes another segmentation win, so a document that uses none of them is unchanged.
    """
    gone = np.zeros(size, bool)
    gone[list(removed)] = True
    lost, tokens = [int(gone[ids].sum()) for ids in documents], sum(map(len, documents))
    return Agreement(len(documents), lost.count(0), tokens, tokens - sum(lost))


def agreement_on_text(old: Vocabulary, new: Vocabulary, batches: Iterable[list[str]]) -> Agreement:
    moved = np.array([new.ids.get(piece.text, -1) for piece in old.entries])
    before, after = Encoder(old, controls=False), Encoder(new, controls=False)
    documents = unchanged = tokens = kept = 0
    for batch in batches:
        for old_ids, new_ids in zip(before.encode(batch), after.encode(batch), strict=True):
            expected = moved[old_ids]
            documents += 1
            unchanged += expected.tolist() == new_ids
            tokens += len(expected)
            kept += int((expected >= 0).sum())
    return Agreement(documents, unchanged, tokens, kept)

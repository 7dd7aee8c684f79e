"""Finds the pieces whose removal adds the fewest tokens, and builds the vocabulary without them."""

import heapq
import math
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import replace

import numpy as np

from ..formats.encoder import Encoder, flat
from ..learning.counting import blocks
from ..learning.editors import BpeEditor, open_editor
from ..learning.pairs import Ints
from ..vocabulary import Vocabulary


def count_uses(vocabulary: Vocabulary, texts: Iterable[str]) -> Ints:
    """Returns how often each id occurs in the texts."""
    encoder, uses = Encoder(vocabulary), np.zeros(len(vocabulary), np.int64)
    for batch in blocks(texts):
        uses += np.bincount(flat(encoder.encode(batch)), minlength=len(uses))
    return uses


def least_needed(
    base: Vocabulary, uses: Ints, candidates: Iterable[int], count: int, unreachable: Container[int] = ()
) -> list[int]:
    """Picks `count` of the `candidates`, each time the id whose removal adds the fewest tokens.

    A removed piece's `uses` are credited to the pieces that replace it. A BPE piece is never removed before
    the pieces that are merged from it. In a tie, `unreachable` pieces go first, and then those that the base
    ranks lowest.
    """
    model, removable = open_editor(base, "prune"), {base.entries[index].text for index in candidates}
    used = Counter(dict(zip((piece.text for piece in base.entries), uses.tolist(), strict=True)))
    # No Unigram piece depends on another, and its best segmentation changes as pieces are removed.
    is_bpe = isinstance(model, BpeEditor)
    made_of = {text: model.parts(text) for text in removable if is_bpe and len(text) > 1}
    needed_by = Counter(part for parts in made_of.values() for part in parts)

    def parts(text: str) -> list[str]:
        # A removed character is encoded as byte tokens, which are never removed.
        return [""] * len(text.encode()) if len(text) == 1 else made_of.get(text) or model.parts(text)

    def cost(text: str) -> tuple[int, float, int, str]:
        index, extra = base.ids[text], used[text] and used[text] * (len(parts(text)) - 1)
        return extra, -math.inf if index in unreachable else model.scores[text], -index, text

    heap = sorted(cost(text) for text in removable if not needed_by[text])
    removed: list[int] = []
    while len(removed) < count:
        stored = heapq.heappop(heap)
        # Removing other pieces can raise this one's cost, so recompute the cost that the heap stored.
        if (current := cost(text := stored[-1])) > stored:
            heapq.heappush(heap, current)
            continue
        for part in parts(text) if made_of or used[text] else ():
            used[part] += used[text]
            needed_by[part] -= 1
            if made_of and not needed_by[part] and part in removable:
                heapq.heappush(heap, cost(part))
        del model.scores[text]
        removed.append(base.ids[text])
    return removed


def without(vocabulary: Vocabulary, ids: Iterable[int]) -> Vocabulary:
    """Returns the vocabulary without these pieces and their merges. The others keep their order."""
    removed = {vocabulary.entries[index].text for index in ids}
    kept = (index for index, piece in enumerate(vocabulary.entries) if piece.text not in removed)
    new_ids = {old: new for new, old in enumerate(kept)}
    merges = (pair for pair in vocabulary.model.merges if removed.isdisjoint((*pair, "".join(pair))))
    return replace(
        vocabulary,
        pieces=tuple(piece for piece in vocabulary.pieces if piece.text not in removed),
        model=vocabulary.model.with_merges(merges).renumbered(new_ids),
        added=tuple(token._replace(id=new_ids[token.id]) for token in vocabulary.added),
    )

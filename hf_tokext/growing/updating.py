"""One update: which pieces are added, and which earlier additions they evict when the vocabulary is full."""

from collections import Counter
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from ..extending.additions import learn_pieces
from ..learning.counting import count
from ..learning.editors import open_editor
from ..learning.rules import Rules
from ..learning.symbols import Symbols
from ..progress import Progress
from ..pruning.prune import count_uses, least_needed, without
from ..runtime.segmenters.segmenter import Segmenter
from ..vocabulary import Vocabulary

#: One update takes at most this share of the room that is left, since nobody knows how many will follow.
SHARE_OF_FREE = 1 / 4
#: An update may always add this share of the ids between the base's size and the limit, so that the
#: vocabulary does fill up. It is also the most that one update evicts.
SHARE_OF_ALL = 1 / 20
#: A new piece must be this many times as useful as the one it evicts, whose trained embedding is lost.
EVICTION_FACTOR = 2


@dataclass(frozen=True)
class Policy:
    max_size: int
    min_count: float
    evict: bool
    rules: Rules
    segmenter: Segmenter | None


def updated(
    old: Vocabulary, base_size: int, texts: list[str], policy: Policy, progress: Progress
) -> Vocabulary:
    """Returns the vocabulary after an update, or `old` if it has no room or no frequent pair."""
    free = policy.max_size - len(old)
    least = ceil((policy.max_size - base_size) * SHARE_OF_ALL)
    quota = max(ceil(free * SHARE_OF_FREE), least if policy.evict else min(least, free))
    if not quota:
        return old
    model, symbols = open_editor(old, "grow"), Symbols(old)
    counts = count(symbols, texts, policy.segmenter)
    learn_pieces(model, policy.rules, symbols, counts, quota, progress, min_score=policy.min_count)
    if not model.new:
        return old
    new = model.vocabulary()
    # Round scores to float32 as a model file does, so that saving and reloading changes nothing.
    fresh = (piece._replace(score=float(np.float32(piece.score))) for piece in new.pieces[len(old) :])
    new = replace(new, pieces=(*old.entries, *fresh))
    return (
        new if len(new) <= policy.max_size else _with_evictions(old, new, base_size, texts, policy.max_size)
    )


def _with_evictions(
    old: Vocabulary, new: Vocabulary, base_size: int, texts: list[str], size: int
) -> Vocabulary:
    """Drops the least useful additions, old or new. New ones that stay take the ids that are freed."""
    uses = count_uses(new, texts)
    uses = Counter({text: n * (EVICTION_FACTOR if text in old.ids else 1) for text, n in uses.items()})
    # Ties go against the newcomer, which has the lower score, or the higher id.
    ours = [piece.text for piece in new.pieces[base_size:]]
    gone = set(least_needed(open_editor(new, "grow"), uses, len(new) - size, among=ours))
    arrivals = [piece for piece in new.pieces[len(old) :] if piece.text not in gone]
    if not arrivals:
        return old
    waiting = iter(arrivals)
    placed = [next(waiting) if piece.text in gone else piece for piece in old.entries]
    return replace(without(new, gone), pieces=(*placed, *waiting))

"""Decides one update: which pieces are added, and which earlier additions they evict if there is no room."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from ..learning.counting import count
from ..learning.extender import Extender
from ..learning.rules import Rules
from ..progress import Progress
from ..pruning.removal import count_uses, least_needed, without
from ..runtime.segmenters.segmenter import Segmenter
from ..vocabulary import Vocabulary
from .state import Meter, State

#: One update fills at most this share of the free ids, to leave room for later updates.
SHARE_OF_FREE = 1 / 4
#: However few ids are free, an update may add this share of the original room (max_size minus the base's
#: size), so that the vocabulary eventually fills up. It is also the most that one update evicts.
SHARE_OF_ALL = 1 / 20
#: A new piece must be this many times as useful as the one it evicts, whose trained embedding is lost.
EVICTION_FACTOR = 2


@dataclass(frozen=True)
class Policy:
    max_size: int
    update_at: float
    min_count: float
    evict: bool
    rules: Rules
    segmenter: Segmenter | None


def propose(meter: Meter, state: State, policy: Policy, progress: Progress) -> tuple[Meter, float]:
    """Returns a Meter for the updated vocabulary (or `meter` itself), and the share of tokens saved."""
    old, recent = meter.vocabulary, state.memory.texts(state.updated_at)
    if not recent or (new := _updated(old, state.base_size, state.memory.texts(), policy, progress)) is old:
        return meter, 0.0
    proposed = Meter(new)
    before, after = meter.measure(recent), proposed.measure(recent)
    # Replacing an unknown token with a real piece saves no token, but is counted as saving one.
    saved = before.tokens - after.tokens + before.unknown - after.unknown
    return proposed, min(max(saved / (before.tokens or 1), 0.0), 1.0)


def _updated(
    old: Vocabulary, base_size: int, texts: list[str], policy: Policy, progress: Progress
) -> Vocabulary:
    """Returns the vocabulary after an update, or `old` if it has no room or no frequent pair."""
    free = policy.max_size - len(old)
    least = ceil((policy.max_size - base_size) * SHARE_OF_ALL)
    quota = max(ceil(free * SHARE_OF_FREE), least if policy.evict else min(least, free))
    if not quota:
        return old
    extender = Extender(old, policy.rules, progress)
    if not extender.learn(
        count(extender.symbols, texts, policy.segmenter), quota, min_score=policy.min_count
    ):
        return old
    new = extender.editor.vocabulary()
    # Round scores to float32 as a model file does, so that saving and reloading changes nothing.
    fresh = [piece._replace(score=float(np.float32(piece.score))) for piece in new.pieces[len(old) :]]
    new = replace(new, pieces=(*old.entries, *fresh))
    if len(new) <= policy.max_size:
        return new

    # Drop the least useful additions, old or new. In a tie, the new piece is dropped.
    uses = count_uses(new, texts)
    uses[: len(old)] *= EVICTION_FACTOR
    gone = set(least_needed(new, uses, range(base_size, len(new)), len(new) - policy.max_size))
    if not (staying := [piece for index, piece in enumerate(fresh, len(old)) if index not in gone]):
        return old
    # The new pieces take the freed ids first, so that no other id moves.
    waiting = iter(staying)
    placed = [next(waiting) if index in gone else piece for index, piece in enumerate(old.entries)]
    return replace(without(new, gone), pieces=(*placed, *waiting))

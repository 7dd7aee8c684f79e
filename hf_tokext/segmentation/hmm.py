"""Training the hidden Markov model, which is counting."""

import numpy as np

from ..runtime.segmenters.tagging import HMM, UNIT, B, S
from ..runtime.segmenters.text_arrays import KINDS, shifted
from .tags import Sentences, tagged, word_counts

#: A character's tag counts are smoothed by this many pseudo-counts from its class, such as Han or digit.
_PRIOR = 1.0


def train_hmm(sentences: Sentences) -> HMM:
    text, tags = tagged(sentences)
    steps = np.ones((4, 4))
    np.add.at(steps, (tags[:-1][~text.blank[1:]], tags[1:][~text.blank[1:]]), 1)

    tags, kinds = tags[~text.blank], text.kinds[~text.blank]
    # These pseudo-counts favour starting a word where the kind of character changes.
    changes = np.where(
        np.eye(KINDS, dtype=bool)[:, :, None], 1.0, np.where(np.isin(range(4), (B, S)), 0.1, 0.001)
    )
    np.add.at(changes, (shifted(text.kinds, -1)[~text.blank], kinds, tags), 1)
    characters, first, rows = np.unique(text.folded[~text.blank], return_index=True, return_inverse=True)
    seen, by_kind = np.zeros((len(characters), 4)), np.ones((KINDS, 4))
    np.add.at(seen, (rows, tags), 1)
    # Each distinct character counts once, since an unseen character behaves like the many rare ones.
    np.add.at(by_kind, kinds[first], _shares(seen))
    unseen = _shares(by_kind)
    seen = _shares(seen + _PRIOR * unseen[kinds[first]])

    # By Bayes' rule this is the emission probability, up to a factor that is the same for every path.
    overall = (np.bincount(tags, minlength=4) + 1) / (len(tags) + 4)
    probabilities = {"steps": _shares(steps), "seen": seen / overall, "unseen": unseen / overall}
    probabilities["changes"] = changes / changes.sum(axis=0)
    arrays = {name: np.rint(np.log(value) * UNIT).astype(np.int32) for name, value in probabilities.items()}
    return HMM(word_counts(sentences), {"characters": characters, **arrays})


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(axis=1, keepdims=True)

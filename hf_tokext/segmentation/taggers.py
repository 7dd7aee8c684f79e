"""Trains the hidden Markov model and the conditional random field, on sentences as arrays of tags."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..progress import Progress
from ..runtime.segmenters.crf_features import features
from ..runtime.segmenters.lexicon import Lexicon
from ..runtime.segmenters.segmenter import joined, starts_of
from ..runtime.segmenters.tagging import CRF, HMM, UNIT, B, E, M, S
from ..runtime.segmenters.text_arrays import KINDS, Text, shifted

Sentences = Sequence[Sequence[str]]


def word_counts(sentences: Sentences) -> Counter[str]:
    return Counter(word for words in sentences for word in words)


def tagged(sentences: Sentences) -> tuple[Text, np.ndarray]:
    """Returns the sentences as one text, and each character's BMES tag. Gaps between sentences get S."""
    text = joined(map("".join, sentences))
    starts = np.ones(len(text), bool)
    starts[~text.blank] = starts_of([word for words in sentences for word in words])
    ends = shifted(starts, 1, True)
    return text, np.where(starts, np.where(ends, S, B), np.where(ends, E, M))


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
    # Count each distinct character once, since unseen characters behave like rare ones and not like frequent
    # ones.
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


_FOLDS = 10
_PARAMETERS = {"c1": 0.02, "c2": 0.3, "max_iterations": 80, "feature.possible_states": True}


def train_crf(sentences: Sentences, jieba: bool, progress: Progress) -> CRF:
    import pycrfsuite

    counts = word_counts(sentences)
    # A fold's lexicon features use only the words of the other folds. Otherwise every training word would
    # be in the lexicon, and the model would rely on it too much.
    folds = [sentences[first::_FOLDS] for first in range(min(_FOLDS, len(sentences)))]
    columns: dict[str, list[np.ndarray]] = {}
    tags = []
    for done, fold in enumerate(folds):
        progress("Extracting features", done, len(folds))
        text, fold_tags = tagged(fold)
        tags.append(fold_tags[~text.blank])
        for name, keys in features(text, Lexicon(counts - word_counts(fold)), jieba=jieba):
            columns.setdefault(name, []).append(keys[~text.blank])
    known, attributes = _numbered(columns)

    class Trainer(pycrfsuite.BaseTrainer):
        iterations = 0

        def message(self, message: str) -> None:
            self.iterations += message.startswith("***** Iteration")
            progress("Training", self.iterations, int(_PARAMETERS["max_iterations"]))

    trainer = Trainer("lbfgs", _PARAMETERS, verbose=True)
    names = np.arange(attributes.max() + 1).astype(str).astype(object)
    ends = np.cumsum([sum(map(len, words)) for fold in folds for words in fold])[:-1]
    for rows, labels in zip(np.split(attributes, ends), np.split(np.concatenate(tags), ends), strict=True):
        trainer.append(names[rows].tolist(), list(map(str, labels.tolist())))
    with tempfile.TemporaryDirectory() as scratch:
        trainer.train(str(Path(scratch, "model")))
        with pycrfsuite.Tagger().open(str(Path(scratch, "model"))) as tagger:
            learned = tagger.info()

    weights, steps = np.zeros((len(names), 4), np.int32), np.zeros((4, 4), np.int32)
    for table, entries in ((weights, learned.state_features), (steps, learned.transitions)):
        for (row, tag), weight in entries.items():
            table[int(row), int(tag)] = round(weight * UNIT)
    arrays, first = {"steps": steps}, 0
    for name, keys in known.items():
        own = weights[first : first + len(keys)]
        first += len(keys)
        arrays[f"{name}.keys"] = keys[own.any(axis=1)]
        # Row 0 holds the zero weights for a feature that training never saw.
        arrays[f"{name}.weights"] = np.insert(own[own.any(axis=1)], 0, 0, axis=0)
    return CRF(counts, arrays, {"jieba": jieba})


def _numbered(columns: dict[str, list[np.ndarray]]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Returns each template's distinct keys, and each character's feature ids in all templates."""
    known, numbers, first = {}, [], 0
    for name in list(columns):
        known[name], rows = np.unique(np.concatenate(columns.pop(name)), return_inverse=True)
        numbers.append((rows + first).astype(np.int32))
        first += len(known[name])
    return known, np.stack(numbers, axis=1)

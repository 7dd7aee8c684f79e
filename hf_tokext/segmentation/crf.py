"""Training the conditional random field on CRFsuite."""

import tempfile
from pathlib import Path

import numpy as np

from ..progress import Progress
from ..runtime.segmenters.crf_features import features
from ..runtime.segmenters.lexicon import Lexicon
from ..runtime.segmenters.tagging import CRF, UNIT
from .tags import Sentences, tagged, word_counts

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
        # Row 0 is for a key that is not there.
        arrays[f"{name}.weights"] = np.insert(own[own.any(axis=1)], 0, 0, axis=0)
    return CRF(counts, arrays, {"jieba": jieba})


def _numbered(columns: dict[str, list[np.ndarray]]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each feature template's distinct keys, and each character's feature ids across all templates."""
    known, numbers, first = {}, [], 0
    for name in list(columns):
        known[name], rows = np.unique(np.concatenate(columns.pop(name)), return_inverse=True)
        numbers.append((rows + first).astype(np.int32))
        first += len(known[name])
    return known, np.stack(numbers, axis=1)

"""Trains the BiLSTM segmenter."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from ..progress import Progress
from ..runtime.segmenters.bilstm import (
    Neural,
    Reading,
    batches,
    best_device,
    contexts,
    network_arrays,
    new_network,
    windows,
)
from ..runtime.segmenters.segmenter import Segmenter
from ..runtime.tokenizer.engines import package
from .taggers import Sentences, tagged, word_counts

EPOCHS = 16
_WIDTH, _HIDDEN = 64, 64
_BATCH_CHARACTERS = 1024
_RATE = 0.01
_DROPOUT = 0.3
#: A feature (such as a character bigram) seen n times is masked with probability _RARE / (_RARE + n - 1).
_RARE = 2.0
#: The most features that get an embedding. Each optimiser step updates them all, so this bounds its time.
_MAX_CONTEXTS = 500_000


class Epoch(NamedTuple):
    """One epoch's mean training `loss`, and its word `f1` on held-out sentences, in percent."""

    loss: float
    f1: float


class _Dropout:
    """Applies dropout, and masks rare contexts so that the model learns to cope with unseen ones."""

    def __init__(self, counts: np.ndarray, random: np.random.Generator) -> None:
        self._hidden = np.concatenate([[1], _RARE / (_RARE + counts - 1)])
        self._random = random

    def rows(self, rows: np.ndarray) -> np.ndarray:
        return rows * (self._random.random(rows.shape) >= self._hidden[rows])

    def values(self, values: Any) -> Any:
        kept = self._random.random(values.shape, np.float32) >= _DROPOUT
        return values * values.new_tensor(kept / np.float32(1 - _DROPOUT))


def train_neural(
    sentences: Sentences, f1: Callable[[Segmenter], float], epochs: int, seed: int, progress: Progress
) -> tuple[Segmenter, list[Epoch]]:
    """Returns the checkpoint with the highest `f1`, and the figures of every epoch."""
    curves: list[Epoch] = []
    for loss, segmenter in _checkpoints(sentences, epochs, seed, progress):
        curves.append(Epoch(loss, f1(segmenter)))
        if curves[-1].f1 == max(epoch.f1 for epoch in curves):
            best = segmenter
    return best, curves


def _checkpoints(
    sentences: Sentences, epochs: int, seed: int, progress: Progress
) -> Iterator[tuple[float, Segmenter]]:
    torch = package("torch")
    text, tags = tagged(sentences)
    known, counts = np.unique(contexts(text)[~text.blank], return_counts=True)
    frequent = counts > max(np.sort(counts)[:-_MAX_CONTEXTS].max(initial=0), 1)
    known, random = known[frequent], np.random.default_rng(seed)
    reading, noise, words = Reading(text, known), _Dropout(counts[frequent], random), word_counts(sentences)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = new_network(len(known), _WIDTH, _HIDDEN)
    for name in ("bytes", "contexts"):
        network[name].weight.data *= 0.1
    average = deepcopy(network).to(best_device())
    network.to(best_device())

    steps = list(batches(windows(text), _BATCH_CHARACTERS))
    optimiser = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=0.05, fused=True)
    done, total = 0, epochs * len(steps)
    for _ in range(epochs):
        losses = []
        for index in random.permutation(len(steps)):
            optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - done / total))
            places, scores = reading.scores(network, steps[index], noise)
            loss = torch.nn.functional.cross_entropy(scores, torch.from_numpy(tags[places]).to(scores.device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            done += 1
            # A checkpoint is the moving average of the weights, which is steadier than the last of them.
            for mean, weight in zip(average.parameters(), network.parameters(), strict=True):
                mean.data.lerp_(weight.data, max(10 / (done + 9), 0.002))
            losses.append(loss.item())
            progress("Training", done, total)
        arrays = {"known": known, **network_arrays(average)}
        yield float(np.mean(losses)), Neural(words, arrays, {"width": _WIDTH, "hidden": _HIDDEN})

"""A BiLSTM that steps over UTF-8 bytes and tags whole characters, so it cannot cut inside one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..tokenizer.engines import package
from .segmenter import Segmenter
from .tagging import UNIT, viterbi
from .text_arrays import Text, mixed, rows_of, shifted

#: A longer run of characters is read in windows, each with a margin of context on both sides.
WINDOW, MARGIN = 200, 20
_BATCH_CHARACTERS = 4096


def contexts(text: Text) -> np.ndarray:
    """Returns four hashes for each character: of its class, itself, and its bigram with each neighbour."""
    here = text.folded
    columns = [(text.kinds,), (here,), (shifted(here, -1), here), (here, shifted(here, 1))]
    return np.stack([mixed(np.full(len(text), slot), *each) for slot, each in enumerate(columns)], axis=1)


class Window(NamedTuple):
    """The characters from `start` to `end` are read, and those from `first` to `last` are tagged."""

    start: int
    first: int
    last: int
    end: int


def windows(text: Text) -> list[Window]:
    """Lists the windows to score, shortest first, so that neighbours need little padding."""
    edges = np.flatnonzero(np.diff(text.blank, prepend=True, append=True)).reshape(-1, 2)
    found = [
        Window(max(first - MARGIN, start), first, min(first + WINDOW, end), min(first + WINDOW + MARGIN, end))
        for start, end in edges.tolist()
        for first in range(start, end, WINDOW)
    ]
    return sorted(found, key=lambda window: window.end - window.start)


def batches(ordered: list[Window], characters: int) -> Iterator[list[Window]]:
    batch: list[Window] = []
    for window in ordered:
        if batch and (len(batch) + 1) * (window.end - window.start) > characters:
            yield batch
            batch = []
        batch.append(window)
    if batch:
        yield batch


def best_device() -> str:
    torch = package("torch")
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def new_network(known: int, width: int, hidden: int) -> Any:
    nn = package("torch").nn
    return nn.ModuleDict(
        {
            "bytes": nn.Embedding(256, width),
            "contexts": nn.Embedding(known + 1, width, padding_idx=0),
            "ahead": nn.LSTM(width, hidden),
            "back": nn.LSTM(width, hidden),
            "tags": nn.Linear(2 * hidden, 4),
        }
    )


class Reading:
    """A text as the network's inputs. `known` lists the feature hashes that have an embedding."""

    def __init__(self, text: Text, known: np.ndarray) -> None:
        self.rows = rows_of(known, contexts(text).ravel()).reshape(-1, 4)
        folded = text.folded.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
        self.bytes = np.frombuffer(folded.encode("utf-8", "surrogatepass"), np.uint8).astype(np.int64)
        leads = self.bytes & 0xC0 != 0x80
        self.offsets = np.flatnonzero(np.append(leads, True))

    def scores(self, network: Any, batch: list[Window], noise: Any = None) -> tuple[np.ndarray, Any]:
        """Returns the positions that the windows tag, and 4 tag scores for each. `noise` is the dropout."""
        torch = package("torch")

        def tensor(array: np.ndarray) -> Any:
            return torch.from_numpy(array).to(network["tags"].weight.device)

        # `read`, `column` and `sizes` give each character's position in the text, its window and its bytes.
        # `owner` and `places` give each byte's index in `read`, and its position in `self.bytes`.
        read = np.concatenate([np.arange(window.start, window.end) for window in batch])
        start, first, last, end = np.array(batch).T
        column = np.repeat(np.arange(len(batch)), end - start)
        sizes = self.offsets[read + 1] - self.offsets[read]
        owner = np.repeat(np.arange(len(read)), sizes)
        places = self.offsets[read][owner] + np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]

        rows = noise.rows(self.rows[read]) if noise else self.rows[read]
        inputs = network["contexts"](tensor(rows)).sum(1).index_select(0, tensor(owner))
        inputs = inputs + network["bytes"](tensor(self.bytes[places]))
        inputs = noise.values(inputs) if noise else inputs

        tagged = (read >= first[column]) & (read < last[column])
        last_byte = np.cumsum(sizes) - 1
        # Each direction is an LSTM of its own whose padding comes last, so no packed sequence is needed.
        ways = (
            ("ahead", places - self.offsets[start][column[owner]], last_byte),
            ("back", self.offsets[end][column[owner]] - 1 - places, last_byte - sizes + 1),
        )
        states = []
        for name, step, closing in ways:
            cells = step * len(batch) + column[owner]
            grid = inputs.new_zeros(((step.max() + 1) * len(batch), inputs.shape[1]))
            grid = grid.index_copy(0, tensor(cells), inputs)
            output, _ = network[name](grid.unflatten(0, (-1, len(batch))))
            states.append(output.flatten(0, 1).index_select(0, tensor(cells[closing[tagged]])))
        state = torch.cat(states, 1)
        return read[tagged], network["tags"](noise.values(state) if noise else state)


def network_arrays(network: Any) -> Mapping[str, np.ndarray]:
    return {name: value.cpu().numpy().astype(np.float16) for name, value in network.state_dict().items()}


class Neural(Segmenter):
    method = "neural"
    packages = ("torch",)

    @cached_property
    def _network(self) -> Any:
        torch = package("torch")
        # Initialising the layers draws random numbers, which must not change the caller's generator.
        with torch.random.fork_rng(devices=[]):
            network = new_network(len(self.arrays["known"]), self.settings["width"], self.settings["hidden"])
        network.load_state_dict({name: torch.tensor(self.arrays[name]) for name in network.state_dict()})
        return network.to(best_device()).eval()

    def starts(self, text: Text) -> np.ndarray:
        reading, scores = Reading(text, self.arrays["known"]), np.zeros((len(text), 4), np.int64)
        with package("torch").no_grad():
            for batch in batches(windows(text), _BATCH_CHARACTERS):
                places, found = reading.scores(self._network, batch)
                scores[places] = np.rint(found.cpu().numpy() * UNIT)
        return viterbi(text, scores, np.zeros((4, 4), np.int64))

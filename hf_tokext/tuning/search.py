"""Builds the candidate tokenizers of `tune`, and measures each on held-out text."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ..corpus import Corpus
from ..corpus.sampling import Sampler
from ..errors import Message, TokextError
from ..formats.encoder import Encoder, flat
from ..learning.counting import count
from ..learning.evidence import Evidence
from ..learning.extender import TRAINABLE, Extender
from ..progress import Progress
from ..pruning.removal import without
from ..training.passages import passages
from ..training.settings import Preset, TooLarge, resolve
from ..training.train import learn
from ..vocabulary import PieceType, Vocabulary

Architecture = Literal["transformer", "rnn", "cnn"]

# The text behind one unknown token would take about this many tokens if it were spelled in bytes.
_TOKENS_PER_UNKNOWN = 10


class Weights(NamedTuple):
    """The cost is `alpha` * vocabulary size + `beta` * mean length + `gamma` * unknown rate."""

    alpha: float
    beta: float
    gamma: float

    def cost(self, size: int, mean_length: float, unk_rate: float) -> float:
        """Returns the cost of a vocabulary `size`, a `mean_length` in tokens and an `unk_rate`."""
        return self.alpha * size + self.beta * mean_length + self.gamma * unk_rate


def rule_of_thumb(hidden_size: int) -> int:
    return round(30_000 * math.sqrt(hidden_size / 768))


def derived_weights(architecture: Architecture, hidden_size: int, size: int, mean_length: float) -> Weights:
    """Derives the weights from a model's compute per document: length * (layers + hidden_size * size).

    They are that product's partial derivatives, scaled so that beta, the cost of one token, is 1.
    """
    # A power law for the depth, fitted to GPT-2 (12 layers at width 768) and LLaMA (32 at 4096).
    layers = max(12 * (hidden_size / 768) ** 0.6, 1)
    # The layers' parameters in units of hidden_size**2. The RNN is a two-layer LSTM, and the CNN has gated
    # convolutions of width 3.
    squares = {"transformer": 12 * layers, "rnn": 2 * 8, "cnn": 6 * layers}[architecture]
    token = squares * hidden_size**2 + hidden_size * size
    return Weights(hidden_size * mean_length / token, 1.0, _TOKENS_PER_UNKNOWN * mean_length)


#: The settings of `train` for each algorithm that `tune` knows.
ALGORITHMS: dict[str, dict[str, Any]] = {
    **{name: {"algorithm": name} for name in ("bpe", "byte-bpe", "unigram", "wordpiece", "char")},
    "ngram": {"algorithm": "bpe", "max_piece_length": 3},
}
#: For these, a smaller vocabulary is a prefix of a larger one, so one training run serves every size.
_TRUNCATABLE = ("bpe", "byte-bpe", "ngram")
_HELD_OUT_CHARACTERS = 400_000
_FEW_DOCUMENTS = 20
_SAMPLE_BYTES = 100e6
#: The fewest bytes that a sampled text is counted as, to allow for its memory overhead.
_ROW_BYTES = 64
#: The numbers of pieces to try adding to a base, unless the user names others.
_ADDITIONS = (500, 1_000, 2_000, 4_000, 8_000, 12_000, 16_000, 24_000, 32_000)


@dataclass(frozen=True)
class Candidate:
    """An `algorithm` at a `size`: its `mean_length` in tokens, `unk_rate` and `cost` on held-out text."""

    algorithm: str
    size: int
    mean_length: float
    unk_rate: float
    cost: float = 0.0

    def costed(self, weights: Weights) -> "Candidate":
        """Returns a copy with its cost under these `weights`."""
        return replace(self, cost=weights.cost(self.size, self.mean_length, self.unk_rate))


class Search:
    """Builds candidates and measures them. `given` holds the cost weights that the user set."""

    def __init__(
        self,
        corpus: Corpus,
        architecture: Architecture,
        hidden_size: int,
        given: dict[str, float],
        presets: tuple[Preset, Preset],
        evidence: Evidence,
        progress: Progress,
    ) -> None:
        self._shape, self._given = (architecture, hidden_size), given
        self._presets, self._evidence, self._progress = presets, evidence, progress
        self.tried: dict[Candidate, Vocabulary] = {}
        #: The error of the last training run that failed.
        self.refusal: Message = ()
        #: Whether the corpus ran out of new pieces before the largest size.
        self.exhausted = False
        # Each candidate encodes the held-out documents whole, so a very long document is cut into parts.
        sample = Sampler(_SAMPLE_BYTES, size=lambda text: max(len(text.encode()), _ROW_BYTES))
        documents = evidence.watch(corpus.read(progress, repeats=not evidence.independent))
        sample.add(passages(documents, _HELD_OUT_CHARACTERS))
        texts, share = sample.texts, sample.share
        self.notes = [f"The search used an even sample of {share:.1%} of the corpus."] if share < 1 else []
        if len(texts) < _FEW_DOCUMENTS:
            texts = list(passages(texts, max(min(sum(map(len, texts)) // _FEW_DOCUMENTS, 4096), 50)))
        if len(texts) < 2:
            raise TokextError("the corpus is too short to hold a part of it out. Pass more text.")
        tenth = np.random.default_rng(0).permutation(len(texts))[: -(-len(texts) // 10)]
        ends = np.cumsum([len(texts[row]) for row in tenth])
        held = set(tenth[: np.searchsorted(ends, _HELD_OUT_CHARACTERS) + 1].tolist())
        self._held_out = [texts[row] for row in sorted(held)]
        self._training = [text for row, text in enumerate(texts) if row not in held]

    def _measure(self, algorithm: str, vocabulary: Vocabulary) -> Candidate:
        ids = flat(Encoder(vocabulary).encode(self._held_out))
        unknown = [index for index, piece in enumerate(vocabulary.pieces) if piece.type is PieceType.UNKNOWN]
        rate = float(np.isin(ids, unknown).sum() / max(len(ids), 1))
        candidate = Candidate(algorithm, len(vocabulary), len(ids) / len(self._held_out), rate)
        self.tried[candidate] = vocabulary
        return candidate

    def weights(self) -> Weights:
        """Returns the cost's weights, linearised at the candidate that needs the least computation."""

        def derived(each: Candidate) -> Weights:
            return derived_weights(*self._shape, each.size, each.mean_length)

        def work(each: Candidate) -> float:
            weights = derived(each)
            return weights.cost(0, each.mean_length, each.unk_rate) * each.mean_length / weights.alpha

        return derived(min(self.tried, key=work))._replace(**self._given)

    def _train(self, name: str, size: int) -> Vocabulary | None:
        """Returns the vocabulary of that size, or the largest below it that the corpus can fill."""
        settings = resolve(
            *self._presets,
            None,
            {**ALGORITHMS[name], "vocab_size": size, "evidence": self._evidence.independent},
        )
        try:
            return learn(Corpus(iter(self._training)), settings, self._evidence, (), self._progress)[0]
        except TooLarge as error:
            self.notes.append(f"This corpus fills at most {error.most:,} ids with {name}.")
            return self._train(name, error.most)
        except TokextError as error:
            self.refusal = error.args
            self.notes.append(f"{name} was not tried at {size:,}: {error.message}")
            return None

    def algorithm(self, name: str, sizes: list[int]) -> None:
        """Measures one algorithm at the ascending `sizes`."""
        if name not in (*_TRUNCATABLE, "char"):
            self._descend(name, sizes)
        elif (largest := self._train(name, sizes[-1])) is not None:
            self._measure(name, largest)
            for size in sizes:
                if name != "char" and size < len(largest) and (smaller := _first_pieces(largest, size)):
                    self._measure(name, smaller)

    def _descend(self, name: str, sizes: list[int]) -> None:
        """Trains at the best size so far, and then at smaller and larger sizes until the cost rises."""

        def cost(candidate: Candidate) -> float:
            return candidate.costed(self.weights()).cost

        def attempt(index: int) -> Candidate | None:
            vocabulary = self._train(name, sizes[index]) if 0 <= index < len(sizes) else None
            return None if vocabulary is None else self._measure(name, vocabulary)

        leader = min(self.tried, key=cost, default=None)
        start = min(bisect_left(sizes, leader.size), len(sizes) - 1) if leader else len(sizes) // 2
        first = attempt(start)
        if first and leader and cost(first) > 1.02 * cost(leader):
            return
        for step in (-1, 1):
            index, last = start, first
            # A larger size is pointless once the corpus could not fill the last one.
            while last is None or step < 0 or last.size == sizes[index]:
                found = attempt(index := index + step)
                if not found or (last and cost(found) >= cost(last)):
                    break
                last = found

    def extensions(self, base: Vocabulary, extender: Extender, additions: list[int]) -> None:
        """Measures the base as it is, and with each number of `additions`.

        If `additions` is empty, it tries default sizes, and adds only pieces that are frequent enough to
        train an embedding.
        """
        least = TRAINABLE if self._evidence.independent and not additions else 0
        additions = additions or list(_ADDITIONS)
        most = extender.learn(count(extender.symbols, self._training), additions[-1], min_score=least)
        with self._evidence.explaining():
            self._evidence.require_text()
        if most < additions[-1]:
            self.exhausted = True
            kind = " with evidence enough to train a row" if least else ""
            self.notes.append(f"This corpus can give at most {most:,} new pieces{kind}.")
        for vocabulary in [
            *extender.vocabularies({min(size, most) for size in additions} - {0}).values(),
            base,
        ]:
            self._measure("extend", vocabulary)


def _first_pieces(largest: Vocabulary, size: int) -> Vocabulary | None:
    """Cuts a vocabulary to what `train` gives at a smaller size, or returns None if that is too small.

    `train` puts BPE's pieces in the order in which it learned them, and only added words after them.
    """
    words = {token.id for token in largest.added}
    normal = (index for index, piece in enumerate(largest.pieces) if piece.type is PieceType.NORMAL)
    learned = [index for index in normal if index not in words]
    end = learned[-1] + 1
    start = end - (len(largest) - size)
    first_merged = next((index for index in learned if len(largest.pieces[index].text) > 1), end)
    return without(largest, range(start, end)) if start >= first_merged else None

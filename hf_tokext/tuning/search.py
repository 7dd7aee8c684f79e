"""The candidates that `tune` tries, each measured on held-out text."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ..corpus import Corpus
from ..corpus.sampling import Sampler
from ..errors import TokextError
from ..extending.additions import TRAINABLE, learn_pieces
from ..formats.encoder import Encoder, flat
from ..learning.boundaries import Boundaries, widen
from ..learning.counting import count
from ..learning.editors import open_extender
from ..learning.evidence import Evidence
from ..learning.rules import ProtectedText, Rules
from ..learning.symbols import open_symbols
from ..progress import Progress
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
        """The cost of a tokenizer.

        Args:
            size, mean_length, unk_rate: Its vocabulary size, tokens per document and share of unknown tokens.
        """
        return self.alpha * size + self.beta * mean_length + self.gamma * unk_rate


def rule_of_thumb(hidden_size: int) -> int:
    return round(30_000 * math.sqrt(hidden_size / 768))


def derived_weights(architecture: Architecture, hidden_size: int, size: int, mean_length: float) -> Weights:
    """Returns the derivatives of a document's cost, length * (body + hidden_size * size).

    The unit is one token, so beta is 1.
    """
    # A power law fitted to GPT-2 (12 layers at width 768) and LLaMA (32 at 4096).
    layers = max(12 * (hidden_size / 768) ** 0.6, 1)
    # Parameters over hidden_size**2: attention and feed-forward; two LSTM layers; gated width-3 convolutions.
    squares = {"transformer": 12 * layers, "rnn": 2 * 8, "cnn": 6 * layers}[architecture]
    token = squares * hidden_size**2 + hidden_size * size
    return Weights(hidden_size * mean_length / token, 1.0, _TOKENS_PER_UNKNOWN * mean_length)


#: The settings of `train` for each algorithm that `tune` knows.
ALGORITHMS: dict[str, dict[str, Any]] = {
    **{name: {"algorithm": name} for name in ("bpe", "byte-bpe", "unigram", "wordpiece", "char")},
    "ngram": {"algorithm": "bpe", "max_piece_length": 3},
}
#: For these, the smaller sizes are cut from the largest vocabulary.
_TRUNCATABLE = ("bpe", "byte-bpe", "ngram")
_HELD_OUT_CHARACTERS = 400_000
_FEW_DOCUMENTS = 20
_SAMPLE_BYTES = 100e6
#: A shorter text still takes about this many bytes of memory.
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
        """A copy with its cost under other weights.

        Args:
            weights: The weights of the cost.
        """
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
        self.refusals: list[str] = []
        #: Whether the corpus has no evidence for more additions than the most that were tried.
        self.exhausted = False
        # A held-out text is encoded whole for each candidate, so a longer one is searched in parts.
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
            self.refusals.append(error.message)
            self.notes.append(f"{name} was not tried at {size:,}: {error.message}")
            return None

    def algorithm(self, name: str, sizes: list[int]) -> None:
        if name in _TRUNCATABLE or name == "char":
            if (largest := self._train(name, sizes[-1])) is None:
                return
            self._measure(name, largest)
            for size in sizes:
                if name != "char" and size < len(largest) and (smaller := _first_pieces(largest, size)):
                    self._measure(name, smaller)
        else:
            self._descend(name, sizes)

    def _descend(self, name: str, sizes: list[int]) -> None:
        """Tries sizes from the best so far until the cost rises, since each needs a training run."""

        def cost(candidate: Candidate) -> float:
            return candidate.costed(self.weights()).cost

        def attempt(index: int) -> Candidate | None:
            vocabulary = self._train(name, sizes[index]) if 0 <= index < len(sizes) else None
            return None if vocabulary is None else self._measure(name, vocabulary)

        leader = min(self.tried, key=cost, default=None)
        start = (
            len(sizes) // 2
            if leader is None
            else min(int(np.searchsorted(sizes, leader.size)), len(sizes) - 1)
        )
        first = attempt(start)
        if first and leader and cost(first) > 1.02 * cost(leader):
            return
        for step in (-1, 1):
            index, last = start, first
            while (last is None or step < 0 or last.size == sizes[index]) and (
                found := attempt(index := index + step)
            ):
                if last and cost(found) >= cost(last):
                    break
                last = found

    def extensions(
        self, base: Vocabulary, additions: list[int], protect: ProtectedText, boundaries: Boundaries
    ) -> tuple[str, ...]:
        """Measures the base as it is, and each extension. Returns the notes that apply to the extensions.

        Without `additions`, it tries only pieces that have evidence enough to train a row.
        """
        widening = widen(base, boundaries, keep_ascii=protect.ascii)
        model, symbols = open_extender(widening.vocabulary, "tune"), open_symbols(widening.vocabulary)
        rules = Rules(base, protect, widening=widening, evidence=self._evidence)
        least = TRAINABLE if self._evidence.independent and not additions else 0
        additions = additions or list(_ADDITIONS)
        counts = count(symbols, self._training)
        learn_pieces(model, rules, symbols, counts, additions[-1], self._progress, min_score=least)
        with self._evidence.explaining():
            self._evidence.require_text()
        if (most := len(model.new)) < additions[-1]:
            self.exhausted = True
            kind = " with evidence enough to train a row" if least else ""
            self.notes.append(f"This corpus can give at most {most:,} new pieces{kind}.")
        for added in sorted({min(size, most) for size in additions} - {0}, reverse=True):
            model.undo(added)
            self._measure("extend", model.vocabulary())
        self._measure("extend", base)
        return widening.notes


def _first_pieces(largest: Vocabulary, size: int) -> Vocabulary | None:
    """Cuts a vocabulary to what `train` gives at a smaller size, or returns None if that is too small.

    `train` puts BPE's pieces in the order in which it learned them, with only the kept words after them.
    """
    words = {token.id for token in largest.added}
    learned = [
        i for i, piece in enumerate(largest.pieces) if piece.type is PieceType.NORMAL and i not in words
    ]
    dropped = len(largest) - size
    start, end = learned[-1] + 1 - dropped, learned[-1] + 1
    if start < next((i for i in learned if len(largest.pieces[i].text) > 1), end):
        return None
    pieces = largest.pieces[:start] + largest.pieces[end:]
    added = tuple(
        token if token.id < end else token._replace(id=token.id - dropped) for token in largest.added
    )
    kept = {piece.text for piece in pieces}
    merges = (merge for merge in largest.model.merges if "".join(merge) in kept)
    return replace(largest, pieces=pieces, added=added, model=largest.model.with_merges(merges))

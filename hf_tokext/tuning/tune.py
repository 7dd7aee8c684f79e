"""Searches sizes and algorithms on held-out text, and writes the cheapest tokenizer."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Literal, get_args

from .. import charts
from ..checkpoints.files import CURVE_FILE
from ..corpus import CorpusLike, as_corpus, read_words
from ..corpus.terms import Words
from ..errors import TokextError
from ..extending.additions import worth_note
from ..learning.boundaries import Boundaries
from ..learning.evidence import Evidence
from ..learning.rules import ProtectedText
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source
from ..reading.read import read_vocabulary
from ..summaries import FolderResult, note_lines, table_lines
from ..training.settings import Preset, own_files, resolve
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput
from .search import ALGORITHMS, Architecture, Candidate, Search, Weights, rule_of_thumb

SIZES = (2_000, 4_000, 8_000, 12_000, 16_000, 24_000, 32_000, 48_000, 64_000, 96_000, 128_000)
_AT_THE_EDGE = "The largest size tried is the best. A larger --size, or more text, may be better still."
_EXTRA_ALGORITHMS = {"transformer": (), "rnn": ("char",), "cnn": ("ngram",)}


@dataclass(frozen=True)
class Tuning(FolderResult):
    """The `folder` of the `best` of the `candidates`, the `weights` of their cost, and `notes` on the search.

    `rule_of_thumb` is the size 30,000 * sqrt(hidden_size / 768). With a base, `added` counts the new pieces.
    """

    folder: Folder
    best: Candidate
    candidates: tuple[Candidate, ...]
    weights: Weights
    rule_of_thumb: int
    added: int | None
    notes: tuple[str, ...]

    def _summary(self) -> Iterator[str]:
        yield from table_lines(list(self._sizes() if self.added is None else self._additions()))
        yield "Cost: {:.3g} × size + {:.3g} × mean length + {:.3g} × unknown rate.".format(*self.weights)
        if self.added is None:
            rule = f"The rule of thumb, 30,000·√(H/768), gives {self.rule_of_thumb:,}."
            yield f"Best: {self.best.algorithm}, {self.best.size:,} tokens. {rule}"
        else:
            choice = f"extend --add {self.added}" if self.added else "the base as it is"
            yield f"Best: {choice}, {self.best.size:,} tokens."
        yield from note_lines(self.notes)
        yield f"The curve is in {self.path / CURVE_FILE}."
        yield from str(self.folder).splitlines()

    def _sizes(self) -> Iterator[list[str]]:
        yield ["algorithm", "size", "mean length", "unknown", "cost"]
        for each in self.candidates:
            figures = [f"{each.mean_length:,.1f}", f"{each.unk_rate:.2%}", f"{each.cost:,.1f}"]
            yield [each.algorithm, f"{each.size:,}", *figures, "best" if each == self.best else ""]

    def _additions(self) -> Iterator[list[str]]:
        """Compares each extension with the base, which is the first candidate."""
        base = self.candidates[0]
        yield ["added", "mean length", "tokens", "unknown", "cost"]
        for each in self.candidates:
            tokens, cost = each.mean_length / base.mean_length - 1, each.cost / (base.cost or 1) - 1
            figures = [f"{each.mean_length:,.1f}", f"{tokens:+.1%}", f"{each.unk_rate:.2%}", f"{cost:+.1%}"]
            yield [f"{each.size - base.size:,}", *figures, "best" if each == self.best else ""]


def tune(
    corpus: CorpusLike,
    output: str | os.PathLike[str],
    *,
    base: Source | None = None,
    hidden_size: int = 768,
    architecture: Architecture = "transformer",
    algorithms: Sequence[str] = (),
    sizes: Sequence[int] = (),
    alpha: float | None = None,
    beta: float | None = None,
    gamma: float | None = None,
    language: Preset = None,
    domain: Preset = None,
    boundaries: Boundaries = "base",
    protect: CorpusLike | None = None,
    evidence: bool = True,
    exclude: Words | None = None,
    list_column: str | None = None,
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> Tuning:
    """Search sizes and algorithms on held-out text, and write the best tokenizer.

    The best has the least alpha * size + beta * mean length + gamma * unknown rate.

    Args:
        corpus: The text, of which a part is held out.
        base (TOKENIZER): Choose how many pieces to add to this tokenizer, instead of training new ones.
            `boundaries`, `protect` and `family` need it.
        hidden_size (H): The model's width, from which the weights are derived.
        architecture: The kind of model. "rnn" also tries characters, and "cnn" short n-grams.
        algorithms: An algorithm to try: "bpe", "byte-bpe", "unigram", "wordpiece", "char" or "ngram".
        sizes: A vocabulary size to try or, with `base`, a number of pieces to add.
        alpha (W): The cost of a row of the vocabulary, in place of the derived weight.
        beta (W): The cost of a token of mean length, in place of the derived weight.
        gamma (W): The cost of the unknown rate, in place of the derived weight.

    Example:
        >>> len(hf_tokext.tune("en.txt", "out", algorithms=["bpe"], sizes=[400, 500]).candidates)
        2
    """
    progress = as_progress(progress)
    given = {
        name: value
        for name, value in zip(Weights._fields, (alpha, beta, gamma), strict=True)
        if value is not None
    }
    _check(hidden_size, architecture, algorithms, sizes, given, extending=base is not None)
    if base is not None and (algorithms or language or domain):
        raise TokextError(
            "--base continues its own algorithm. Leave out --algorithm, --language and --domain."
        )
    if base is None and (protect is not None or family or boundaries != "base"):
        raise TokextError(
            "--boundaries, --protect and --family describe a base. Pass --base, or leave them out."
        )
    texts = as_corpus(corpus, documents=resolve(language, domain, None, {"vocab_size": 1}).documents)
    protected = ProtectedText.parse("ascii" if protect is None else protect)
    inputs = [texts, *protected.corpora, exclude, *own_files(language, domain)]
    with TokenizerOutput(
        output, "tune", overwrite=overwrite, sources=[base], inputs=inputs, names=[CURVE_FILE]
    ) as target:
        old = None if base is None else read_vocabulary(base, family=family)
        rules = Evidence(evidence, read_words(exclude, flag="--exclude", column=list_column))
        search = Search(texts, architecture, hidden_size, given, (language, domain), rules, progress)
        usual_size = rule_of_thumb(hidden_size)
        boundary_notes: tuple[str, ...] = ()
        if old:
            boundary_notes = search.extensions(old, sorted({*sizes}), protected, boundaries)
        else:
            names = algorithms or ("bpe", "byte-bpe", "unigram", *_EXTRA_ALGORITHMS[architecture])
            grid = sorted({*sizes} or (size for size in SIZES if size <= max(2.2 * usual_size, SIZES[2])))
            for name in sorted({*names}, key=list(ALGORITHMS).index):
                search.algorithm(name, grid)
        if not search.tried:
            raise TokextError(f"No size suits this corpus: {search.refusals[-1]}")

        weights = search.weights()
        costed = {candidate.costed(weights): vocabulary for candidate, vocabulary in search.tried.items()}
        candidates = sorted(costed, key=lambda candidate: (candidate.algorithm, candidate.size))
        best = min(candidates, key=lambda candidate: candidate.cost)
        curves = {
            each.algorithm: [(c.size, c.cost) for c in candidates if c.algorithm == each.algorithm]
            for each in candidates
        }
        picture = charts.lines(
            curves,
            "vocabulary size",
            "cost of a held-out document",
            chosen=(best.size, best.cost),
            rule_of_thumb=usual_size,
        )
        progress("Writing and checking", 0, None)
        shape = {"architecture": architecture, "hidden_size": hidden_size, **weights._asdict()}
        if boundaries != "base" and costed[best] is not old:
            shape["boundaries"] = boundaries
            search.notes += boundary_notes
        folder = target.write(
            costed[best],
            base=old,
            settings=shape | rules.settings() | {"candidates": list(map(asdict, candidates))},
            corpus=texts.summary(),
            auto_class=auto_class,
            extra_files={CURVE_FILE: picture.encode()},
        )
    notes, curve = [*rules.notes(), *search.notes], curves[best.algorithm]
    if len(curve) > 1 and best.size == curve[-1][0] and not search.exhausted:
        notes.append(_AT_THE_EDGE)
    if old:
        notes += worth_note(1 - best.mean_length / candidates[0].mean_length)
    added = None if old is None else best.size - len(old)
    return Tuning(folder, best, tuple(candidates), weights, usual_size, added, tuple(notes))


def _check(
    hidden_size: int,
    architecture: str,
    algorithms: Sequence[str],
    sizes: Sequence[int],
    given: dict[str, float],
    *,
    extending: bool,
) -> None:
    if architecture not in get_args(Architecture):
        raise TokextError(
            f"there is no architecture {architecture!r}. Choose from {', '.join(_EXTRA_ALGORITHMS)}."
        )
    if isinstance(algorithms, str) or isinstance(sizes, int | str):
        raise TokextError('algorithms and sizes take lists, such as ["bpe"] and [8000].')
    if unknown := [name for name in algorithms if name not in ALGORITHMS]:
        raise TokextError(f"there is no algorithm {unknown[0]!r}. Choose from {', '.join(ALGORITHMS)}.")
    if hidden_size < 1 or min(sizes, default=1) < (0 if extending else 1):
        raise TokextError("--hidden-size and --size must be 1 or more. With --base, --size may be 0.")
    if not all(0 <= weight < math.inf for weight in given.values()):
        raise TokextError("--alpha, --beta and --gamma must be 0 or more.")

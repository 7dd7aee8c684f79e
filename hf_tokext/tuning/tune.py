"""Searches sizes and algorithms on held-out text, and writes the cheapest tokenizer."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from .. import charts
from ..checkpoints.files import CURVE_FILE
from ..corpus import CorpusLike, as_corpus, read_words
from ..corpus.terms import Words
from ..errors import Option, TokextError
from ..learning.boundaries import Boundaries, widen
from ..learning.editors import require_editable
from ..learning.evidence import Evidence
from ..learning.extender import Extender, worth_note
from ..learning.rules import ProtectedText, Rules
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
        """Yields table rows that compare each extension with the base, which is the first candidate."""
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
        hidden_size (H): The model's width, from which the cost's alpha, beta and gamma are derived.
        architecture: The kind of model. "rnn" also tries characters, and "cnn" short n-grams.
        algorithms: An algorithm to try: "bpe", "byte-bpe", "unigram", "wordpiece", "char" or "ngram".
        sizes: A vocabulary size to try or, with `base`, a number of pieces to add.
        alpha (W): The cost of one vocabulary entry, in place of the derived value.
        beta (W): The cost of one more token in each document, in place of the derived value.
        gamma (W): The cost of the share of unknown tokens, in place of the derived value.

    Example:
        >>> len(hf_tokext.tune("en.txt", "out", algorithms=["bpe"], sizes=[400, 500]).candidates)
        2
    """
    progress = as_progress(progress)
    given = {"alpha": alpha, "beta": beta, "gamma": gamma}
    chosen = {name: weight for name, weight in given.items() if weight is not None}
    for name, weight in chosen.items():
        if not 0 <= weight < math.inf:
            raise TokextError(Option(name, weight), ": pass 0 or more.")
    if unknown := [name for name in algorithms if name not in ALGORITHMS]:
        raise TokextError(f"there is no algorithm {unknown[0]!r}. Choose from {', '.join(ALGORITHMS)}.")
    if hidden_size < 1:
        raise TokextError(Option("hidden_size", hidden_size), ": pass 1 or more.")
    if min(sizes, default=1) < (least := 1 if base is None else 0):
        raise TokextError(Option("sizes"), f": each must be {least} or more.")
    base_options = {"boundaries": boundaries != "base", "protect": protect is not None, "family": family}
    for name, is_set in base_options.items():
        if is_set and base is None:
            raise TokextError(Option(name), " describes a base. Pass ", Option("base"), ", or leave it out.")
    for name, value in {"algorithms": algorithms, "language": language, "domain": domain}.items():
        if value and base is not None:
            raise TokextError(Option("base"), " continues its own algorithm. Leave out ", Option(name), ".")
    texts = as_corpus(corpus, documents=resolve(language, domain, None, {"vocab_size": 1}).documents)
    protected = ProtectedText.parse("ascii" if protect is None else protect)
    inputs = [texts, *protected.corpora, exclude, *own_files(language, domain)]
    with TokenizerOutput(
        output, "tune", overwrite=overwrite, sources=[base], inputs=inputs, names=[CURVE_FILE]
    ) as target:
        old = None if base is None else read_vocabulary(base, family=family)
        excluded = read_words(exclude, option="exclude", column=list_column)
        rules = Evidence(evidence, excluded)
        search = Search(texts, architecture, hidden_size, chosen, (language, domain), rules, progress)
        usual_size = rule_of_thumb(hidden_size)
        if old:
            widening = widen(old, boundaries, keep_ascii=protected.ascii)
            require_editable(old, "tune")
            extender = Extender(widening.vocabulary, Rules(widening, protected, rules), progress)
            search.extensions(old, extender, sorted({*sizes}))
        else:
            names = algorithms or ("bpe", "byte-bpe", "unigram", *_EXTRA_ALGORITHMS[architecture])
            grid = sorted({*sizes} or (size for size in SIZES if size <= max(2.2 * usual_size, SIZES[2])))
            for name in sorted({*names}, key=list(ALGORITHMS).index):
                search.algorithm(name, grid)
        if not search.tried:
            raise TokextError("No size suits this corpus: ", *search.refusal)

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
            search.notes += widening.notes
        folder = target.write(
            costed[best],
            base=old,
            settings=shape | rules.settings() | {"candidates": list(map(asdict, candidates))},
            corpus=texts.summary(),
            auto_class=auto_class,
            extra_files={CURVE_FILE: picture.encode()},
        )
    notes, curve = [*rules.notes(), *excluded.notes, *search.notes], curves[best.algorithm]
    if len(curve) > 1 and best.size == curve[-1][0] and not search.exhausted:
        notes.append(_AT_THE_EDGE)
    if old:
        notes += worth_note(1 - best.mean_length / candidates[0].mean_length)
    added = None if old is None else best.size - len(old)
    return Tuning(folder, best, tuple(candidates), weights, usual_size, added, tuple(notes))

"""Measures tokenizers on corpora, reading each corpus once."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from ..corpus import MAX_DOCUMENT_BYTES, Corpus, CorpusLike, as_corpus
from ..errors import Option, TokextError, require
from ..files.output import FileOutput
from ..progress import Progress, as_progress, silent
from . import health
from .counters import CorpusResults, TextTally, TokenTally
from .footprint import footprint
from .labels import GROUPS
from .language_metrics import File, boundary_metrics, han_coverage, parity, read_gold
from .loading import Families, LoadedTokenizer, Tokenizers, load_tokenizers
from .word_metrics import SAMPLE_CHARACTERS, Passages, WordSample

#: Every result has every key. A metric that was not measured stays None.
_UNMEASURED = {
    **{metric.key: None for metrics in GROUPS.values() for metric in metrics},
    **{f"{metric.key}_sd": None for metric in GROUPS["Model impact"]},
    "parity": None,
}


def evaluate(
    tokenizers: Tokenizers,
    corpus: CorpusLike | Mapping[str, CorpusLike],
    *,
    gold: File | None = None,
    parallel: Sequence[File] = (),
    encoding: str = "utf-8-sig",
    model_impact: bool = False,
    impact_mb: float = 2.0,
    seeds: int = 3,
    html: File | None = None,
    family: Families = None,
    trust_remote_code: bool = False,
    progress: Progress | bool = silent,
) -> list[dict[str, Any]]:
    """Measure and compare tokenizers on corpora.

    In Python, the result has a dict of metrics for each tokenizer on each corpus. docs/evaluate.md defines
    them.

    Args:
        corpus: The text to measure on. In Python, pass several as a mapping from names.
        gold: A file of labelled words or morphemes, for the boundary scores.
        parallel: Files of the same lines in several languages, for parity. The first is the reference.
        encoding: The encoding of `gold` and `parallel`.
        model_impact: Also train a small language model with each tokenizer. This needs torch.
        impact_mb (MB): How many megabytes of text the small language model is trained on.
        seeds: How many random seeds the small language model is trained with.
        html: Also write a report to this file.
        family ([TOKENIZER=]NAME): The family, such as "chatglm3-6b", of the tokenizers whose files do not
            tell, or a family for each one that is named. In Python, that is a mapping from their names.

    Example:
        >>> base, other = hf_tokext.evaluate(["base", "other"], "zh.txt")
        >>> other["tokens"] < base["tokens"]
        True
    """
    progress = as_progress(progress)
    if seeds < 1 or not impact_mb > 0:
        raise TokextError(Option("seeds"), " and ", Option("impact_mb"), " must be over 0.")
    if model_impact:
        require("torch", extra="torch", purpose="Model impact")
    label = os.fspath(corpus) if isinstance(corpus, str | os.PathLike) else "corpus"
    sources = corpus if isinstance(corpus, Mapping) else {label: corpus}
    corpora = {name: as_corpus(source) for name, source in sources.items()}
    if not corpora:
        raise TokextError("No corpus: name a file, a folder or a dataset.")
    inputs = [*corpora.values(), gold, *parallel]
    with nullcontext() if html is None else FileOutput(html, "evaluate", _is_report, inputs=inputs) as report:
        labelled = [] if gold is None else read_gold(gold, encoding)
        loaded = load_tokenizers(tokenizers, family=family, trust_remote_code=trust_remote_code)
        corpus_independent = [
            boundary_metrics(tokenizer, labelled) | ratios | han_coverage(tokenizer) | footprint(tokenizer)
            for tokenizer, ratios in zip(loaded, parity(loaded, parallel, encoding), strict=True)
        ]
        per_corpus = []
        for name, texts in corpora.items():
            measured = _measure(name, texts, loaded, impact_mb if model_impact else 0, seeds, progress)
            for result, fixed, tokenizer in zip(measured.results, corpus_independent, loaded, strict=True):
                result.update(fixed)
                verdicts = health.verdicts(result, measured.text.characters, extendable=tokenizer.extendable)
                result.update(health.score(result), health=list(verdicts))
            per_corpus.append(measured)
        if report:
            from .report import render

            report.write(render(loaded, per_corpus).encode(errors="backslashreplace"))
    return [measured.results[index] for index in range(len(loaded)) for measured in per_corpus]


def _is_report(head: bytes) -> bool:
    return b"<title>Tokenizer comparison</title>" in head


def _measure(
    name: str, corpus: Corpus, loaded: list[LoadedTokenizer], impact_mb: float, seeds: int, progress: Progress
) -> CorpusResults:
    """Reads a corpus once, for all tokenizers. With an `impact_mb` of 0, no model is trained."""
    text, tallies = TextTally(), [TokenTally(tokenizer) for tokenizer in loaded]
    samples = [Passages(size) for size in (SAMPLE_CHARACTERS, int(impact_mb * 1e6)) if size]
    collectors: list[TextTally | TokenTally | Passages] = [text, *tallies, *samples]
    for batch in corpus.batches(1 << 18, progress, max_bytes=MAX_DOCUMENT_BYTES):
        for collector in collectors:
            collector.add(batch)
    words = WordSample(samples[0])
    measured = CorpusResults(name, text, tallies, words.texts)
    for tokenizer, tally in zip(loaded, tallies, strict=True):
        result: dict[str, Any] = {"tokenizer": tokenizer.name, "corpus": name, **_UNMEASURED}
        measured.results.append(result | tally.metrics(text) | words.metrics(tokenizer))
    if impact_mb:
        from .model_impact import ImpactExperiment

        experiment = ImpactExperiment(name, list(samples[-1]), impact_mb)
        for tokenizer, result in zip(loaded, measured.results, strict=True):
            metrics, curve = experiment.run(tokenizer, seeds, progress)
            result.update(metrics)
            measured.curves.append(curve)
    return measured

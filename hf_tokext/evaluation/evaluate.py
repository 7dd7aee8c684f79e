"""Measures tokenizers on corpora, reading each corpus once."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from ..corpus import MAX_DOCUMENT_BYTES, Corpus, CorpusLike, as_corpus
from ..errors import TokextError, require
from ..files.output import FileOutput
from ..progress import Progress, as_progress, silent
from . import health
from .counters import CorpusResults, TextTally, TokenTally
from .footprint import footprint
from .labels import GROUPS
from .loading import Families, LoadedTokenizer, Tokenizers, load_tokenizers, named
from .word_metrics import (
    SAMPLE_CHARACTERS,
    File,
    Passages,
    WordSample,
    boundary_metrics,
    han_coverage,
    parity,
    read_gold,
)

_UNMEASURED_IMPACT = {
    metric.key + suffix: None for metric in GROUPS["Model impact"] for suffix in ("", "_sd")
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
        impact_mb (MB): How many megabytes of text that model gets.
        seeds: How many times that model is trained.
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
        raise TokextError("--seeds and --impact-mb must be over 0.")
    if model_impact:
        require("torch", extra="torch", purpose="Model impact")
    sources = corpus if isinstance(corpus, Mapping) else named([corpus], lambda _: "corpus")
    corpora = {name: as_corpus(source) for name, source in sources.items()}
    if not corpora:
        raise TokextError("No corpus: name a file, a folder or a dataset.")
    inputs = [*corpora.values(), gold, *parallel]
    with nullcontext() if html is None else FileOutput(html, "evaluate", _is_report, inputs=inputs) as report:
        labelled = None if gold is None else read_gold(gold, encoding)
        loaded = load_tokenizers(tokenizers, family=family, trust_remote_code=trust_remote_code)
        corpus_independent = [
            boundary_metrics(tokenizer, labelled)
            | _parity_metrics(ratios)
            | han_coverage(tokenizer)
            | footprint(tokenizer)
            for tokenizer, ratios in zip(loaded, parity(loaded, parallel, encoding), strict=True)
        ]
        impact_characters = int(impact_mb * 1e6) if model_impact else 0
        per_corpus = []
        for name, texts in corpora.items():
            measured, for_model = _read(name, texts, loaded, impact_characters, progress)
            words = WordSample(measured.passages)
            impacts: list[Mapping[str, Any]] = [_UNMEASURED_IMPACT] * len(loaded)
            if model_impact:
                from .model_impact import ImpactExperiment

                experiment = ImpactExperiment(name, for_model, impact_mb)
                runs = [experiment.run(tokenizer, seeds, progress) for tokenizer in loaded]
                impacts, measured.curves = [metrics for metrics, _ in runs], [curve for _, curve in runs]
            for tally, fixed, impact in zip(measured.tallies, corpus_independent, impacts, strict=True):
                result: dict[str, Any] = {"tokenizer": tally.tokenizer.name, "corpus": name}
                result.update(
                    tally.metrics(measured.text) | words.metrics(tally.tokenizer), **fixed, **impact
                )
                verdicts = health.verdicts(
                    result, measured.text.characters, extendable=tally.tokenizer.extendable
                )
                result.update(health.score(result), health=list(verdicts))
                measured.results.append(result)
            per_corpus.append(measured)
        if report:
            from .report import render

            report.write(render(loaded, per_corpus).encode(errors="backslashreplace"))
    return [measured.results[index] for index in range(len(loaded)) for measured in per_corpus]


def _is_report(head: bytes) -> bool:
    return b"<title>Tokenizer comparison</title>" in head


def _parity_metrics(ratios: dict[str, Any] | None) -> dict[str, Any]:
    """Measures parity. The worst is the most tokens of any language over the fewest of any."""
    values = [*(ratios or {}).values()]
    return {"parity": ratios, "worst_parity": max(values) / min(values) if values and all(values) else None}


def _read(
    name: str, corpus: Corpus, tokenizers: list[LoadedTokenizer], model_characters: int, progress: Progress
) -> tuple[CorpusResults, list[str]]:
    text, tallies = TextTally(), [TokenTally(tokenizer) for tokenizer in tokenizers]
    samples = [Passages(size) for size in (SAMPLE_CHARACTERS, model_characters) if size]
    collectors: list[TextTally | TokenTally | Passages] = [text, *tallies, *samples]
    for batch in corpus.batches(1 << 18, progress, max_bytes=MAX_DOCUMENT_BYTES):
        for collector in collectors:
            collector.add(batch)
    return CorpusResults(name, text, tallies, list(samples[0])), list(samples[-1])

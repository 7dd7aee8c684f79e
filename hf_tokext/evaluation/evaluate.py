"""Measures tokenizers on corpora, reading each corpus once."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from ..corpus import MAX_DOCUMENT_BYTES, Corpus, CorpusLike, as_corpus
from ..errors import TokextError
from ..extras import require
from ..files.output import FileOutput
from ..progress import Progress, silent
from . import health
from .counters import TextTally, TokenTally
from .footprint import footprint
from .labels import GROUPS
from .linguistic import File, boundary_metrics, parity, read_gold
from .loading import Subject, Tokenizers, load_subjects, named
from .passages import Passages
from .word_metrics import SAMPLE_CHARACTERS, WordSample

_UNMEASURED_IMPACT = {
    metric.key + suffix: None for metric in GROUPS["Model impact"] for suffix in ("", "_sd")
}


@dataclass
class Study:
    """One corpus under every tokenizer: the metrics, and what the report shows beside them."""

    name: str
    text: TextTally
    tallies: list[TokenTally]
    passages: list[str]
    results: list[dict[str, Any]] = field(default_factory=list)
    curves: list[list[tuple[int, float]]] = field(default_factory=list)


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
    trust_remote_code: bool = False,
    progress: Progress = silent,
) -> list[dict[str, Any]]:
    """The metrics of each tokenizer on each corpus, as docs/evaluate.md defines them.

    Several corpora are passed as a mapping from names. `encoding` is that of `gold` and `parallel`.
    """
    if seeds < 1 or not impact_mb > 0:
        raise TokextError("--seeds and --impact-mb must be over 0.")
    if isinstance(parallel, str | os.PathLike):
        raise TokextError("parallel takes a list of files, one for each language.")
    if model_impact:
        require("torch", extra="torch", purpose="Model impact")
    sources = corpus if isinstance(corpus, Mapping) else named([corpus], lambda _: "corpus")
    corpora = {name: as_corpus(source) for name, source in sources.items()}
    if not corpora:
        raise TokextError("No corpus: name a file, a folder or a dataset.")
    inputs = [*corpora.values(), gold, *parallel]
    with nullcontext() if html is None else FileOutput(html, "evaluate", _is_report, inputs=inputs) as report:
        labelled = None if gold is None else read_gold(gold, encoding)
        subjects = load_subjects(tokenizers, trust_remote_code=trust_remote_code)
        own = [
            boundary_metrics(subject, labelled) | _parity_metrics(ratios) | footprint(subject)
            for subject, ratios in zip(subjects, parity(subjects, parallel, encoding), strict=True)
        ]
        studies = []
        for name, texts in corpora.items():
            study, for_model = _read(name, texts, subjects, int(impact_mb * 1e6) * model_impact, progress)
            words = WordSample(study.passages)
            impacts: list[Mapping[str, Any]] = [_UNMEASURED_IMPACT] * len(subjects)
            if model_impact:
                from .model_impact import Trial

                trial = Trial(name, for_model, impact_mb)
                runs = [trial.run(subject, seeds, progress) for subject in subjects]
                impacts, study.curves = [metrics for metrics, _ in runs], [curve for _, curve in runs]
            for tally, fixed, impact in zip(study.tallies, own, impacts, strict=True):
                result: dict[str, Any] = {"tokenizer": tally.subject.name, "corpus": name}
                result.update(tally.metrics(study.text) | words.metrics(tally.subject), **fixed, **impact)
                verdicts = health.verdicts(result, study.text.characters, extendable=tally.subject.extendable)
                result.update(health.score(result), health=list(verdicts))
                study.results.append(result)
            studies.append(study)
        if report:
            from .report import render

            report.write(render(subjects, studies).encode(errors="backslashreplace"))
    return [study.results[place] for place in range(len(subjects)) for study in studies]


def _is_report(head: bytes) -> bool:
    return b"<title>Tokenizer comparison</title>" in head


def _parity_metrics(ratios: dict[str, Any] | None) -> dict[str, Any]:
    """The worst is the dearest language over the cheapest, whichever is the reference."""
    values = [*(ratios or {}).values()]
    return {"parity": ratios, "worst_parity": max(values) / min(values) if values and all(values) else None}


def _read(
    name: str, corpus: Corpus, subjects: list[Subject], model_characters: int, progress: Progress
) -> tuple[Study, list[str]]:
    text, tallies = TextTally(), [TokenTally(subject) for subject in subjects]
    samples = [Passages(size) for size in (SAMPLE_CHARACTERS, model_characters) if size]
    collectors: list[TextTally | TokenTally | Passages] = [text, *tallies, *samples]
    for batch in corpus.batches(1 << 18, progress, max_bytes=MAX_DOCUMENT_BYTES):
        for collector in collectors:
            collector.add(batch)
    return Study(name, text, tallies, list(samples[0])), list(samples[-1])

"""The labels and number formats of the metrics, for the terminal and for the HTML report."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from .health import WEIGHTS


class Metric(NamedTuple):
    key: str
    label: str
    form: str
    #: 1 where more is better, -1 where less is, and 0 where neither is.
    direction: int = 0


GROUPS = {
    "Basic": [
        Metric("vocabulary_size", "Vocabulary size", ",d"),
        Metric("tokens", "Tokens", ",d", -1),
        Metric("bytes_per_token", "Bytes per token", ".2f", 1),
        Metric("characters_per_token", "Characters per token", ".2f", 1),
        Metric("tokens_per_word", "Tokens per word", ".2f", -1),
        Metric("mean_length", "Mean length", ",.1f", -1),
        Metric("p50_length", "Median length", ",d", -1),
        Metric("p90_length", "90th percentile length", ",d", -1),
        Metric("p99_length", "99th percentile length", ",d", -1),
        Metric("round_trip", "Exact round trips", ".1%", 1),
        Metric("unk_rate", "Unknown tokens", ".2%", -1),
        Metric("unk_word_share", "Words with an unknown token", ".2%", -1),
        Metric("single_token_word_share", "Words in one token", ".1%", 1),
        Metric("continuation_share", "Continuation tokens", ".1%", -1),
        Metric("byte_share", "Byte tokens", ".2%", -1),
        Metric("special_share", "Special tokens", ".2%"),
        Metric("vocabulary_use", "Vocabulary used", ".1%"),
        Metric("consistency", "Consistency", ".3f", 1),
    ],
    "Han characters in one token": [
        Metric("han_level_1", "GB 2312, level 1 (3,755)", ".1%", 1),
        Metric("han_level_2", "GB 2312, level 2 (3,008)", ".1%", 1),
        Metric("han_traditional", "Big5, frequent (5,401)", ".1%", 1),
    ],
    "Information": [
        Metric("entropy", "Entropy, bits per token", ".2f"),
        Metric("renyi_efficiency", "Rényi efficiency", ".3f", 1),
        Metric("information_kept", "Information kept", ".4f", 1),
    ],
    "Linguistic": [
        Metric("boundary_precision", "Boundary precision", ".3f", 1),
        Metric("boundary_recall", "Boundary recall", ".3f", 1),
        Metric("boundary_f1", "Boundary F1", ".3f", 1),
        Metric("worst_parity", "Worst parity", ".2f", -1),
    ],
    "Model impact": [
        Metric("bits_per_byte", "Bits per byte", ".3f", -1),
        Metric("convergence", "Data to converge", ".2f", -1),
        Metric("gradient_variation", "Gradient variation", ".2f", -1),
    ],
    "Efficiency": [
        Metric("encode_mb_per_second", "Encoding, MB/s", ".1f", 1),
        Metric("decode_mb_per_second", "Decoding, MB/s", ".1f", 1),
        Metric("load_seconds", "Load time, s", ".2f", -1),
        Metric("memory_mb", "Memory, MB", ".0f", -1),
    ],
    "Overall": [Metric("score", "Score", ".3f", 1)],
}


class Cell(NamedTuple):
    text: str
    best: bool = False


def table(results: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, list[tuple[str, list[Cell]]]]]:
    """Yields each group's rows for one corpus, with a cell for each tokenizer. It skips empty rows."""
    for group, metrics in GROUPS.items():
        rows = [
            (metric.label, _cells(metric, results))
            for metric in metrics
            if any(result[metric.key] is not None for result in results)
        ]
        if group == "Linguistic":
            files = [*(results[0]["parity"] or ())]
            parities = [result["parity"] for result in results]
            for file, name in zip(files[1:], short_names(files)[1:], strict=True):
                rows.append((f"Parity of {name}", _cells(Metric(file, "", ".2f"), parities)))
        if rows:
            yield group, rows


def _cells(metric: Metric, results: Sequence[Mapping[str, Any]]) -> list[Cell]:
    def written(value: Any) -> str:
        return "–" if value is None else format(value, metric.form)

    values = [result[metric.key] for result in results]
    known = [value for value in values if value is not None]
    differ = metric.direction and len({*map(written, known)}) > 1
    best = written(max(known, key=lambda value: value * metric.direction)) if differ else None
    spreads = [result.get(f"{metric.key}_sd") for result in results]
    return [
        Cell(written(value) + ("" if spread is None else f" ± {written(spread)}"), written(value) == best)
        for value, spread in zip(values, spreads, strict=True)
    ]


def score_basis(result: Mapping[str, Any]) -> str:
    parts = ", ".join(part for part in result["score_parts"] if WEIGHTS[part]).replace("_", " ")
    return f"The score weighs the parts that were measured: {parts}."


def short_names(names: Sequence[str]) -> list[str]:
    """Shortens paths to as few trailing components as keep them distinct."""
    parts = [PurePath(name).parts or (name,) for name in names]
    for depth in range(1, max(map(len, parts), default=0) + 1):
        short = ["/".join(each[-depth:]).replace("//", "/") for each in parts]
        if len({*short}) == len(short):
            return short
    return list(names)

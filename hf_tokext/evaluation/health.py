"""Verdicts on the metrics, and the overall score."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

import regex

#: Tokens per character for each script: good up to the first figure, and bad beyond the second.
BANDS = {
    "Han": (0.85, 1.2),
    "Hiragana": (0.65, 1.0),
    "Katakana": (0.65, 1.0),
    "Hangul": (0.85, 1.3),
    "Arabic": (0.45, 0.75),
    "Cyrillic": (0.4, 0.6),
    "Latin": (0.35, 0.5),
}
OTHER_BAND = (0.55, 1.0)
_WORST_UNKNOWN = 0.05

#: The weight of each part of the overall score. Efficiency has none, since it depends on the library used,
#: and favours a small vocabulary.
WEIGHTS = {"basic": 0.40, "linguistic": 0.25, "model_impact": 0.35, "efficiency": 0.0}
#: For each part of the score except "basic": its metrics, each with the values that score 0 and 1.
SCALES: dict[str, dict[str, tuple[float, float]]] = {
    "linguistic": {"boundary_f1": (0.5, 1), "worst_parity": (3, 1)},
    "model_impact": {"bits_per_byte": (5, 2), "convergence": (1, 0), "gradient_variation": (1, 0)},
    "efficiency": {"encode_mb_per_second": (0, 10), "load_seconds": (2, 0), "memory_mb": (500, 0)},
}


def band(characters: Counter[str]) -> tuple[float, float]:
    """Returns the good and bad thresholds of tokens per character, averaged over the scripts of the text."""
    letters = "".join(filter(str.isalpha, characters))
    weighted = [
        (sum(map(characters.__getitem__, regex.findall(rf"\p{{Script={script}}}", letters))), limits)
        for script, limits in BANDS.items()
    ]
    total = sum(map(characters.__getitem__, letters))
    if not total:
        return OTHER_BAND
    weighted.append((total - sum(count for count, _ in weighted), OTHER_BAND))
    good, bad = (sum(count * limits[side] for count, limits in weighted) / total for side in (0, 1))
    return good, bad


def verdicts(
    metrics: Mapping[str, Any], characters: Counter[str], *, extendable: bool
) -> Iterator[dict[str, Any]]:
    good, bad = band(characters)
    train = "`hf-tokext train CORPUS --vocab-size N -o DIR`"
    learn = "`hf-tokext extend TOKENIZER CORPUS --add N -o DIR`" if extendable else train

    def verdict(name: str, is_good: bool, is_bad: bool, problem: str, cure: str) -> dict[str, Any]:
        level = "good" if is_good else "bad" if is_bad else "warning"
        return {"metric": name, "level": level, "advice": None if is_good else f"{problem}. {cure}."}

    if (rate := metrics["unk_rate"]) is not None:
        problem, cure = f"{rate:.1%} of the tokens are unknown", f"{train} makes one that loses nothing"
        yield verdict("unk_rate", rate < 0.02, rate > _WORST_UNKNOWN, problem, cure)
    cost = metrics["tokens_per_character"]
    if (kept := metrics["consistency"]) is not None:
        problem = f"Words keep their cuts in only {kept:.0%} of changed settings"
        cure = f"{learn} makes more of them one token; --segmenter keeps pieces inside words"
        # If the text already takes few tokens and none is unknown, more pieces would not help.
        yield verdict("consistency", kept > 0.9 or (cost <= good and not rate), kept < 0.7, problem, cure)
    problem = f"{cost:.2f} tokens a character, where up to {good:.2f} is good for these scripts"
    yield verdict(
        "tokens_per_character", cost <= good, cost > bad, problem, f"{learn} learns pieces for them"
    )


def score(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the overall score, a weighted mean, and the score of each part that was measured."""
    # The basic part is the share of tokens saved against one token per byte, scaled down for lost text.
    saved = max(1 - 1 / metrics["bytes_per_token"], 0.0) if metrics["bytes_per_token"] else 0.0
    known = max(1 - (metrics["unk_rate"] or 0) / _WORST_UNKNOWN, 0.0)
    parts = {
        "basic": saved * known * (1.0 if metrics["information_kept"] is None else metrics["information_kept"])
    }
    for part, limits in SCALES.items():
        scaled = [
            min(max((metrics[name] - worst) / (best - worst), 0.0), 1.0)
            for name, (worst, best) in limits.items()
            if metrics[name] is not None
        ]
        if scaled:
            parts[part] = fmean(scaled)
    total = sum(WEIGHTS[part] * value for part, value in parts.items()) / sum(map(WEIGHTS.__getitem__, parts))
    return {"score": total, "score_parts": parts}

"""Everything that shapes a training run. A preset is a JSON file that sets some of the same fields."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_type_hints

import regex

from ..arguments import described, fits
from ..corpus.rows import Documents
from ..errors import Message, Option, TokextError
from ..files.reading import CONFIGS, read_json
from ..reading.families import families

FORMAT = 1
Algorithm = Literal["bpe", "unigram", "byte-bpe", "wordpiece", "char", "word"]
Preset = str | os.PathLike[str] | None

SENTENCEPIECE = ("bpe", "unigram")
MAX_SIZE = 1_000_000


@dataclass(frozen=True)
class TrainingSettings:
    algorithm: Algorithm = "bpe"
    vocab_size: int = 0
    family: str | None = None
    documents: Documents | None = None
    #: The control tokens, each as TEXT or ROLE=TEXT.
    special_tokens: tuple[str, ...] = ()
    #: Markers such as <think>, which are never split and which decoding keeps.
    tokens: tuple[str, ...] = ()
    reserve: int = 0
    add_bos: bool = False
    add_eos: bool = False
    #: A shipped template's name, or a file.
    chat_template: str | None = None
    alphabet: str = ""
    #: With None, each character competes with longer pieces for an id. A model without byte fallback then
    #: keeps all characters.
    character_coverage: float | None = None
    max_piece_length: int | None = None
    min_frequency: int = 0
    split_digits: bool = False
    leading_space: bool = False
    #: Pre-tokenization patterns, tried in order. No piece crosses the edge of a match.
    rules: tuple[str, ...] = ()
    #: Patterns whose matches each become one token, if the corpus holds them more than once.
    keep: tuple[str, ...] = ()
    #: Whether a piece must occur in several different passages; see `learning/evidence.py`.
    evidence: bool = True
    sample_mb: float | None = None
    seed: int = 0


_TYPES = get_type_hints(TrainingSettings)
#: Settings that only some algorithms have. For the others, a preset's value is ignored and a flag is refused.
_ONLY_FOR = {
    "character_coverage": (*SENTENCEPIECE, "wordpiece", "char"),
    "max_piece_length": (*SENTENCEPIECE, "byte-bpe", "word"),
    "min_frequency": ("byte-bpe", "wordpiece", "char", "word"),
    "leading_space": SENTENCEPIECE,
    "rules": (*SENTENCEPIECE, "byte-bpe"),
}


def resolve(language: Preset, domain: Preset, preset: Preset, flags: Mapping[str, Any]) -> TrainingSettings:
    """Merges the settings. `flags` override `preset`, then `domain`, then `language`. Lists are joined."""
    given = {name: value for name, value in flags.items() if value is not None}
    layers = [_read("language", language), _read("domain", domain), _read("preset", preset), given]
    _check_types(given, "")
    if both := {*given.get("tokens", ())} & {*given.get("special_tokens", ())}:
        raise TokextError(Option("tokens", min(both)), " is both a marker and a control token. Pass it once.")
    merged = _merged(layers)
    algorithm = merged.get("algorithm", TrainingSettings.algorithm)
    if algorithm == "byte-bpe" and merged.get("chat_template"):
        # The language's rules would become the split pattern, and llama.cpp runs only the patterns that it
        # knows by name.
        layers[0].pop("rules", None)
        merged = _merged(layers)
    for name, algorithms in _ONLY_FOR.items():
        if algorithm not in algorithms:
            if given.get(name):
                raise TokextError(
                    f"{algorithm} has no ", Option(name), f". It is for {', '.join(algorithms)}."
                )
            merged.pop(name, None)
    if "vocab_size" not in merged:
        raise TokextError(
            "no size was given. Pass ", Option("vocab_size"), ", or a ", Option("language"), " that sets one."
        )
    settings = TrainingSettings(**merged)
    _check_values(settings)
    return settings


def _merged(layers: list[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            merged[name] = (*value, *merged.get(name, ())) if isinstance(value, list | tuple) else value
    return merged


def own_files(*names: Preset) -> list[str]:
    """Returns those preset and template names that are paths of the user's own files."""
    paths = (os.path.expanduser(name) for name in names if name)
    return list(filter(os.path.isfile, paths))


def export_obstacle(settings: TrainingSettings) -> str | None:
    """Says why llama.cpp will not run the tokenizer, and which settings it would run."""
    if settings.algorithm == "wordpiece":
        return (
            "its WordPiece cannot split digits. Leave out --split-digits" if settings.split_digits else None
        )
    if settings.algorithm not in ("bpe", "byte-bpe"):
        return f"it lacks this kind of {settings.algorithm}. It runs --algorithm byte-bpe or bpe"
    if settings.algorithm == "byte-bpe" and settings.rules:
        return "a preset's rules become a split pattern that it does not know. It runs --algorithm bpe"
    return None


def changed(settings: TrainingSettings) -> dict[str, Any]:
    """Returns the algorithm and the fields that are not at their defaults, for provenance."""
    defaults = vars(TrainingSettings()) | {"algorithm": None}
    values = {name: value for name, value in vars(settings).items() if value != defaults[name]}
    # The record is published, so it holds no local path.
    return values | ({"chat_template": Path(settings.chat_template).name} if settings.chat_template else {})


def _read(kind: str, name: Preset) -> dict[str, Any]:
    if name is None:
        return {}
    shipped = {path.stem: path for path in sorted((CONFIGS / f"{kind}s").glob("*.json"))}
    path = shipped.get(name.lower() if isinstance(name, str) else "", Path(os.path.expanduser(str(name))))
    if not path.is_file():
        raise TokextError(Option(kind, name), f": no such preset or file. Choose from {', '.join(shipped)}.")
    values = read_json(path)
    if values.pop("format", FORMAT) != FORMAT:
        raise TokextError(f"{path}: not format {FORMAT}, which this release reads. Upgrade hf-tokext.")
    values = {key: value for key, value in values.items() if key != "description" and value is not None}
    _check_types(values, f"{path}: ")
    return values


def _check_types(values: Mapping[str, Any], place: str) -> None:
    for name, value in values.items():
        if name not in _TYPES:
            raise TokextError(
                f"{place}there is no setting {name!r}. Choose from {', '.join(sorted(_TYPES))}."
            )
        if not fits(value, _TYPES[name]):
            raise TokextError(f"{place}{name} must be {described(_TYPES[name])}, not {value!r}.")
        for pattern in value if name in ("rules", "keep") else ():
            try:
                compiled = regex.compile(pattern)
            except regex.error as error:
                raise TokextError(f"{place}{pattern} is no regular expression ({error}).") from None
            if compiled.groups or compiled.match(""):
                raise TokextError(f"{place}{pattern} must match some text, and group only with (?:...).")


def _least_coverage(settings: TrainingSettings) -> float:
    """SentencePiece's trainer refuses a character coverage under 0.98."""
    return 0.98 if settings.algorithm in SENTENCEPIECE else 0.5


def _check_values(settings: TrainingSettings) -> None:
    ranges = {
        "vocab_size": (1, MAX_SIZE),
        "reserve": (0, MAX_SIZE),
        "character_coverage": (_least_coverage(settings), 1),
        "max_piece_length": (1, 512),
        "min_frequency": (0, 10**12),
        "sample_mb": (0.01, 10**6),
    }
    for name, (low, high) in ranges.items():
        value = getattr(settings, name)
        if value is not None and not low <= value <= high:
            raise TokextError(Option(name, value), f": pass a value from {low:,} to {high:,}.")
    # A family that describes a published checkpoint, such as chatglm3-6b, cannot be trained anew.
    trainable = [name for name, family in families().items() if "original" not in family]
    if settings.family not in (None, *trainable):
        raise TokextError(
            f"there is no family {settings.family!r} to train. Choose from {', '.join(trainable)}."
        )
    if settings.family and settings.algorithm not in SENTENCEPIECE:
        raise TokextError(
            f"the preset {settings.family} needs SentencePiece. Pass ",
            Option("algorithm", "bpe"),
            " or unigram.",
        )
    framing = [name for name in ("add_bos", "add_eos", "chat_template") if getattr(settings, name)]
    if settings.family and framing:
        raise TokextError(
            f"the preset {settings.family} has its own template. Leave out ", Option(framing[0]), "."
        )


class TooLarge(TokextError):
    """The corpus cannot fill the size that was asked for. `most` is the largest size that it can."""

    most: int


def too_small(
    settings: TrainingSettings, enough: int, characters: int, given: int, minimum: int = 0
) -> TokextError:
    """Returns the error for a size that cannot hold the characters.

    `given` counts the fixed tokens. `minimum` is the smallest size that works through byte fallback.
    """
    other: Message = ()
    coverage = settings.character_coverage or 1
    if 0 < minimum < enough:
        other = (f" (from {minimum} it works, but spells more characters in bytes)",)
    elif not minimum and settings.algorithm != "byte-bpe" and coverage > _least_coverage(settings):
        other = (", or a lower ", Option("character_coverage"))
    unit = "bytes" if settings.algorithm == "byte-bpe" else "characters"
    return TokextError(
        Option("vocab_size", settings.vocab_size),
        f" is too small for {characters} {unit} and {given} other tokens. Pass ",
        Option("vocab_size", enough),
        " or more",
        *other,
        ".",
    )


def too_large(settings: TrainingSettings, most: int) -> TooLarge:
    other: Message = ("a lower ", Option("min_frequency")) if settings.min_frequency > 1 else ("more text",)
    if settings.evidence:
        other += (
            ". ",
            Option("evidence", False),
            " also learns pieces that occur in only one passage, which may quote private text",
        )
    error = TooLarge(
        Option("vocab_size", settings.vocab_size),
        " is more than this corpus can fill. Pass ",
        Option("vocab_size", most),
        " or less, or ",
        *other,
        ".",
    )
    error.most = most
    return error

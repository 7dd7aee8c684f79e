"""What Whisper demands of its vocabulary beyond a row for each token."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..errors import TokextError
from ..vocabulary import Vocabulary
from .matching import Matching

_FIRST_CONTROL = "<|endoftext|>"


def has_timestamps(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") == "whisper"


def refuse_moved_timestamps(
    old: Vocabulary, matching: Matching, old_rows: int, rows: int, shown: str
) -> None:
    """Whisper finds a language or a time by counting from one of its control tokens."""
    first = old.ids.get(_FIRST_CONTROL, len(old))
    tail = tuple(range(first, len(old)))
    tokens = len(matching.sources)
    if matching.sources[tokens - len(tail) :] != tail or rows - tokens != old_rows - len(old):
        raise TokextError(
            f"{shown}: Whisper reads every id after its control tokens as a timestamp, so these must stay "
            "last and in order, with no new token or spare row after them. Pass a tokenizer from "
            "`hf-tokext prune`, and leave out --pad-to-multiple-of."
        )


def with_whisper_class(vocabulary: Vocabulary) -> Vocabulary:
    """Its processor and its pipeline call methods that only this class has."""
    conventions = vocabulary.conventions
    config = {**conventions.config, "tokenizer_class": "WhisperTokenizer"}
    return replace(vocabulary, conventions=replace(conventions, config=config))

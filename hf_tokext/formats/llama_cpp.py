"""Which split patterns llama.cpp knows. A GGUF file holds no pattern, only the name of a built-in one."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from ..files.reading import CONFIGS
from ..vocabulary import Vocabulary


class PreTokenizer(NamedTuple):
    """One row of tokenizer_configs/llama_cpp/pre_tokenizers.json."""

    name: str
    #: Regular expressions that cut the text in turn, as `Split` steps with the behaviour `Isolated` do.
    splits: tuple[str, ...]
    #: Whether llama.cpp takes a word that is a piece whole, even where the merges would not reach it.
    ignore_merges: bool
    #: Where llama.cpp only approximates the pattern, how.
    caution: str | None = None


@cache
def pre_tokenizers() -> Mapping[str, PreTokenizer]:
    table = json.loads((CONFIGS / "llama_cpp" / "pre_tokenizers.json").read_bytes())["pre_tokenizers"]
    return {name: PreTokenizer(name, **row | {"splits": tuple(row["splits"])}) for name, row in table.items()}


def find_pre_tokenizer(vocabulary: Vocabulary) -> PreTokenizer | None:
    """Finds the row with a vocabulary's pattern, and if possible with its `ignore_merges`."""
    splits = split_patterns(vocabulary)
    rows = (row for row in pre_tokenizers().values() if row.splits == splits)
    return max(rows, key=lambda row: row.ignore_merges == ignores_merges(vocabulary), default=None)


def ignores_merges(vocabulary: Vocabulary) -> bool:
    return "ignore_merges" in vocabulary.model.needed_flags()


def split_patterns(vocabulary: Vocabulary) -> tuple[str, ...] | None:
    """Returns the patterns that cut the text in turn, or None if a step does more than that."""
    model = vocabulary.model
    if model.pattern:
        return (model.pattern,)
    if not (model.is_json and model.byte_level):
        return None
    patterns: list[str] = []
    for step in model.steps("pre_tokenizer"):
        if (found := _patterns_of(step)) is None:
            return None
        patterns += found
    return tuple(patterns)


def _patterns_of(step: Mapping[str, Any]) -> tuple[str, ...] | None:
    if step["type"] == "ByteLevel" and not step.get("add_prefix_space"):
        return pre_tokenizers()["gpt-2"].splits if step.get("use_regex", True) else ()
    if step["type"] == "Digits":
        return (r"\p{N}" if step.get("individual_digits") else r"\p{N}+",)
    if step["type"] == "Split" and "Regex" in step["pattern"]:
        # Files converted from tiktoken keep the matches and drop the rest, of which there is none.
        keeps_matches = step["behavior"] == "Removed" and step.get("invert")
        if step["behavior"] == "Isolated" or keeps_matches:
            return (step["pattern"]["Regex"],)
    return None

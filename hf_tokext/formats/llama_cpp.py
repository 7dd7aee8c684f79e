"""Which split patterns llama.cpp knows. A GGUF file holds no pattern, only the name of a built-in one."""

import json
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from ..files.reading import CONFIGS
from ..vocabulary import Vocabulary
from .pipeline import split_pattern


class PreTokenizer(NamedTuple):
    """One row of tokenizer_configs/llama_cpp/pre_tokenizers.json."""

    name: str
    #: Regular expressions that cut the text in turn, as `Split` steps with the behaviour `Isolated` do.
    splits: tuple[str, ...]
    #: Whether llama.cpp looks a whole word up in the vocabulary before it tries the merges.
    ignore_merges: bool
    #: How llama.cpp's behaviour differs from the pattern, if it only approximates it.
    caution: str | None = None


@cache
def pre_tokenizers() -> Mapping[str, PreTokenizer]:
    table = json.loads((CONFIGS / "llama_cpp" / "pre_tokenizers.json").read_bytes())["pre_tokenizers"]
    return {name: PreTokenizer(name, **row | {"splits": tuple(row["splits"])}) for name, row in table.items()}


def find_pre_tokenizer(vocabulary: Vocabulary) -> PreTokenizer | None:
    """Finds llama.cpp's pre-tokenizer with the same split pattern, and ideally the same `ignore_merges`."""
    splits = split_patterns(vocabulary)
    rows = (row for row in pre_tokenizers().values() if row.splits == splits)
    return max(rows, key=lambda row: row.ignore_merges == ignores_merges(vocabulary), default=None)


def ignores_merges(vocabulary: Vocabulary) -> bool:
    return "ignore_merges" in vocabulary.model.needed_flags()


def split_patterns(vocabulary: Vocabulary) -> tuple[str, ...] | None:
    """Returns a byte-level model's split patterns in order, or None if patterns cannot describe a step."""
    model = vocabulary.model
    if model.pattern:
        return (model.pattern,)
    if not (model.is_json and model.byte_level):
        return None
    patterns: list[str] = []
    for step in model.steps("pre_tokenizer"):
        if pattern := split_pattern(step):
            patterns.append(pattern)
        elif step["type"] == "Digits":
            patterns.append(r"\p{N}" if step.get("individual_digits") else r"\p{N}+")
        elif step["type"] != "ByteLevel" or step.get("add_prefix_space"):
            return None
    return tuple(patterns)

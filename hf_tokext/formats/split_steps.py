"""Changing the split patterns in the pre-tokenizer of a tokenizer.json."""

from collections.abc import Callable
from typing import Any

from .tokenizer_json import split_step, steps

#: The pattern that a ByteLevel step applies when `use_regex` is set.
BYTE_LEVEL_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def with_split_patterns(pre_tokenizer: Any, change: Callable[[str], str | None]) -> Any:
    """The pre-tokenizer with `change(pattern)` for each pattern, and without those for which that is None."""
    old = list(steps(pre_tokenizer))
    new: list[dict[str, Any]] = []
    for step in old:
        pattern = _pattern_of(step)
        if pattern is None or (changed := change(pattern)) == pattern:
            new.append(step)
            continue
        if changed is not None:
            new.append(split_step(changed))
        if step["type"] == "ByteLevel":
            new.append({**step, "use_regex": False})
    return pre_tokenizer if new == old else {"type": "Sequence", "pretokenizers": new}


def _pattern_of(step: dict[str, Any]) -> str | None:
    if step["type"] == "ByteLevel":
        # After a Split step, add_prefix_space would put a space before every word, not only the first.
        movable = step.get("use_regex", True) and not step.get("add_prefix_space")
        return BYTE_LEVEL_PATTERN if movable else None
    # Files converted from tiktoken keep the matches and drop the rest, of which there is none.
    keeps_matches = step.get("behavior") == "Removed" and step.get("invert")
    if step["type"] == "Split" and (step["behavior"] == "Isolated" or keeps_matches):
        return step["pattern"].get("Regex")
    return None

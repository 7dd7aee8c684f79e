"""The parts of tokenizer.json that a loaded tokenizer rewrites. The writer of new folders shares them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tokenizers

from .engines import SPACE

_RULE_START = rf"\A{SPACE}(?="


def load_part(name: str, part: Mapping[str, Any]) -> Any:
    empty = {"type": "BPE", "vocab": {}, "merges": []}
    return getattr(tokenizers.Tokenizer.from_str(json.dumps({"model": empty, name: part})), name)


def template_processor(single: Sequence[str], pair: Sequence[str], ids: Mapping[str, int]) -> dict[str, Any]:
    def steps(template: Sequence[str]) -> list[dict[str, Any]]:
        return [
            {"Sequence": {"id": part[1], "type_id": int(place >= len(single))}}
            if part in ("$A", "$B")
            else {"SpecialToken": {"id": part, "type_id": int(place >= len(single))}}
            for place, part in enumerate(template)
        ]

    used = sorted({*single, *pair} - {"$A", "$B"})
    return {
        "type": "TemplateProcessing",
        "single": steps(single),
        "pair": steps(pair),
        "special_tokens": {text: {"id": text, "ids": [ids[text]], "tokens": [text]} for text in used},
    }


def sparing_words(normalizer: dict[str, Any], words: Iterable[str], *, alone: bool = False) -> dict[str, Any]:
    """Takes the dummy prefix back from a text that starts with one of `words`, or, with `alone`, is one.

    tokenizers normalises an added token as it does a text. With the prefix, it would need a space first.
    """
    steps = list(normalizer["normalizers"])
    place = next(index for index, step in enumerate(steps) if step["type"] == "Prepend")
    before = load_part("normalizer", {"type": "Sequence", "normalizers": steps[:place]})
    choices = [
        "".join(rf"\x{{{ord(character):x}}}" for character in word)
        + r"\z" * (alone or word[0] in f" {SPACE}")
        for word in map(before.normalize_str, words)
        if word
    ]
    if not choices:
        return normalizer
    old = steps[place + 1].get("pattern", {}).get("Regex", "")
    if old.startswith(_RULE_START):
        choices.insert(0, old[len(_RULE_START) : -1])
        del steps[place + 1]
    rule = {"Regex": f"{_RULE_START}{'|'.join(choices)})"}
    steps.insert(place + 1, {"type": "Replace", "pattern": rule, "content": ""})
    return {"type": "Sequence", "normalizers": steps}


def portable_json(backend: Any) -> str:
    document = json.loads(backend.to_str())
    # The backend keeps the last call's padding and truncation, which must not be saved into the file.
    document.update(truncation=None, padding=None)
    merges = document["model"].get("merges")
    if merges and not isinstance(merges[0], str):
        document["model"]["merges"] = portable_merges(merges)
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def portable_merges(merges: Any) -> list[Any]:
    """tokenizers 0.13 reads merges only as "a b", which cannot hold a piece with a space in it."""
    lines = [f"{left} {right}" for left, right in merges]
    return lines if all(line.count(" ") == 1 for line in lines) else list(merges)

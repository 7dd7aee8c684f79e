"""Edits the parts of a tokenizer.json, both in a loaded tokenizer and when a new folder is written."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tokenizers

from .engines import SPACE
from .settings import AddedToken, first_part

_RULE_START = rf"\A{SPACE}(?="
_SPACE_RUN = rf"(?<![\s{SPACE}])[\s{SPACE}]++"


def load_part(name: str, part: Mapping[str, Any]) -> Any:
    empty = {"type": "BPE", "vocab": {}, "merges": []}
    return getattr(tokenizers.Tokenizer.from_str(json.dumps({"model": empty, name: part})), name)


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)


def _regex(step: Mapping[str, Any]) -> str:
    return step.get("pattern", {}).get("Regex", "")


def _steps_of(part: Mapping[str, Any] | None, key: str) -> list[Any]:
    return [] if part is None else list(part.get(key, [part]))


def template_processor(single: Sequence[str], pair: Sequence[str], ids: Mapping[str, int]) -> dict[str, Any]:
    def step(part: str, type_id: int) -> dict[str, Any]:
        kind, name = ("Sequence", part[1]) if part in ("$A", "$B") else ("SpecialToken", part)
        return {kind: {"id": name, "type_id": type_id}}

    used = sorted({*single, *pair} - {"$A", "$B"})
    return {
        "type": "TemplateProcessing",
        "single": [step(part, 0) for part in single],
        "pair": [step(part, int(place >= first_part(single, pair))) for place, part in enumerate(pair)],
        "special_tokens": {text: {"id": text, "ids": [ids[text]], "tokens": [text]} for text in used},
    }


def sparing_words(normalizer: dict[str, Any], words: Iterable[str], *, alone: bool = False) -> dict[str, Any]:
    """Adds a step that removes the dummy prefix from a text that starts with one of `words`.

    With `alone`, the text must equal the word. tokenizers normalises an added token as it does a text, so
    without this step the token would gain the prefix, and match only after a space.
    """
    steps = list(normalizer["normalizers"])
    place = next((index for index, step in enumerate(steps) if step["type"] == "Prepend"), None)
    if place is None:
        return normalizer
    before = load_part("normalizer", {"type": "Sequence", "normalizers": steps[:place]})
    choices = [
        _escaped(word) + (r"\z" if alone or word[0] in f" {SPACE}" else "")
        for word in map(before.normalize_str, words)
        if word
    ]
    if not choices:
        return normalizer
    old = _regex(steps[place + 1])
    if old.startswith(_RULE_START):
        choices.insert(0, old[len(_RULE_START) : -1])
        del steps[place + 1]
    rule = {"Regex": f"{_RULE_START}{'|'.join(choices)})"}
    steps.insert(place + 1, {"type": "Replace", "pattern": rule, "content": ""})
    return {"type": "Sequence", "normalizers": steps}


def with_template(old: Mapping[str, Any] | None, template: dict[str, Any]) -> dict[str, Any]:
    """Returns a post-processor that adds the tokens of `template`, and trims offsets as `old` did."""
    kept = [step for step in _steps_of(old, "processors") if step["type"] == "ByteLevel"]
    return {"type": "Sequence", "processors": [*kept, template]} if kept else template


def stripping_words(normalizer: dict[str, Any], tokens: Iterable[AddedToken]) -> dict[str, Any]:
    """Makes `lstrip` and `rstrip` work for added words, which tokenizers matches after spaces have become ▁.

    The whitespace to be stripped is replaced by one plain space, both before and after the other steps.
    """
    steps = [step for step in normalizer["normalizers"] if _SPACE_RUN not in _regex(step)]
    words = [token for token in tokens if token.normalized and (token.lstrip or token.rstrip)]

    def rules(spell: Callable[[str], str]) -> list[dict[str, Any]]:
        before, after = [], []
        for word in words:
            spelling = _escaped(spell(word.text))
            if word.lstrip:
                before.append(rf"{spelling}(?!\w)" if word.single_word else spelling)
            if word.rstrip:
                after.append(rf"\b{spelling}" if word.single_word and word.text[0].isalnum() else spelling)
        patterns = [f"{_SPACE_RUN}(?={'|'.join(before)})"] if before else []
        patterns += [f"(?<={'|'.join(after)}){_SPACE_RUN}"] if after else []
        return [{"type": "Replace", "pattern": {"Regex": pattern}, "content": " "} for pattern in patterns]

    normalize = load_part("normalizer", {"type": "Sequence", "normalizers": steps}).normalize_str
    return {"type": "Sequence", "normalizers": [*rules(str), *steps, *rules(normalize)]}


def with_prefix_scheme(parts: Mapping[str, Any], scheme: str) -> dict[str, Any]:
    """Rewrites the parts of a SentencePiece tokenizer.json to put the dummy prefix where `scheme` says."""
    normalizers = _steps_of(parts["normalizer"], "normalizers")
    if scheme != "always":
        normalizers = [
            s for s in normalizers if s["type"] != "Prepend" and not _regex(s).startswith(_RULE_START)
        ]
    elif all(step["type"] != "Prepend" for step in normalizers):
        place = next(index for index, step in enumerate(normalizers) if step.get("content") == SPACE)
        normalizers.insert(place, {"type": "Prepend", "prepend": SPACE})
    cutters = [s for s in _steps_of(parts["pre_tokenizer"], "pretokenizers") if s["type"] != "Metaspace"]
    if scheme == "first":
        # Metaspace adds no prefix to a text that starts with ▁, but SentencePiece does. So the first step
        # prepends a plain space, which no normalised text starts with, and the second turns that into ▁.
        cutters[:0] = [
            {"type": "Metaspace", "replacement": mark, "prepend_scheme": where, "split": False}
            for mark, where in ((" ", "first"), (SPACE, "never"))
        ]
    decoders = [step for step in parts["decoder"]["decoders"] if step["type"] != "Strip"]
    if scheme != "never":
        strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
        decoders.insert(decoders.index({"type": "Fuse"}) + 1, strip)
    return {
        **parts,
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": cutters} if cutters else None,
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def splitting_words(pre_tokenizer: Mapping[str, Any] | None, glued: str) -> dict[str, Any]:
    """Adds a split before each ▁, for word ids, except after the `glued` characters that pieces join to ▁."""
    steps = [s for s in _steps_of(pre_tokenizer, "pretokenizers") if s.get("behavior") != "MergedWithNext"]
    pattern = {"Regex": f"(?<![{_escaped(glued)}]){SPACE}"}
    split = {"type": "Split", "pattern": pattern, "behavior": "MergedWithNext", "invert": False}
    return {"type": "Sequence", "pretokenizers": [*steps, split]}


def portable_json(backend: Any) -> str:
    document = json.loads(backend.to_str())
    # The backend keeps the last call's padding and truncation, which must not be saved into the file.
    document.update(truncation=None, padding=None)
    merges = document["model"].get("merges")
    if merges and not isinstance(merges[0], str):
        document["model"]["merges"] = portable_merges(merges)
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def portable_merges(merges: Any) -> list[Any]:
    """Spells merges as "a b", the only form that tokenizers 0.13 reads, unless a piece has a space."""
    lines = list(map(" ".join, merges))
    return lines if "".join(lines).count(" ") == len(lines) else list(merges)

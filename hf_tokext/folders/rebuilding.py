"""Predicts, on any version of transformers, whether version 5 would replace a folder's pipeline.

There, a model's own class takes only the pieces, merges and template from tokenizer.json, and builds the
other steps itself. tokenizer_configs/source_classes.json records those steps.
"""

import copy
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ..formats.exactness import rebuilt_part
from ..formats.tokenizer_json import load_backend, steps
from .portability import code_slots
from .source_classes import SourceClass, class_named, source_classes

_STEPS = ("normalizer", "pre_tokenizer", "decoder")


def class_on_5(config: Mapping[str, Any], model_type: object) -> SourceClass:
    """The class that AutoTokenizer takes without trust, given tokenizer_config.json and the model's type."""
    imposed = (each for each in source_classes().values() if model_type in each.imposed_on)
    named = class_named(config.get("tokenizer_class"))
    # An auto_map entry turns off the choice by model_type.
    return named if code_slots(dict(config)) else next(imposed, named)


def difference_on_5(
    source: SourceClass, config: Mapping[str, Any], document: Mapping[str, Any], backend: Any
) -> str | None:
    """Where that class would differ from a tokenizer.json, which is given both parsed and loaded, or None."""
    held = list(steps(document.get("pre_tokenizer")))
    is_byte_level = any(step["type"] == "ByteLevel" for step in held)
    if not source.builds or (source.spares_byte_level and is_byte_level):
        return None
    if document["model"].get("type", "BPE") != "BPE":
        return "on the kind of model"
    for role, text in source.roles.items():
        if role not in config and backend.token_to_id(text) is None:
            return f"on {text}, which the class adds"
    built = {name: copy.deepcopy(source.builds.get(name)) for name in _STEPS}
    for step in steps(built["pre_tokenizer"]):
        if step["type"] == "ByteLevel":
            step["add_prefix_space"] = bool(config.get("add_prefix_space"))
    if _patterns(held) != _patterns(steps(built["pre_tokenizer"])):
        return "on the split pattern"
    model = {
        "type": "BPE",
        "vocab": {},
        "merges": [],
        "byte_fallback": bool(source.builds.get("byte_fallback")),
    }
    return rebuilt_part(backend, load_backend(json.dumps({**built, "model": model})))


def _patterns(cutters: Iterable[dict[str, Any]]) -> list[str]:
    return [step["pattern"]["Regex"] for step in cutters if "Regex" in step.get("pattern", ())]

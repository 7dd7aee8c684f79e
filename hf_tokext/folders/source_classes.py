"""What the class of a source's tokenizer adds to its files, from tokenizer_configs/source_classes.json."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ..configs import CONFIGS

#: The class that takes tokenizer.json as it is. transformers 5 has a second name for it, which 4 lacks.
GENERIC_CLASS = "PreTrainedTokenizerFast"
GENERIC_CLASSES = (GENERIC_CLASS, "TokenizersBackend")


@dataclass(frozen=True)
class SourceClass:
    #: Without "Fast" at its end. Empty for the generic class, and where nothing names a class.
    name: str = ""
    #: The values of model_type for which AutoTokenizer takes this class if no config names one.
    model_types: tuple[str, ...] = ()
    #: The special tokens and other settings that it assumes where the config is silent.
    roles: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)
    #: The default of add_bos_token, for a class that makes its template from that and add_eos_token.
    adds_bos: bool | None = None
    #: Which pipeline it builds around vocab.json and merges.txt, or vocab.txt.
    files: str | None = None
    #: The size by which its vocab.json is recognised without a config.
    pieces: int | None = None
    #: Whether transformers 4.33 lacks it.
    new: bool = False
    #: Whether it has load options or methods that the generic class lacks, so that our folder names it too.
    keep: bool = False
    #: Whether it comes with the checkpoint's own code, which is known to do no more than LLaMA's class.
    own_code: bool = False
    #: The steps that it builds on transformers 5 in place of tokenizer.json's, and its model's byte_fallback.
    builds: Mapping[str, Any] = field(default_factory=dict)
    #: Whether transformers 5 takes the generic class instead for a byte-level tokenizer.json.
    spares_byte_level: bool = False
    #: The values of model_type for which transformers 5 takes this class, whichever one the config names.
    imposed_on: tuple[str, ...] = ()


@cache
def source_classes() -> dict[str, SourceClass]:
    table = json.loads((CONFIGS / "source_classes.json").read_bytes())
    return {name: SourceClass(name, **entry) for name, entry in table.items()}


def class_named(name: object) -> SourceClass:
    """A class that the table lacks is assumed to add nothing."""
    if not isinstance(name, str) or name in GENERIC_CLASSES:
        return SourceClass()
    name = name.removesuffix("Fast")
    return source_classes().get(name, SourceClass(name))


def class_of(tokenizer_config: Mapping[str, Any], model_config: Mapping[str, Any]) -> SourceClass:
    """The class that AutoTokenizer takes on transformers 4."""
    if name := tokenizer_config.get("tokenizer_class") or model_config.get("tokenizer_class"):
        return class_named(name)
    found = (each for each in source_classes().values() if model_config.get("model_type") in each.model_types)
    return next(found, SourceClass())

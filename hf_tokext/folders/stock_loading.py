"""Loads a folder as a user does who does not trust its code."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import transformers

from ..files.reading import peek_json
from .filenames import MODEL_CONFIG_FILE
from .source_classes import GENERIC_CLASS, class_named

_OPTIONS: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


def load_stock_class(folder: Path, config: dict[str, Any], model: Path | None) -> Any:
    """What AutoTokenizer returns for `folder` once the config.json of the folder `model` lies in it."""
    name = config.get("tokenizer_class")
    model_type = model and peek_json(model / MODEL_CONFIG_FILE).get("model_type")
    if model and isinstance(model_type, str):
        model_config = transformers.PretrainedConfig.from_dict({"model_type": model_type})
        # A config that needs the model's code, or that transformers rejects, is no fault of the tokenizer.
        with suppress(Exception):
            model_config = transformers.AutoConfig.from_pretrained(str(model), **_OPTIONS)
        return transformers.AutoTokenizer.from_pretrained(str(folder), config=model_config, **_OPTIONS)
    # Only model_type can overrule these names, and AutoTokenizer takes seconds to import.
    is_certain = name == GENERIC_CLASS or (class_named(name).keep and str(name).endswith("Fast"))
    if not is_certain:
        name = "AutoTokenizer"
    elif name != GENERIC_CLASS and not is_version_4():
        name = class_named(name).name
    return getattr(transformers, str(name)).from_pretrained(str(folder), **_OPTIONS)


def is_version_4() -> bool:
    return str(transformers.__version__).startswith("4.")

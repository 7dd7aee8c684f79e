"""A Vocabulary as the files of a folder."""

from typing import Any

from ..formats.pipeline import template_of
from ..formats.serialise import model_bytes, runtime_settings
from ..formats.tokenizer_json import tokenizer_json
from ..runtime.tokenizer.saving import class_config, config_bytes, token_config
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE
from ..vocabulary import Vocabulary
from .code import code_files
from .source_classes import GENERIC_CLASS, SourceClass, class_named

STOCK = "stock"


def folder_files(
    vocabulary: Vocabulary, auto_class: str, stock_class: str | None = None, *, with_json: bool = True
) -> dict[str, bytes]:
    """The files by name. The config comes last, as it must on disk.

    Args:
        vocabulary: What they hold.
        auto_class: "stock", or which class of our code AutoTokenizer returns with trust.
        stock_class: The class of transformers that it returns without trust, if not the generic one. A folder
            with our code has none unless one is given.
        with_json: Whether to write tokenizer.json.
    """
    model, conventions = vocabulary.model, vocabulary.conventions
    files = {} if auto_class == STOCK else code_files(model.engine)
    if model.file_name != JSON_FILE:
        files[model.file_name] = model_bytes(vocabulary)
    if with_json and "fast" in model.classes:
        files[JSON_FILE] = tokenizer_json(vocabulary, for_our_code=auto_class != STOCK).encode()
    config: dict[str, Any] = {"tokenizer_class": GENERIC_CLASS}
    if auto_class != STOCK:
        config = class_config(runtime_settings(vocabulary), fast=auto_class == "fast")
    config["tokenizer_class"] = stock_class or config["tokenizer_class"]
    # The defaults of these two differ between versions.
    config.update(model_input_names=["input_ids", "attention_mask"], clean_up_tokenization_spaces=False)
    if model.algorithm == "wordpiece":
        config["model_input_names"].insert(1, "token_type_ids")
    # transformers 4.57 overwrites the pre-tokenizer's flag with the config's.
    if (model.pipeline.get("pre_tokenizer") or {}).get("add_prefix_space"):
        config["add_prefix_space"] = True
    if conventions.behaviour.get("prefix_scheme") == "first":
        config["legacy"] = False
    config.update(_class_keys(vocabulary, class_named(stock_class)))
    carried = {name: value for name, value in conventions.config.items() if name != "tokenizer_class"}
    config.update(carried, **token_config(vocabulary.added, conventions.roles))
    return {**files, CONFIG_FILE: config_bytes(dict(sorted(config.items())))}


def _class_keys(vocabulary: Vocabulary, source: SourceClass) -> dict[str, Any]:
    """The config keys that stop a model's own tokenizer class from filling in its defaults."""
    roles = vocabulary.conventions.roles
    keys: dict[str, Any] = dict.fromkeys(source.roles.keys() - roles.keys())
    if source.adds_bos is not None:
        single = (template_of(dict(vocabulary.model.pipeline)) or [("$A",)])[0]
        keys["add_bos_token"] = single[0] == roles.get("bos_token")
        keys["add_eos_token"] = single[-1] == roles.get("eos_token")
    return keys

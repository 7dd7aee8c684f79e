"""A Vocabulary as the files of a folder."""

from typing import Any

from ..formats.serialise import model_bytes, runtime_settings
from ..formats.tokenizer_json import tokenizer_json
from ..runtime.tokenizer.saving import class_config, config_bytes, token_config
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE
from ..vocabulary import Vocabulary
from .code import code_files

STOCK = "stock"


def folder_files(vocabulary: Vocabulary, auto_class: str, *, with_json: bool = True) -> dict[str, bytes]:
    """`auto_class` is "stock", "fast" or "exact". The config comes last, as it must on disk."""
    model, conventions = vocabulary.model, vocabulary.conventions
    files = {} if auto_class == STOCK else code_files(model.engine)
    if model.file_name != JSON_FILE:
        files[model.file_name] = model_bytes(vocabulary)
    if with_json and "fast" in model.classes:
        files[JSON_FILE] = tokenizer_json(vocabulary, for_our_code=auto_class != STOCK).encode()
    # Not TokenizersBackend, which transformers 4 lacks, nor a model's class, which 5 rebuilds.
    config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    if auto_class != STOCK:
        config = class_config(runtime_settings(vocabulary), fast=auto_class == "fast")
    # The defaults of these two differ between versions.
    config.update(model_input_names=["input_ids", "attention_mask"], clean_up_tokenization_spaces=False)
    if model.algorithm == "wordpiece":
        config["model_input_names"].insert(1, "token_type_ids")
    # transformers 4.57 overwrites the pre-tokenizer's flag with the config's.
    if (model.pipeline.get("pre_tokenizer") or {}).get("add_prefix_space"):
        config["add_prefix_space"] = True
    config.update(conventions.config, **token_config(vocabulary.added, conventions.roles))
    return {**files, CONFIG_FILE: config_bytes(dict(sorted(config.items())))}

"""The keys of a config with which a source's class changes the ids of its files."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..formats.added_tokens import with_controls
from ..formats.pipeline import template_of
from ..formats.tokenizer_json import steps
from ..runtime.tokenizer.json_parts import template_processor, with_template
from ..runtime.tokenizer.settings import plain_templates
from ..vocabulary import Vocabulary
from .source_classes import GENERIC_CLASSES, SourceClass

#: BERT's keys, each with its default and the flag of the normalizer that it sets.
BERT_KEYS = {
    "do_lower_case": (True, "lowercase"),
    "strip_accents": (None, "strip_accents"),
    "tokenize_chinese_chars": (True, "handle_chinese_chars"),
}


def with_class_options(
    vocabulary: Vocabulary, config: Mapping[str, Any], source: SourceClass, document: dict[str, Any]
) -> Vocabulary:
    """Applies the config's options that change ids. `document` is the model's tokenizer.json, or empty."""
    if vocabulary.model.pipeline:
        return _with_pipeline_options(vocabulary, config, source)
    flagged = "add_bos_token" in config and config.get("tokenizer_class") not in GENERIC_CLASSES
    single, pair = (not flagged and template_of(document)) or _flagged_templates(vocabulary, config, True)
    vocabulary = with_controls(vocabulary, sorted({*single, *pair} - {"$A", "$B"}), "the template")
    conventions = replace(vocabulary.conventions, single=tuple(single), pair=tuple(pair))
    return with_prefix(replace(vocabulary, conventions=conventions), _prefix_scheme(config, document))


def with_prefix(vocabulary: Vocabulary, scheme: str) -> Vocabulary:
    """Puts SentencePiece's dummy prefix "always", only "first" in the whole text, or "never"."""
    behaviour = {k: v for k, v in vocabulary.conventions.behaviour.items() if k != "prefix_scheme"}
    model = vocabulary.model
    if model.dummy_prefix and scheme == "first":
        behaviour["prefix_scheme"] = scheme
    elif model.dummy_prefix and scheme == "never":
        # In the model file itself, so that every engine obeys it.
        model = model.without_dummy_prefix()
    return replace(vocabulary, model=model, conventions=replace(vocabulary.conventions, behaviour=behaviour))


def _prefix_scheme(config: Mapping[str, Any], document: dict[str, Any]) -> str:
    if config.get("add_prefix_space") is False:
        return "never"
    if config.get("legacy") is False:
        return "first"
    # With add_prefix_space set, LLaMA's class ignores tokenizer.json.
    cutters = steps(document.get("pre_tokenizer") if config.get("add_prefix_space") is None else None)
    return next((step["prepend_scheme"] for step in cutters if "prepend_scheme" in step), "always")


def _flagged_templates(
    vocabulary: Vocabulary, config: Mapping[str, Any], adds_bos: bool
) -> tuple[list[str], list[str]]:
    roles = vocabulary.conventions.roles
    return plain_templates(
        roles.get("bos_token") if config.get("add_bos_token", adds_bos) else None,
        roles.get("eos_token") if config.get("add_eos_token") else None,
    )


def _with_pipeline_options(
    vocabulary: Vocabulary, config: Mapping[str, Any], source: SourceClass
) -> Vocabulary:
    parts = dict(vocabulary.model.pipeline)
    held = template_of(parts)
    # transformers 5 saves no flags, and leaves the template to tokenizer.json.
    if source.adds_bos is not None and ("add_bos_token" in config or "add_eos_token" in config or not held):
        single, pair = _flagged_templates(vocabulary, config, source.adds_bos)
        if tuple(single) != (held[0] if held else ("$A",)):
            template = template_processor(single, pair, vocabulary.ids)
            parts["post_processor"] = with_template(parts["post_processor"], template)
    normalizer, cutter = parts["normalizer"] or {}, parts["pre_tokenizer"] or {}
    if source.files == "bert" and normalizer.get("type") == "BertNormalizer":
        flags = {flag: config.get(key, default) for key, (default, flag) in BERT_KEYS.items()}
        parts["normalizer"] = {**normalizer, **flags}
    if cutter.get("type") == "ByteLevel" and isinstance(config.get("add_prefix_space"), bool):
        parts["pre_tokenizer"] = {**cutter, "add_prefix_space": config["add_prefix_space"]}
    if parts == vocabulary.model.pipeline:
        return vocabulary
    return replace(vocabulary, model=replace(vocabulary.model, pipeline=parts))  # type: ignore[type-var]

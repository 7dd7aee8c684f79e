"""Builds the files of a tokenizer folder from a Vocabulary."""

from typing import Any

from ..formats.tokenizer_json import tokenizer_json
from ..reading.configs import special_tokens
from ..reading.source_classes import class_named
from ..runtime.tokenizer.saving import class_config, config_bytes, token_config, with_optional_code
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE, MODEL_FILE, ROLES, TRUST_GUARD
from ..vocabulary import Vocabulary, runtime_settings
from .code import code_files
from .plan import STOCK, Change, Plan, change_of, class_options, end_flags, stated_defaults

#: Whisper's table of English spellings. It does not depend on the vocabulary.
SPELLINGS_FILE = "normalizer.json"
_LIST_KEY = "additional_special_tokens"
#: transformers loads additional_special_tokens in quadratic time, so list at most this many. The rest are
#: still special.
_MOST_LISTED = 4096
#: The keys of a source's config that are written anew even where its class is kept.
_REWRITTEN = (*ROLES, _LIST_KEY, "extra_special_tokens", "model_specific_special_tokens", "auto_map")


def folder_files(vocabulary: Vocabulary, plan: Plan, *, with_json: bool = True) -> dict[str, bytes]:
    """Returns the files by name. tokenizer_config.json is last, since it marks a folder as complete."""
    model, change, stock = vocabulary.model, change_of(vocabulary), class_named(plan.stock_class)
    has_code = plan.auto_class != STOCK
    if change and model.is_json and not has_code:
        vocabulary = change.as_declared()
    files = code_files(model.engine) if has_code else {}
    if model.file_name != JSON_FILE:
        files[model.file_name] = vocabulary.model_bytes()
    config = _config(vocabulary, plan, change)
    if change and stock.name:
        # If only transformers could read the source's files, they are copied and no tokenizer.json is
        # written. Version 5 misreads some of them, and a tokenizer.json would pass its mistake on to 4.57.
        needs_all = stock.builds_by_version and not change.origin.has_json and not has_code
        files.update(copied := _class_files(change, needs_all))
        with_json = not (needs_all and copied)
    if with_json and "fast" in model.classes:
        files[JSON_FILE] = tokenizer_json(vocabulary, for_our_code=has_code).encode()
    # On transformers 4, a name without "Fast" also offers the slow class, which fails without its own files.
    if stock.name and not (stock.files and files.keys() >= set(stock.files)):
        config["tokenizer_class"] = f"{stock.name}Fast"
    if has_code and plan.stock_class:
        files.update(with_optional_code(config, len(vocabulary.pieces)))
    return {**files, CONFIG_FILE: config_bytes(dict(sorted(config.items())))}


def _config(vocabulary: Vocabulary, plan: Plan, change: Change | None) -> dict[str, Any]:
    conventions, stock = vocabulary.conventions, class_named(plan.stock_class)
    # This key is always written, because its default differs on transformers 4.33.
    config = {"clean_up_tokenization_spaces": False, **stated_defaults(vocabulary, plan, change)}
    if change and stock.name:
        skipped = {*_REWRITTEN, *change.base.conventions.config}
        config.update(item for item in class_options(vocabulary, change).items() if item[0] not in skipped)
    elif conventions.behaviour.get("prefix_scheme") == "first":
        config["legacy"] = False
    config.update(conventions.config)
    if plan.auto_class != STOCK:
        config.update(class_config(runtime_settings(vocabulary), fast=plan.auto_class == "fast"))
    if plan == Plan("exact") and (not conventions.family or vocabulary.inexact):
        config.update(TRUST_GUARD)
    if plan.stock_class:
        config["tokenizer_class"] = plan.stock_class
    if stock.has_end_flags:
        config.update(end_flags(vocabulary))
    tokens = token_config(vocabulary.added, conventions.roles)
    controls = tokens.pop(_LIST_KEY)
    if not change:
        absent = dict.fromkeys(stock.roles.keys() - conventions.roles.keys())
        return {**config, **absent, **tokens, _LIST_KEY: controls[:_MOST_LISTED]}
    # If the source's config omits a special token and relies on its class's default, the new config omits it
    # too.
    stated = {role: conventions.roles.get(role) for role in change.roles}
    for role in change.origin.config.keys() & {*ROLES} - change.roles:
        stated[role] = tokens.get(role) if change.origin.config[role] else None
    listed = _listed_tokens(change, controls, plan)
    config.update(stated, added_tokens_decoder=tokens["added_tokens_decoder"])
    return config if listed is None else {**config, _LIST_KEY: listed}


def _listed_tokens(change: Change, controls: list[str], plan: Plan) -> list[str] | None:
    """Returns the additional_special_tokens to write, or None to leave them to the class's default."""
    if not plan.stock_class:
        return controls[:_MOST_LISTED]  # Our classes list every control token.
    known = set(controls)
    listed = special_tokens(change.origin.config)
    new = [text for text in change.new_controls() if text in known][:_MOST_LISTED]
    if listed is None and not new and not (change.source.lists_tokens and plan.states_defaults):
        return None
    if listed is None and change.source.lists_tokens:
        return controls[:_MOST_LISTED]
    known.update(change.new.conventions.roles.values())
    renamed = (change.renamed.get(text, text) for text in listed or ())
    return [*(text for text in renamed if text in known and text not in new), *new]


def _class_files(change: Change, needs_all: bool) -> dict[str, bytes]:
    """Copies the source's vocabulary files, such as spiece.model, if no token has changed.

    Beside a tokenizer.json only the SentencePiece model is copied, which some load options need.
    """
    names = [name for name in change.source.files if needs_all or name.endswith(".model")]
    names = [name for name in names if name not in (MODEL_FILE, SPELLINGS_FILE)]
    paths = [change.folder / name for name in names] if change.folder and change.keeps_tokens else []
    return {path.name: path.read_bytes() for path in paths if path.is_file()}

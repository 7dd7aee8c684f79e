"""Decides which classes load a folder, and which of the source class's defaults its config must state."""

from dataclasses import dataclass, replace
from typing import Any

from ..formats.pipeline import templates
from ..reading.configs import stamp
from ..reading.source_classes import GENERIC_CLASS, class_named, imposed_on_5
from ..runtime.tokenizer.settings import MODEL_FILE
from ..vocabulary import AddedToken, Origin, Vocabulary

STOCK = "stock"


@dataclass(frozen=True)
class Plan:
    """Which classes load a folder."""

    #: Which of our classes AutoTokenizer returns under trust_remote_code, or "stock" if the folder has no
    #: code.
    auto_class: str
    #: The transformers class that AutoTokenizer returns without trust_remote_code. None if the folder needs
    #: that flag.
    stock_class: str | None = None
    #: Whether the config states the source class's defaults explicitly, because another class may load the
    #: folder.
    states_defaults: bool = True

    @property
    def keeps_class(self) -> bool:
        return bool(class_named(self.stock_class).name)


class Change:
    """What the user asked for: the difference between the vocabulary that was read and the one to write."""

    def __init__(self, origin: Origin, new: Vocabulary) -> None:
        base = origin.vocabulary
        self.origin, self.base, self.new = origin, base, new
        self.source = class_named(base.conventions.config["tokenizer_class"])
        #: The source's folder, or None if its files have changed since they were read.
        self.folder = origin.folder if origin.folder and stamp(origin.folder) == origin.stamp else None
        self.keeps_tokens = (base.pieces, base.model, base.added) == (new.pieces, new.model, new.added)
        old_tokens = set(base.added)
        #: The added tokens that are new, or that have another id, name or flag.
        self.tokens = [token for token in new.added if token not in old_tokens]
        named = ((base.entries[token.id].text, token.text) for token in self.tokens if token.id < len(base))
        self.renamed = {old: text for old, text in named if old not in new.ids and text not in base.ids}
        old, roles = base.conventions.roles, new.conventions.roles
        #: The roles, such as eos_token, whose token changed. `role_tokens` holds their old and new tokens.
        self.roles = {role for role in {*old, *roles} if old.get(role) != roles.get(role)}
        self.role_tokens = {each[role] for each in (old, roles) for role in self.roles & each.keys()}

    def new_controls(self) -> list[str]:
        old = {self.renamed.get(token.text, token.text) for token in self.base.added if token.special}
        return [token.text for token in self.tokens if token.special and token.text not in old]

    def as_declared(self) -> Vocabulary:
        """Returns the new vocabulary, with the source's own flags on each added token that did not change.

        Our reader marks a token with a role, such as pad_token, as special. transformers does not, so writing
        that mark would change how the folder decodes.
        """
        read = {token.text: token[2:] for token in self.base.added}
        declared = {token.text: token[2:] for token in self.origin.declared}
        asked = {self.new.conventions.roles.get(role) for role in self.roles}
        added = tuple(
            AddedToken(token.id, token.text, *declared[token.text])
            if token.text in declared and token.text not in asked and token[2:] == read[token.text]
            else token
            for token in self.new.added
        )
        return self.new if added == self.new.added else replace(self.new, added=added)


def change_of(vocabulary: Vocabulary) -> Change | None:
    """Compares a vocabulary with its source. Returns None if it has no source, or its class has changed."""
    origin = vocabulary.conventions.origin
    change = origin and Change(origin, vocabulary)
    wanted = class_named(vocabulary.conventions.config.get("tokenizer_class"))
    return change if change and change.source.name == wanted.name else None


def choose_plan(
    vocabulary: Vocabulary, change: Change | None, wanted: str | None, model_type: object
) -> Plan:
    """Chooses a folder's classes: for exact ids, then the source's behaviour, then needing no remote code.

    It consults source_classes.json and not the installed transformers, so every version writes the same
    folder.
    """
    conventions, classes, obstacle = vocabulary.conventions, vocabulary.model.classes, vocabulary.obstacle
    if wanted or "fast" not in classes:
        return Plan(wanted if wanted in classes else classes[0])
    own = "exact" if obstacle else "fast"
    if vocabulary.inexact or conventions.family or conventions.behaviour.keys() - {"prefix_scheme"}:
        return Plan(own)

    name = conventions.config.get("tokenizer_class")
    source, options = class_named(name), class_options(vocabulary, change)
    assumed = source.assumed_roles.items()
    # A class appends any of its default special tokens that the vocabulary lacks. After tokens are added or
    # removed, such a token would get a different id.
    adds_tokens = any(role not in options and text not in vocabulary.ids for role, text in assumed)
    is_kept = (
        source.has_fast_form
        and not source.misreads_on_5(vocabulary, options)
        and not (adds_tokens and change and not change.keeps_tokens)
    )
    imposed = imposed_on_5(model_type or (change and change.origin.model_type))
    has_code = (
        # On transformers 4.33, only GLMTokenizer gives the right ids.
        obstacle
        # transformers 5 would choose a wrong class by model_type, unless the config has an auto_map.
        or (imposed and imposed.misreads_on_5(vocabulary, options))
        # PreTrainedTokenizerFast ignores load options such as add_bos_token, and our classes obey them.
        or (not is_kept and (source.has_end_flags or (change and "auto_map" in change.origin.config)))
    )
    is_alone = is_kept and not has_code and imposed in (None, source)
    return Plan(own if has_code else STOCK, name if is_kept else GENERIC_CLASS, states_defaults=not is_alone)


def class_options(vocabulary: Vocabulary, change: Change | None) -> dict[str, Any]:
    """Returns the keys of the source's config that a folder passes on to the source's class."""
    options = {**(change.origin.config if change else {}), **vocabulary.conventions.config}
    files = class_named(options.get("tokenizer_class")).files
    if any(name.endswith(".model") for name in files) and (
        MODEL_FILE in files or not change or change.origin.has_json or not change.keeps_tokens
    ):
        # With add_prefix_space in the config, transformers 4.57 would ignore tokenizer.json and convert the
        # SentencePiece model again.
        options.pop("add_prefix_space", None)
    return options


def stated_defaults(vocabulary: Vocabulary, plan: Plan, change: Change | None) -> dict[str, Any]:
    """Returns the source class's defaults that the new folder's config must state explicitly."""
    keys: dict[str, Any] = {}
    if not change:
        types = ["token_type_ids"] if vocabulary.model.is_wordpiece else []
        keys["model_input_names"] = ["input_ids", *types, "attention_mask"]
    elif plan.states_defaults:
        assumed = change.source.assumed_roles
        keys.update(change.source.settings)
        keys.update(item for item in change.base.conventions.roles.items() if item[0] in assumed)
    # transformers 4.57 overwrites the pre-tokenizer's add_prefix_space with the config's.
    cutter = vocabulary.model.pipeline.get("pre_tokenizer") or {}
    adds_space = cutter.get("type") == "ByteLevel" and cutter.get("add_prefix_space")
    if adds_space and not (change and plan.keeps_class):
        keys["add_prefix_space"] = True
    return {key: value for key, value in keys.items() if not change or key not in change.origin.config}


def end_flags(vocabulary: Vocabulary) -> dict[str, bool]:
    """Returns the values of add_bos_token and add_eos_token that give the vocabulary's template."""
    single, roles = templates(vocabulary)[0], vocabulary.conventions.roles
    return {
        "add_bos_token": single[0] == roles.get("bos_token"),
        "add_eos_token": single[-1] == roles.get("eos_token"),
    }

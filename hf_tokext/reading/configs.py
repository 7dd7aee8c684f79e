"""Reads a checkpoint's config files, and applies their special tokens and settings to a Vocabulary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..alignment import RENAMED
from ..checkpoints.files import MODEL_CONFIG_FILE, PROCESSOR_TEMPLATE_FILE, TEMPLATE_FOLDER, tokenizer_files
from ..errors import TokextError
from ..files.reading import peek_json, read_json, read_text
from ..formats.added_tokens import with_controls, with_tokens
from ..formats.pipeline import listed_tokens, template_of
from ..runtime.tokenizer.json_parts import template_processor, with_template
from ..runtime.tokenizer.saving import ENTRY, TEMPLATE_FILE, named_tokens
from ..runtime.tokenizer.settings import (
    CONFIG_FILE,
    CONFIG_KEY,
    JSON_FILE,
    ROLES,
    TOKENS_KEY,
    TRUST_GUARD,
    plain_templates,
)
from ..vocabulary import AddedToken, Origin, Vocabulary, steps
from .families import control_tokens, families
from .provenance import recorded_renames
from .source_classes import GENERIC_CLASSES, SourceClass, class_name, class_named, code_slots, needs_trust

VOCAB_TEXT = "vocab.txt"
#: With this key a config chooses another tokenizer.json for some versions of transformers.
VERSIONED_JSON = "fast_tokenizer_files"
#: BERT's config keys, each with its default and the BertNormalizer flag that it sets.
BERT_KEYS = {
    "do_lower_case": (True, "lowercase"),
    "strip_accents": (None, "strip_accents"),
    "tokenize_chinese_chars": (True, "handle_chinese_chars"),
}
#: The config keys that every tokenizer class obeys, each with the type that its value must have.
_COMMON: dict[str, Any] = {
    "model_max_length": (int, float),
    "model_input_names": list,
    "padding_side": str,
    "truncation_side": str,
    "clean_up_tokenization_spaces": bool,
    "split_special_tokens": bool,
    "chat_template": (str, list),
    "response_template": dict,
    "chat_control_tokens": list,
    "processor_class": str,
    "errors": str,
    RENAMED: dict,
}
#: These config keys are not copied verbatim: they are applied on reading, and written again where needed.
_HONOURED = {
    *ROLES,
    *("num_image_tokens", "additional_special_tokens", "extra_special_tokens", "auto_map"),
    *("model_specific_special_tokens", "add_bos_token", "add_eos_token", "add_prefix_space", "legacy"),
}
#: These keys are dropped: they say how the source was stored or loaded, and some hold local paths.
_RECORDS = {
    *(CONFIG_KEY, "tokenizer_class", TOKENS_KEY, *TRUST_GUARD),
    *("name_or_path", "_name_or_path", "__type", "_commit_hash", "backend", "is_local", "local_files_only"),
    *("files_loaded", VERSIONED_JSON, "from_slow", "use_fast", "vocab_size", "max_len"),
    *("trust_remote_code", "token", "use_auth_token", "cache_dir", "revision", "subfolder"),
}
#: These keys make a slow tokenizer change the text or sample its pieces, which our classes do not do.
_UNSUPPORTED = ("sp_model_kwargs", "remove_space", "do_lower_case", "never_split", "fix_mistral_regex")
# The usual names of each special token, such as [UNK] and <unk>.
_USUAL = {role: (f"[{role[:-6].upper()}]", f"<{role[:-6]}>") for role in ROLES}


@dataclass(frozen=True)
class Configs:
    """The config files beside a model file. They are all empty for a file that was passed alone."""

    tokenizer: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    added: dict[str, Any] = field(default_factory=dict)
    #: Whether transformers 5 finds a tokenizer.json in the folder.
    has_json: bool = True
    processor_template: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "Configs":
        config = read_json(folder / CONFIG_FILE)
        added, has_json = {}, (folder / JSON_FILE).exists() and not config.get(VERSIONED_JSON)
        # If a transformers class saves one of our folders again, it keeps our entry in tokenizer_config.json
        # but not the code and model file that the entry describes. The entry is then ignored.
        has_code = code_slots(config) and (folder / f"{ENTRY}.py").exists()
        if "auto_map" in config and not (needs_trust(config) or has_code):
            config.pop(CONFIG_KEY, None)
        if isinstance(stored := config.get(CONFIG_KEY), dict) and TOKENS_KEY in stored:
            config[TOKENS_KEY] = stored.pop(TOKENS_KEY)
        # transformers reads special_tokens_map.json and added_tokens.json only if the config does not list
        # the tokens.
        if TOKENS_KEY not in config:
            older = read_json(folder / "special_tokens_map.json")
            config.update((key, value) for key, value in older.items() if key != "auto_map")
            added = read_json(folder / "added_tokens.json")
        paths = {path.stem: path for path in sorted(folder.glob(f"{TEMPLATE_FOLDER}/*.jinja"))}
        if (folder / TEMPLATE_FILE).is_file():
            paths = {"default": folder / TEMPLATE_FILE, **paths}
        templates = [{"name": name, "template": read_text(path)} for name, path in paths.items()]
        if templates:
            config["chat_template"] = templates[0]["template"] if [*paths] == ["default"] else templates
        if names := recorded_renames(folder):
            config.setdefault(RENAMED, names)
        found = (peek_json(folder / name) for name in ("processor_config.json", PROCESSOR_TEMPLATE_FILE))
        own = next((text for each in found if isinstance(text := each.get("chat_template"), str)), None)
        return cls(config, read_json(folder / MODEL_CONFIG_FILE), added, has_json, own)

    @property
    def source_class(self) -> SourceClass:
        """The transformers class whose defaults apply. A folder with our own classes has none."""
        return SourceClass() if CONFIG_KEY in self.tokenizer else class_named(self.class_name)

    @property
    def class_name(self) -> str | None:
        return class_name(self.tokenizer, self.model)

    @property
    def has_own_code(self) -> bool:
        """Whether the tokenizer's class is neither transformers' nor ours."""
        return CONFIG_KEY not in self.tokenizer and needs_trust(self.tokenizer)

    def declared_tokens(self) -> list[AddedToken]:
        entries = self.tokenizer.get(TOKENS_KEY) or {}
        older = [AddedToken(int(index), text, False, True) for text, index in self.added.items()]
        return older + [AddedToken.read(index, entry) for index, entry in entries.items()]


def token_text(token: Any) -> str | None:
    return (token["content"] if isinstance(token, dict) else token) or None


def special_tokens(config: Mapping[str, Any]) -> list[str] | None:
    """Returns additional_special_tokens, which transformers 5 calls extra_special_tokens, or None."""
    lists = [config.get(key) for key in ("additional_special_tokens", "extra_special_tokens")]
    found = [tokens for tokens in lists if isinstance(tokens, list)]
    return [text for tokens in found for text in map(token_text, tokens) if text] if found else None


def stamp(folder: Path) -> list[tuple[str, int, int]]:
    """Returns the names, sizes and times of a folder's tokenizer files, to detect a later change."""
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in tokenizer_files(folder)]


def with_configs(
    vocabulary: Vocabulary, configs: Configs, document: dict[str, Any], folder: Path | None
) -> Vocabulary:
    """Applies the configs' added tokens, special tokens and settings to what the model file holds.

    `document` is the model's tokenizer.json, or empty. `folder` is the source's folder, if transformers would
    load this same vocabulary from it.
    """
    config = {**_implied_keys(vocabulary, document), **configs.tokenizer}
    conventions, source = vocabulary.conventions, configs.source_class
    aliases = conventions.behaviour.get("aliases", {})
    vocabulary = with_tokens(vocabulary, _declared(vocabulary, configs, document))
    declared = vocabulary.added

    roles = {**_assumed_roles(vocabulary, configs), **conventions.roles}
    roles.update({role: text for role in ROLES if (text := token_text(config.get(role)))})
    if config.get("tokenizer_class") in GENERIC_CLASSES or CONFIG_KEY in config:
        roles = {role: text for role, text in roles.items() if config.get(role)}
    extra = config.get("extra_special_tokens")
    listed = [
        *(special_tokens(config) or ()),
        *map(token_text, extra.values() if isinstance(extra, dict) else ()),
    ]
    listed = [text if text in vocabulary.ids else aliases.get(text, text) for text in filter(None, listed)]
    # Our classes already have attributes for a family's named tokens, such as gmask_token.
    is_original = conventions.family and CONFIG_KEY not in config
    named = {} if is_original else {k: v for k, v in named_tokens(config).items() if v in vocabulary.ids}
    vocabulary = with_controls(vocabulary, [*roles.values(), *map(str, listed), *named.values()], CONFIG_FILE)

    is_stock = bool(configs.class_name) and not conventions.family and not needs_trust(config)
    own_code = configs.has_own_code or bool(is_original)
    carried, lost = _carried_keys(config, own_code=own_code, is_json=vocabulary.model.is_json)
    carried.update(named)
    # transformers 4.57 makes an attribute of a named token, such as image_token, only if extra_special_tokens
    # lists it too.
    grouped = {
        **(config.get("model_specific_special_tokens") or {}),
        **(extra if isinstance(extra, dict) else {}),
    }
    if attributes := {name: text for name, text in named.items() if name in grouped or not is_stock}:
        carried["extra_special_tokens"] = attributes
    notes = [*conventions.notes, *([] if is_stock else notes_on_lost_keys(lost))]
    if is_stock:
        carried["tokenizer_class"] = configs.class_name
    if fixed := [name for name in ("truncation", "padding") if document.get(name)]:
        notes.append(
            f"The fixed {' and '.join(fixed)} of the source's {JSON_FILE} is not carried over. "
            "transformers sets both for each call; with bare tokenizers, set them yourself."
        )
    if configs.has_own_code and not conventions.family and not source.own_code:
        notes.append(
            f"The source's own class, {next(filter(None, code_slots(config)), '')}, was not run. "
            "Whatever it does beyond its files and its config is not carried over."
        )
    elif configs.has_own_code and conventions.family:
        notes.append(
            f"The source's own code was not run: the folder does what the published code of "
            f"{conventions.family} does. If you changed that code, your changes are not carried over."
        )
    conventions = replace(
        conventions,
        roles=roles,
        config=_repaired(vocabulary, carried),
        processor_template=configs.processor_template,
        notes=tuple(notes),
    )
    vocabulary = replace(vocabulary, conventions=conventions)
    if not (conventions.family or CONFIG_KEY in config):
        vocabulary = _with_class_options(vocabulary, config, source, document)
    if not is_stock:
        return vocabulary
    origin = Origin(
        vocabulary=vocabulary,
        folder=folder and folder.absolute(),
        stamp=folder and stamp(folder),
        config={key: value for key, value in config.items() if not _is_record(key)},
        model_type=configs.model.get("model_type"),
        declared=declared,
        has_json=configs.has_json,
        class_keys=tuple(lost),
    )
    return replace(vocabulary, conventions=replace(vocabulary.conventions, origin=origin))


def _is_record(key: str) -> bool:
    return key in _RECORDS or key.endswith("_file")


def _implied_keys(vocabulary: Vocabulary, document: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that transformers takes from a tokenizer.json's fixed padding and truncation."""
    fixed = {name: document.get(name) or {} for name in ("padding", "truncation")}
    keys = {f"{name}_side": "left" for name, part in fixed.items() if part.get("direction") == "Left"}
    pad = fixed["padding"].get("pad_token")
    return {**keys, "pad_token": pad} if pad in vocabulary.ids else keys


def _carried_keys(
    config: Mapping[str, Any], *, own_code: bool, is_json: bool
) -> tuple[dict[str, Any], list[str]]:
    """Returns the config's entries to copy, and the keys that are dropped although they may matter.

    If the checkpoint has its own tokenizer code (`own_code`), any unknown key may matter to that code. If the
    model is a tokenizer.json (`is_json`), its normalizer already applies keys such as do_lower_case.
    """
    carried = {name: config[name] for name, kind in _COMMON.items() if isinstance(config.get(name), kind)}
    for side in ("padding_side", "truncation_side"):
        if carried.get(side, "left") not in ("left", "right"):
            raise TokextError(f"{side} in {CONFIG_FILE} is {carried[side]!r}. Make it 'left' or 'right'.")
    if isinstance(config.get("max_len"), int):
        carried.setdefault("model_max_length", config["max_len"])
    known = {*_COMMON, *_HONOURED, *named_tokens(dict(config))}
    lost = []
    for name, value in config.items():
        if name in known or _is_record(name):
            continue
        if own_code or (name in _UNSUPPORTED and not (is_json and name in (*BERT_KEYS, "remove_space"))):
            lost += [name] if value else []
        elif value is not None:
            carried[name] = value
    return carried, lost


def notes_on_lost_keys(keys: Sequence[str]) -> list[str]:
    note = f"Not carried over from {CONFIG_FILE}, as only the source's class obeys it: {', '.join(keys)}."
    return [note] if keys else []


def _declared(vocabulary: Vocabulary, configs: Configs, document: dict[str, Any]) -> list[AddedToken]:
    declared = [*configs.declared_tokens(), *listed_tokens(document)]
    if not vocabulary.conventions.family:
        return declared
    # A family's original config may fail to mark its control tokens as special, and may name them without
    # brackets, as "sop" for "<sop>".
    aliases = vocabulary.conventions.behaviour.get("aliases", {})
    family = families().get(vocabulary.conventions.family, {})
    bare = family.get("original", {}).get("bare_names", ())
    declared = [
        t._replace(text=aliases[t.text])
        if t.text in bare and t.text in aliases and t.id == vocabulary.ids[aliases[t.text]]
        else t
        for t in declared
    ]
    controls = {token.text for token in vocabulary.added if token.special} & {*control_tokens(family)}
    return [token._replace(special=token.special or token.text in controls) for token in declared]


def _assumed_roles(vocabulary: Vocabulary, configs: Configs) -> dict[str, str]:
    """Guesses the special tokens that the config omits, from the class, config.json or the usual names."""
    if not vocabulary.model.is_json:
        return {}
    controls = {token.id: token.text for token in vocabulary.added if token.special}
    roles = {role: text for role, texts in _USUAL.items() for text in texts if text in controls.values()}
    for role in ROLES:
        index = configs.model.get(f"{role}_id")
        if isinstance(index, int) and index in controls:
            roles[role] = controls[index]
    source = configs.source_class
    defaults = source.roles or source.roles_on_5
    unstated = {text for role, text in defaults.items() if role not in configs.tokenizer}
    if defaults and unstated <= vocabulary.ids.keys():
        roles = {role: text for role, text in source.assumed_roles.items() if text in vocabulary.ids}
    return {role: text for role, text in roles.items() if role not in configs.tokenizer}


def _repaired(vocabulary: Vocabulary, carried: dict[str, Any]) -> dict[str, Any]:
    """Adds the family's settings, and replaces a chat template that is known to be faulty."""
    conventions = vocabulary.conventions
    original = families().get(conventions.family or "", {}).get("original", {})
    if isinstance(template := carried.get("chat_template"), str):
        for old, new in original.get("template_repairs", {}).items():
            carried["chat_template"] = carried["chat_template"].replace(old, new)
        if sha256(template.encode(errors="replace")).hexdigest() == original.get("template_sha256"):
            del carried["chat_template"]
    return {**conventions.config, **carried}


def _with_class_options(
    vocabulary: Vocabulary, config: Mapping[str, Any], source: SourceClass, document: dict[str, Any]
) -> Vocabulary:
    """Applies the config's options that change ids. `document` is the model's tokenizer.json, or empty."""
    if vocabulary.model.is_json:
        return _with_pipeline_options(vocabulary, config, source)
    flagged = "add_bos_token" in config and config.get("tokenizer_class") not in GENERIC_CLASSES
    single, pair = (not flagged and template_of(document)) or _flagged_templates(vocabulary, config, True)
    vocabulary = with_controls(vocabulary, sorted({*single, *pair} - {"$A", "$B"}), "the template")
    conventions = replace(vocabulary.conventions, single=tuple(single), pair=tuple(pair))
    return with_prefix(replace(vocabulary, conventions=conventions), _prefix_scheme(config, document))


def with_prefix(vocabulary: Vocabulary, scheme: str) -> Vocabulary:
    """Sets when SentencePiece adds its leading space: "always", "first" or "never"."""
    behaviour, model = vocabulary.conventions.behaviour.copy(), vocabulary.model
    behaviour.pop("prefix_scheme", None)
    if model.dummy_prefix and scheme == "first":
        behaviour["prefix_scheme"] = scheme
    elif model.dummy_prefix and scheme == "never":
        # Change the model file itself, so that plain SentencePiece also adds no leading space.
        model = model.without_dummy_prefix()
    return replace(vocabulary, model=model, conventions=replace(vocabulary.conventions, behaviour=behaviour))


def _prefix_scheme(config: Mapping[str, Any], document: dict[str, Any]) -> str:
    if config.get("add_prefix_space") is False:
        return "never"
    # With add_prefix_space set, LLaMA's class ignores tokenizer.json.
    if not document or config.get("add_prefix_space"):
        return "first" if config.get("legacy") is False else "always"
    held = [*steps(document.get("pre_tokenizer")), *steps(document.get("normalizer"))]
    prefixes = (
        step.get("prepend_scheme", "always") for step in held if step["type"] in ("Metaspace", "Prepend")
    )
    return next(prefixes, "never")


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
    # add_bos_token and add_eos_token apply only if the config has them, or tokenizer.json has no
    # post-processor template. transformers 5 does not save them.
    if source.has_end_flags and ("add_bos_token" in config or "add_eos_token" in config or not held):
        single, pair = _flagged_templates(vocabulary, config, source.adds_bos)
        if tuple(single) != (held[0] if held else ("$A",)):
            template = template_processor(single, pair, vocabulary.ids)
            parts["post_processor"] = with_template(parts["post_processor"], template)
    normalizer, cutter = parts["normalizer"] or {}, parts["pre_tokenizer"] or {}
    if VOCAB_TEXT in source.files and normalizer.get("type") == "BertNormalizer":
        flags = {flag: config.get(key, default) for key, (default, flag) in BERT_KEYS.items()}
        parts["normalizer"] = {**normalizer, **flags}
    if cutter.get("type") == "ByteLevel" and isinstance(config.get("add_prefix_space"), bool):
        parts["pre_tokenizer"] = {**cutter, "add_prefix_space": config["add_prefix_space"]}
    if parts == vocabulary.model.pipeline:
        return vocabulary
    return replace(vocabulary, model=replace(vocabulary.model, pipeline=parts))  # type: ignore[type-var]

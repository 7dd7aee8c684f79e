"""What a checkpoint's config files say about its tokens and their use."""

from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..files.reading import read_json, read_text
from ..formats.added_tokens import with_controls, with_tokens
from ..formats.pipeline import listed_tokens
from ..runtime.tokenizer.saving import ENTRY, named_tokens
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY, ROLES
from ..vocabulary import AddedToken, Vocabulary
from .carried import carried_keys, notes_on
from .class_options import with_class_options
from .families import families
from .filenames import MODEL_CONFIG_FILE, TEMPLATE_FOLDER
from .portability import code_slots, needs_trust
from .source_classes import GENERIC_CLASS, GENERIC_CLASSES, SourceClass, class_of

# What transformers' model-specific classes assume where a config is silent.
_USUAL = {role: (f"[{role[:-6].upper()}]", f"<{role[:-6]}>") for role in ROLES}


@dataclass(frozen=True)
class Configs:
    """All empty for a model file that was passed alone."""

    tokenizer: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    added: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Configs":
        config = read_json(folder / CONFIG_FILE)
        added = {}
        # transformers reads the two older files only where the config does not list the tokens itself.
        if "added_tokens_decoder" not in config:
            config.update(read_json(folder / "special_tokens_map.json"))
            added = read_json(folder / "added_tokens.json")
        # A re-save by the stock class keeps our config entry, but not our code or model file, so ignore it.
        if config.get("tokenizer_class") in GENERIC_CLASSES and not (folder / f"{ENTRY}.py").exists():
            config.pop(CONFIG_KEY, None)
        paths = {path.stem: path for path in sorted(folder.glob(f"{TEMPLATE_FOLDER}/*.jinja"))}
        if (folder / "chat_template.jinja").is_file():
            paths = {"default": folder / "chat_template.jinja", **paths}
        templates = [{"name": name, "template": read_text(path)} for name, path in paths.items()]
        if templates:
            config["chat_template"] = templates[0]["template"] if [*paths] == ["default"] else templates
        return cls(config, read_json(folder / MODEL_CONFIG_FILE), added)

    @property
    def source_class(self) -> SourceClass:
        return SourceClass() if CONFIG_KEY in self.tokenizer else class_of(self.tokenizer, self.model)

    @property
    def has_own_code(self) -> bool:
        """Whether the tokenizer's class is neither transformers' nor ours."""
        return CONFIG_KEY not in self.tokenizer and needs_trust(self.tokenizer)

    def declared_tokens(self) -> list[AddedToken]:
        entries = self.tokenizer.get("added_tokens_decoder") or {}
        older = [AddedToken(int(index), text, False, True) for text, index in self.added.items()]
        return older + [AddedToken.read(index, entry) for index, entry in entries.items()]


def token_text(token: Any) -> str | None:
    return (token["content"] if isinstance(token, dict) else token) or None


def with_configs(vocabulary: Vocabulary, configs: Configs, document: dict[str, Any]) -> Vocabulary:
    """Applies the configs' tokens, roles and settings. `document` is the model's tokenizer.json, or empty."""
    config, conventions, source = configs.tokenizer, vocabulary.conventions, configs.source_class
    aliases = conventions.behaviour.get("aliases", {})
    vocabulary = with_tokens(vocabulary, _declared(vocabulary, configs, document))

    roles = {**_assumed_roles(vocabulary, configs), **conventions.roles}
    roles.update({role: text for role in ROLES if (text := token_text(config.get(role)))})
    if config.get("tokenizer_class") in GENERIC_CLASSES or CONFIG_KEY in config:
        roles = {role: text for role, text in roles.items() if config.get(role)}
    extra = [config.get("additional_special_tokens") or [], config.get("extra_special_tokens") or []]
    listed = [
        token_text(token)
        for tokens in extra
        for token in (tokens.values() if isinstance(tokens, dict) else tokens)
    ]
    listed = [text if text in vocabulary.ids else aliases.get(text, text) for text in filter(None, listed)]
    # A family's named tokens, such as gmask_token, are members of our classes already.
    is_original = conventions.family and CONFIG_KEY not in config
    named = {} if is_original else {k: v for k, v in named_tokens(config).items() if v in vocabulary.ids}
    vocabulary = with_controls(vocabulary, [*roles.values(), *map(str, listed), *named.values()], CONFIG_FILE)

    own_code = configs.has_own_code or bool(is_original)
    carried, lost = carried_keys(config, own_code=own_code, obeyed=bool(vocabulary.model.pipeline))
    if named:
        carried.update(named, extra_special_tokens=named)
    if not conventions.family and not needs_trust(config) and (source.name or "tokenizer_class" in config):
        is_kept = vocabulary.model.pipeline and (source.keep or (source.name and "processor_class" in config))
        carried["tokenizer_class"] = f"{source.name}Fast" if is_kept else GENERIC_CLASS
    notes = [*conventions.notes, *notes_on(lost, document)]
    if configs.has_own_code and not conventions.family and not source.own_code:
        notes.append(
            f"The source's own class, {next(filter(None, code_slots(config)), '')}, was not run. "
            "Whatever it does beyond its files and its config is not carried over."
        )
    passed = _repaired(vocabulary, {**source.config, **carried})
    options: tuple[str, ...] = ()
    if source.adds_bos is not None:
        options = ("add_bos_token", "add_eos_token")
        if vocabulary.model.dummy_prefix and not source.own_code:
            options += ("add_prefix_space",)
    conventions = replace(conventions, roles=roles, config=passed, notes=tuple(notes), load_options=options)
    vocabulary = replace(vocabulary, conventions=conventions)
    if conventions.family or CONFIG_KEY in config:
        return vocabulary
    return with_class_options(vocabulary, config, source, document)


def _declared(vocabulary: Vocabulary, configs: Configs, document: dict[str, Any]) -> list[AddedToken]:
    declared = [*configs.declared_tokens(), *listed_tokens(document)]
    if not vocabulary.conventions.family:
        return declared
    # A family's original config may list control tokens as words, and under names without brackets.
    aliases = vocabulary.conventions.behaviour.get("aliases", {})
    family = families().get(vocabulary.conventions.family, {})
    bare = family.get("original", {}).get("bare_names", ())
    declared = [
        t._replace(text=aliases[t.text])
        if t.text in bare and t.text in aliases and t.id == vocabulary.ids[aliases[t.text]]
        else t
        for t in declared
    ]
    controls = {token.text for token in vocabulary.added if token.special} & {*family.get("controls", ())}
    return [token._replace(special=token.special or token.text in controls) for token in declared]


def _assumed_roles(vocabulary: Vocabulary, configs: Configs) -> dict[str, str]:
    """A tokenizer.json does not say which token has which role, as model files and families do."""
    if not vocabulary.model.pipeline:
        return {}
    controls = {token.id: token.text for token in vocabulary.added if token.special}
    roles = {role: text for role, texts in _USUAL.items() for text in texts if text in controls.values()}
    for role in ROLES:
        index = configs.model.get(f"{role}_id")
        if isinstance(index, int) and index in controls:
            roles[role] = controls[index]
    defaults = configs.source_class.roles
    if defaults and set(defaults.values()) <= vocabulary.ids.keys():
        roles = dict(defaults)
    return {role: text for role, text in roles.items() if role not in configs.tokenizer}


def _repaired(vocabulary: Vocabulary, carried: dict[str, Any]) -> dict[str, Any]:
    """The family's template replaces the checkpoint's stock one, which is faulty; a custom one stays."""
    conventions = vocabulary.conventions
    original = families().get(conventions.family or "", {}).get("original", {})
    if isinstance(template := carried.get("chat_template"), str):
        for old, new in original.get("template_repairs", {}).items():
            carried["chat_template"] = carried["chat_template"].replace(old, new)
        if sha256(template.encode(errors="replace")).hexdigest() == original.get("template_sha256"):
            del carried["chat_template"]
    return {**conventions.config, **carried}

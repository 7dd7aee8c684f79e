"""What a checkpoint's config files say about its tokens and their use."""

from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.reading import read_json, read_text
from ..formats.added_tokens import with_controls, with_tokens
from ..formats.pipeline import listed_tokens, template_of
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY, ROLES, plain_templates
from ..vocabulary import AddedToken, Vocabulary
from .families import families
from .filenames import MODEL_CONFIG_FILE, TEMPLATE_FOLDER

GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_CARRIED: dict[str, Any] = {
    "model_max_length": (int, float),
    "model_input_names": list,
    "padding_side": str,
    "truncation_side": str,
    "clean_up_tokenization_spaces": bool,
    "split_special_tokens": bool,
    "chat_template": (str, list),
    "response_template": dict,
    "chat_control_tokens": list,
    "extra_special_tokens": dict,
}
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
        paths = {path.stem: path for path in sorted(folder.glob(f"{TEMPLATE_FOLDER}/*.jinja"))}
        if (folder / "chat_template.jinja").is_file():
            paths = {"default": folder / "chat_template.jinja", **paths}
        templates = [{"name": name, "template": read_text(path)} for name, path in paths.items()]
        if templates:
            config["chat_template"] = templates[0]["template"] if [*paths] == ["default"] else templates
        return cls(config, read_json(folder / MODEL_CONFIG_FILE), added)

    def declared_tokens(self) -> list[AddedToken]:
        entries = self.tokenizer.get("added_tokens_decoder") or {}
        older = [AddedToken(int(index), text, False, True) for text, index in self.added.items()]
        return older + [AddedToken.read(index, entry) for index, entry in entries.items()]


def _text(token: Any) -> str | None:
    return (token["content"] if isinstance(token, dict) else token) or None


def with_configs(vocabulary: Vocabulary, configs: Configs, document: dict[str, Any]) -> Vocabulary:
    """`document` is the tokenizer.json that belongs to the model, or empty."""
    config, conventions = configs.tokenizer, vocabulary.conventions
    aliases = conventions.behaviour.get("aliases", {})
    declared = [*configs.declared_tokens(), *listed_tokens(document)]
    controls = {token.text for token in vocabulary.added if token.special}
    if conventions.family:
        # A family's original config may list control tokens as words, and under names without brackets.
        family = families().get(conventions.family, {})
        bare = family.get("original", {}).get("bare_names", ())
        declared = [
            t._replace(text=aliases[t.text])
            if t.text in bare and t.text in aliases and t.id == vocabulary.ids[aliases[t.text]]
            else t
            for t in declared
        ]
        controls &= {*family.get("controls", ())}
        declared = [token._replace(special=token.special or token.text in controls) for token in declared]
    vocabulary = with_tokens(vocabulary, declared)

    roles = {**conventions.roles, **_assumed_roles(vocabulary, configs)}
    roles.update({role: text for role in ROLES if (text := _text(config.get(role)))})
    if config.get("tokenizer_class") in GENERIC_CLASSES or CONFIG_KEY in config:
        roles = {role: text for role, text in roles.items() if config.get(role)}
    extra = [config.get("additional_special_tokens") or [], config.get("extra_special_tokens") or []]
    named = [
        _text(token)
        for tokens in extra
        for token in (tokens.values() if isinstance(tokens, dict) else tokens)
    ]
    named = [aliases.get(text, text) if text not in vocabulary.ids else text for text in filter(None, named)]
    vocabulary = with_controls(vocabulary, [*roles.values(), *map(str, named)], CONFIG_FILE)

    carried = {name: config[name] for name, kind in _CARRIED.items() if isinstance(config.get(name), kind)}
    for side in ("padding_side", "truncation_side"):
        if carried.get(side, "left") not in ("left", "right"):
            raise TokextError(f"{side} in {CONFIG_FILE} is {carried[side]!r}. Make it 'left' or 'right'.")
    conventions = replace(conventions, roles=roles, config=_repaired(vocabulary, carried))
    if (
        not conventions.family
        and CONFIG_KEY not in config
        and "post_processor" not in vocabulary.model.pipeline
    ):
        single, pair = _plain_layouts(config, roles, document)
        vocabulary = with_controls(vocabulary, sorted({*single, *pair} - {"$A", "$B"}), "the template")
        conventions = replace(conventions, single=tuple(single), pair=tuple(pair))
    return replace(vocabulary, conventions=conventions)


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


def _plain_layouts(config: dict[str, Any], roles: dict[str, str], document: dict[str, Any]) -> Any:
    flagged = "add_bos_token" in config and config.get("tokenizer_class") not in GENERIC_CLASSES
    return (not flagged and template_of(document)) or plain_templates(
        roles.get("bos_token") if config.get("add_bos_token", True) else None,
        roles.get("eos_token") if config.get("add_eos_token") else None,
    )

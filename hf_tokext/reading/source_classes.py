"""What the tokenizer classes of transformers do with a folder's files, on versions 4.57 and 5.

The facts are stored in tokenizer_configs/source_classes.json, which tests/reading/derive_classes.py generates
from the classes themselves.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ..files.reading import CONFIGS
from ..formats.exactness import cuts_alike
from ..runtime.tokenizer.saving import ENTRY
from ..runtime.tokenizer.settings import MODEL_FILE
from ..vocabulary import Vocabulary

#: The generic class, which loads tokenizer.json unchanged. transformers 5 has a second name for it.
GENERIC_CLASS = "PreTrainedTokenizerFast"
GENERIC_CLASSES = (GENERIC_CLASS, "TokenizersBackend")
#: These classes come with a checkpoint's own code, which is known to do no more than LLaMA's class does.
_LIKE_LLAMA = ("InternLM2", "InternLM", "Baichuan", "BaiChuan", "Yi")
#: For these classes, we build tokenizer.json from vocab.txt or vocab.json without calling transformers.
BERT = ("BertTokenizer", "ElectraTokenizer", "DistilBertTokenizer")
ROBERTA = ("RobertaTokenizer", "BartTokenizer")
QWEN = ("Qwen2Tokenizer", "Qwen3_5Tokenizer")
GPT2 = ("GPT2Tokenizer", "GPTNeoXTokenizer")
CLIP = "CLIPTokenizer"
#: The argument through which transformers 5 passes SentencePiece's normalisation table to a class.
_CHARSMAP = "_spm_precompiled_charsmap"


@dataclass(frozen=True)
class SourceClass:
    """The defaults and behaviour of one tokenizer class, on transformers 4.57 unless a field says 5."""

    #: The class name without "Fast". It is empty for PreTrainedTokenizerFast.
    name: str = ""
    #: Whether either version of transformers has the class.
    exists: bool = False
    #: Whether the class has a fast version, or only a slow one. Both are false if transformers 4.57 lacks it.
    has_fast_form: bool = False
    is_python_only: bool = False
    #: The files that hold the class's vocabulary if there is no tokenizer.json.
    files: Sequence[str] = ()
    #: The class's default special tokens, and its other defaults, such as padding_side.
    roles: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: Whether the class builds its post-processor from add_bos_token and add_eos_token, and add_bos_token's
    #: default.
    has_end_flags: bool = False
    adds_bos: bool = False
    #: Whether the class fills in additional_special_tokens if the config has none.
    lists_tokens: bool = False
    #: The class's language options and methods that PreTrainedTokenizerFast lacks.
    extras: Sequence[str] = ()
    #: On transformers 5, most classes take only the pieces, merges and post-processor from tokenizer.json,
    #: and build the other steps themselves. `options` are the config keys that affect those steps, with their
    #: defaults. `pipelines` maps each combination of their values to the steps' entry in source_classes.json.
    options: Mapping[str, Any] = field(default_factory=dict)
    pipelines: Mapping[str, str] = field(default_factory=dict)
    #: The class's default special tokens on transformers 5.
    roles_on_5: Mapping[str, str] = field(default_factory=dict)

    @property
    def assumed_roles(self) -> dict[str, str]:
        """The default special tokens of transformers 4.57 and 5 together. If they differ, 4.57 wins."""
        return {**self.roles_on_5, **self.roles}

    @property
    def own_code(self) -> bool:
        """Whether it is a checkpoint's own class, such as Baichuan's, that is known to behave as LLaMA's."""
        return self.name.removesuffix("Tokenizer") in _LIKE_LLAMA

    @property
    def has_own_files(self) -> bool:
        """Whether only the class can interpret its files. T5's, for example, renumbers its model's pieces."""
        return bool(self.files) and MODEL_FILE not in self.files

    @property
    def builds_by_version(self) -> bool:
        """Whether we need transformers to read its files, so that the result depends on the version."""
        return self.has_own_files and self.name not in (*BERT, *ROBERTA, *QWEN, *GPT2, CLIP)

    @property
    def makes_frame(self) -> bool:
        """Whether the class may ignore tokenizer.json's post-processor and build its own, as NLLB's does."""
        return bool(self.name) and not self.has_end_flags

    @property
    def has_languages(self) -> bool:
        return not {"src_lang", "language"}.isdisjoint(self.extras)

    def built_on_5(self, config: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """Returns the parts of tokenizer.json that transformers 5 builds, or None if it takes the file's."""
        changed = (
            f"{name}={config[name]}"
            for name, usual in self.options.items()
            if config.get(name) not in (None, usual)
        )
        number = self.pipelines.get(" ".join(changed), self.pipelines.get(""))
        return _table()["5"]["pipelines"].get(number)

    def misreads_on_5(self, vocabulary: Vocabulary, config: Mapping[str, Any]) -> bool:
        """Says whether transformers 5 builds a tokenizer with other ids than the vocabulary's."""
        if not self.pipelines:
            return False
        parts = vocabulary.model.pipeline or vocabulary.model.json_parts(vocabulary)
        has_charsmap = '"Precompiled"' in json.dumps(parts["normalizer"])
        return not cuts_alike(parts, self.built_on_5({**config, _CHARSMAP: has_charsmap}) or parts)


@cache
def _table() -> dict[str, Any]:
    return json.loads((CONFIGS / "source_classes.json").read_bytes())


def class_named(name: object) -> SourceClass:
    """Looks up a transformers class by name. An unknown name gets no defaults and no special behaviour."""
    if not isinstance(name, str) or name in GENERIC_CLASSES:
        return SourceClass()
    name = name.removesuffix("Fast")
    if SourceClass(name).own_code:
        return SourceClass(name, has_end_flags=True, adds_bos=True)
    on_4, on_5 = (_table()[version]["classes"].get(name, {}) for version in ("4.57", "5"))
    return SourceClass(
        name,
        exists=any(name in version["classes"] for version in _table().values()),
        has_fast_form="roles" in on_4,
        is_python_only=name in _table()["4.57"]["classes"] and "roles" not in on_4,
        has_end_flags="adds_bos" in on_4,
        options=on_5.get("options", {}),
        pipelines=on_5.get("pipelines", {}),
        roles_on_5=on_5.get("roles", {}),
        **on_4,
    )


def class_name(tokenizer_config: Mapping[str, Any], model_config: Mapping[str, Any]) -> str | None:
    """Returns the name of the class that AutoTokenizer picks on transformers 4.57, or None if unknown."""
    named = tokenizer_config.get("tokenizer_class") or model_config.get("tokenizer_class")
    name = named or _table()["4.57"]["model_types"].get(str(model_config.get("model_type")))
    return name if isinstance(name, str) else None


def imposed_on_5(model_type: object) -> SourceClass | None:
    """Returns the class that transformers 5 forces for this model_type, if the config has no auto_map."""
    name = _table()["5"]["model_types"].get(str(model_type))
    return class_named(name) if name else None


def code_slots(config: dict[str, Any]) -> list[str | None]:
    """Returns the slow and the fast class that a config's auto_map names, or nothing if it has none."""
    auto_map = config.get("auto_map") or {}
    slots = auto_map.get("AutoTokenizer") or [] if isinstance(auto_map, dict) else auto_map
    return [slots] if isinstance(slots, str) else list(slots)


def needs_trust(config: dict[str, Any]) -> bool:
    """Says whether a folder loads only with trust_remote_code.

    The folder's code is optional if the config names PreTrainedTokenizerFast, or if the code is ours and the
    config names any transformers class.
    """
    slots, name = code_slots(config), config.get("tokenizer_class")
    is_optional = f"{ENTRY}." in str(slots) and class_named(name).exists
    return bool(slots) and name not in GENERIC_CLASSES and not is_optional
